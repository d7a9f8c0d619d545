"""Looking up an id in the registries of Gymnasium, gym and PettingZoo.

An id gives the same task as it would with the `make` function of its library.
"""

import inspect
import sys
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from rl_mpi.envs.adapters.wrappers import layers
from rl_mpi.errors import UsageError
from rl_mpi.tasks.builtin import ENTRY_POINT, SHIPPED_IDS, TASKS, BuiltinEnv

_LIBRARIES = ("gymnasium.", "gym.", "rl_mpi.")


class EnvRegistration(NamedTuple):
    """How to make an environment."""

    make: Callable[..., Any]
    limit: int | None = None
    """The registered time limit, if `make` does not apply it itself and rl_mpi has to."""
    builtin: bool = False
    """Whether the registration names a built-in task with no wrapper."""
    warnings: tuple[str, ...] = ()
    make_vector: Callable[..., Any] | None = None
    """Makes the registered vector simulator, if there is one. It takes `num_envs`."""


def find_shadowed_builtin(env_id: str, kwargs: dict[str, Any]) -> EnvRegistration | None:
    """Returns the built-in task `env_id` if Safety-Gymnasium has taken that id in Gymnasium's registry, or else None.

    Which task a run's id means must not depend on what happens to be imported when it is resumed or evaluated.
    """
    registered = gymnasium.registry.get(env_id)
    if env_id not in SHIPPED_IDS or not registered or not str(registered.entry_point).startswith("safety_gymnasium."):
        return None
    *_, steps = TASKS[env_id]
    limit = _time_limit(EnvSpec(env_id, max_episode_steps=steps), kwargs)
    warning = (
        f"Both rl_mpi and Safety-Gymnasium have a task {env_id}, and this id means rl_mpi's. For Safety-Gymnasium's, "
        f"give --env safety_gymnasium:{env_id}."
    )
    return EnvRegistration(partial(BuiltinEnv, env_id), limit, builtin=True, warnings=(warning,))


def find_registered(env_id: str, kwargs: dict[str, Any], *, only_gym: bool = False) -> EnvRegistration | None:
    """Looks up an id in the registries of the libraries that have been imported, and returns None if none has it.

    If several have the id, a user's registration comes before one that a library ships. `max_episode_steps` is an
    argument of the library's `make` and not of the environment, so it is removed from `kwargs`.
    """
    found: list[tuple[Any, Callable[[Any, dict[str, Any]], EnvRegistration]]] = []
    if env_id in gymnasium.registry and not only_gym:
        found.append((gymnasium.registry[env_id], _gymnasium_registration))
    gym_spec = _gym_spec(env_id)
    if gym_spec:
        found.append((gym_spec, _gym_registration))
    pettingzoo_spec = getattr(sys.modules.get("pettingzoo"), "parallel_registry", {}).get(env_id)
    if pettingzoo_spec:
        found.append((pettingzoo_spec, pettingzoo_registration))
    if not found:
        return None
    spec, registration = min(found, key=lambda entry: str(entry[0].entry_point).startswith(_LIBRARIES))
    return registration(spec, kwargs)


def _gymnasium_registration(spec: Any, kwargs: dict[str, Any]) -> EnvRegistration:
    limit = _time_limit(spec, kwargs)
    make_vector = partial(_make_vector, spec, limit) if spec.vector_entry_point else None
    if spec.entry_point is None and make_vector:
        return EnvRegistration(make_vector, limit, make_vector=make_vector)
    if spec.additional_wrappers:
        # These wrappers lie outside the time limit and may count steps in another way, so Gymnasium has to apply it.
        return EnvRegistration(partial(_make_gymnasium, spec.id, limit))
    is_builtin = spec.entry_point in (ENTRY_POINT, BuiltinEnv)
    return EnvRegistration(partial(_make_gymnasium, spec.id, None), limit, is_builtin, make_vector=make_vector)


def _make_vector(spec: EnvSpec, limit: int | None, /, *, num_envs: int, **kwargs: Any) -> gymnasium.vector.VectorEnv:
    return gymnasium.make_vec(replace(spec, max_episode_steps=limit), num_envs, "vector_entry_point", **kwargs)


def _make_gymnasium(env_id: str, limit: int | None, /, **kwargs: Any) -> gymnasium.Env:
    # Gymnasium's checker is slow, and refuses the six values of a safe environment's step.
    env = gymnasium.make(env_id, max_episode_steps=limit or -1, **{"disable_env_checker": True, **kwargs})
    if limit:
        for layer in layers(env):
            if type(layer) is TimeLimit:
                layer.__class__ = TimeLimitOfAnyStep
    if type(env) is OrderEnforcing and not _takes_options(env.env):
        return env.env  # The wrapper would pass `options` to a `reset` that does not take them.
    return env


def _takes_options(env: gymnasium.Env) -> bool:
    parameters = inspect.signature(env.reset).parameters.values()
    return any(parameter.name == "options" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


class TimeLimitOfAnyStep(TimeLimit):
    """Gymnasium's time limit, extended to a `step` that returns four or six values instead of five."""

    _elapsed_steps: Any

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        self._elapsed_steps += 1
        if self._elapsed_steps < self._max_episode_steps:
            return result
        if len(result) == 4:
            observation, reward, done, info = result
            return result if done else (observation, reward, True, {**info, "TimeLimit.truncated": True})
        return *result[:-2], True, result[-1]


def _gym_spec(env_id: str) -> Any:
    gym = sys.modules.get("gym")
    if gym is None:
        return None
    try:
        return gym.spec(env_id)
    except gym.error.Error:
        return None


def _gym_registration(spec: Any, kwargs: dict[str, Any]) -> EnvRegistration:
    """Makes the environment without gym's wrappers, which refuse a `step` of four values and fail with NumPy 2."""

    def make(**kwargs: Any) -> Any:
        env = create(**kwargs)
        if isinstance(env, sys.modules["gym"].Env):  # As in gym.make, since an environment may read its `spec`.
            env.unwrapped.spec = copy(spec)
        return env

    entry_point = resolve_name(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    create = partial(entry_point, **spec.kwargs)
    # `load_task` reads this signature to decide whether to pass render_mode.
    make.__signature__ = inspect.signature(create)  # type: ignore[attr-defined]
    return EnvRegistration(make, _time_limit(spec, kwargs))


def pettingzoo_registration(spec: Any, _: dict[str, Any]) -> EnvRegistration:
    """Returns how to make the parallel environment that an entry of PettingZoo's registry describes."""
    import pettingzoo

    def make(**kwargs: Any) -> Any:
        try:
            return pettingzoo.make("parallel", spec.id, **kwargs)
        except pettingzoo.env_registry.exceptions.FailedToImport as error:
            raise ImportError(error) from error

    return EnvRegistration(make)


def _time_limit(spec: Any, kwargs: dict[str, Any]) -> int | None:
    """Returns the `max_episode_steps` that `kwargs` gives, or else the registered one. It is removed from `kwargs`."""
    limit = kwargs.pop("max_episode_steps", None)
    if limit is None:
        return spec.max_episode_steps if spec.max_episode_steps and spec.max_episode_steps > 0 else None
    if not isinstance(limit, int) or not (limit > 0 or limit == -1):
        raise UsageError(
            f"max_episode_steps is {limit!r} for {spec.id}; it must be a positive integer, or -1 for none."
        )
    return limit if limit > 0 else None
