"""Any Gymnasium environment as a task."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rl_mpi.envs.costs import CostCheck, as_limit, count_costs
from rl_mpi.envs.global_random import Trial
from rl_mpi.envs.old_gym import has_info
from rl_mpi.envs.spaces import ActionCodec, describe
from rl_mpi.envs.task import Simulators, Step, Task, TaskSpec, declared_frame_rate, separate_copies
from rl_mpi.errors import UsageError


def gymnasium_task(name: str, probe: gymnasium.Env, make: Callable[[], gymnasium.Env], max_ep_len: int | None) -> Task:
    """The task whose copies come from `make`. `probe` is one of them, and is used up."""
    describe(probe.observation_space)
    limit = probe.get_wrapper_attr("cost_limit") if probe.has_wrapper_attr("cost_limit") else None
    with (trial := Trial()):
        num_costs = count_costs(name, _reported_costs(name, probe))
    spec = TaskSpec(
        probe.observation_space,
        probe.action_space,
        num_costs=num_costs,
        cost_limit=as_limit(limit),
        max_ep_len=max_ep_len,
    )
    probe.close()
    return Task(name, spec, partial(GymnasiumSimulators, trial.seeded(make), spec))


class GymnasiumSimulators(Simulators):
    def __init__(self, make: Callable[[], gymnasium.Env], spec: TaskSpec, size: int) -> None:
        self._envs = separate_copies(make, size)
        self.frame_rate = declared_frame_rate(self._envs)
        self._num_costs, self._size = spec.num_costs, spec.observation_size
        space = spec.observation_space
        self._flatten: Any = np.ravel if isinstance(space, spaces.Box) else partial(spaces.flatten, space)
        self._plain = isinstance(spec.action_space, spaces.Discrete)
        self._check = CostCheck(spec.num_costs)

    def reset(self, row: int, seed: int) -> np.ndarray:
        return self._flatten(self._envs[row].reset(seed=seed)[0])

    def step(self, rows: np.ndarray, actions: np.ndarray) -> Step:
        n = len(rows)
        step = Step(
            np.empty((n, self._size), dtype=np.float32),
            np.empty((n, 1)),
            np.zeros((n, self._num_costs)),
            np.empty(n, dtype=bool),
            np.empty(n, dtype=bool),
        )
        for i, (row, action) in enumerate(
            zip(rows.tolist(), actions.tolist() if self._plain else actions, strict=True)
        ):
            self.turn_of(row)
            observation, reward, cost, terminated, truncated = _unpack(self._envs[row].step(action))
            step.observation[i] = self._flatten(observation)
            step.reward[i], step.terminated[i], step.truncated[i] = reward, terminated, truncated
            if self._check.accepts(cost):
                step.cost[i] = cost
        return step

    def draw(self, row: int) -> Any:
        return self._envs[row].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _unpack(result: tuple[Any, ...]) -> tuple[Any, ...]:
    """Observation, reward, cost (None if the step reports none), terminated, truncated."""
    if len(result) == 5:
        observation, reward, terminated, truncated, info = result
        return observation, reward, info.get("cost"), terminated, truncated
    if len(result) == 6:
        return result[:5]
    if len(result) == 4:
        observation, reward, done, info = result
        truncated = bool(info.get("TimeLimit.truncated"))
        return observation, reward, info.get("cost"), done and not truncated, truncated
    raise UsageError(
        f"step() returned {len(result)} values. It must return (observation, reward, terminated, truncated, "
        "info), six values with the cost third, or gym's (observation, reward, done, info)."
    )


def _reported_costs(name: str, env: gymnasium.Env) -> Iterator[Any]:
    codec, rng = ActionCodec(env.action_space), np.random.default_rng(0)
    ended = True
    while True:
        if ended:
            if not has_info(first := env.reset(seed=0)):
                raise UsageError(f"reset() of {name} must return (observation, info), not {first!r}.")
            _require_fit(name, env, first[0])
        (action,) = codec.decode(rng.uniform(-1, 1, (1, codec.size)))
        action = action.item() if isinstance(env.action_space, spaces.Discrete) else action
        observation, _, cost, terminated, truncated = _unpack(env.step(action))
        if np.asarray(terminated).dtype.kind == "f":
            raise UsageError(
                f"{name} gave {terminated} for `terminated`. A cost goes third of six values, not of five."
            )
        _require_fit(name, env, observation)
        yield cost
        ended = terminated or truncated


def _require_fit(name: str, env: gymnasium.Env, observation: Any) -> None:
    if len(spaces.flatten(env.observation_space, observation)) != spaces.flatdim(env.observation_space):
        raise UsageError(f"{name} gave the observation {observation}, which does not fit {env.observation_space}.")
