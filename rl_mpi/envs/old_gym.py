"""Environments written for `gym`, Gymnasium's predecessor."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import gymnasium
from gymnasium import spaces

from rl_mpi.errors import UsageError


def find_in_gym(env_id: str) -> tuple[Callable[..., Any], int | None] | None:
    """What makes a task that an imported module has registered with gym, and its time limit."""
    if (gym := sys.modules.get("gym")) is None:
        return None
    try:
        spec = gym.spec(env_id)
    except gym.error.Error:
        return None
    # Without gym's wrappers, which refuse four values and fail beside NumPy 2.
    entry_point = resolve_name(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    return partial(entry_point, **spec.kwargs), spec.max_episode_steps


def has_info(reset_result: Any) -> bool:
    return isinstance(reset_result, tuple) and len(reset_result) == 2 and isinstance(reset_result[1], dict)


class OldGymEnv(gymnasium.Env):
    """Gives `env` Gymnasium's spaces and `reset`. Its `step` stays as it is."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.observation_space, self.action_space = _converted(env.observation_space), _converted(env.action_space)
        self.cost_limit = getattr(env, "cost_limit", None)
        space = self.observation_space
        self._looks_paired = isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict)
        innermost = getattr(env, "unwrapped", env)
        self._takes_seed = "seed" in inspect.signature(innermost.reset).parameters

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        if not self._takes_seed and hasattr(self._env, "seed"):
            self._env.seed(seed)
        result = self._env.reset(seed=seed) if self._takes_seed else self._env.reset()
        return result if has_info(result) and (self._takes_seed or not self._looks_paired) else (result, {})

    def step(self, action: Any) -> Any:
        return self._env.step(action)

    def render(self) -> Any:
        return (
            self._env.render(mode="rgb_array")
            if "mode" in inspect.signature(self._env.render).parameters
            else self._env.render()
        )

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()


def _converted(space: Any) -> spaces.Space:
    if isinstance(space, spaces.Space):
        return space
    match type(space).__name__:
        case "Box":
            return spaces.Box(space.low, space.high, dtype=space.dtype)
        case "Discrete":
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(space.n)
        case "Tuple":
            return spaces.Tuple(map(_converted, space.spaces))
        case "Dict":
            return spaces.Dict([(key, _converted(part)) for key, part in space.spaces.items()])
    raise UsageError(f"The space {space} is not supported.")
