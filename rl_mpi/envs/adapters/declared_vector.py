"""Reading what a vector environment declares about itself, through its wrappers and down to its copies."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rl_mpi.envs.adapters.task_warnings import TaskWarnings
from rl_mpi.envs.values import shown
from rl_mpi.errors import UsageError

OF_SINGLE_COPIES = (SyncVectorEnv, AsyncVectorEnv)
"""Gymnasium's own vectors, each of which holds single environments."""


def attribute(env: Any, name: str) -> Any:
    """Returns an attribute of the vector, or else that of its first copy, or None."""
    found = _own_attribute(env, name)
    return env.unwrapped.call("get_wrapper_attr", name)[0] if found is None and _copies_have(env, name) else found


def autoreset_mode(env: Any, task_warnings: TaskWarnings) -> AutoresetMode:
    mode = _own_attribute(env, "autoreset_mode") or (getattr(env, "metadata", None) or {}).get("autoreset_mode")
    if mode is None:
        message = 'metadata["autoreset_mode"] is missing, so the mode is taken to be NextStep, as in Gymnasium.'
        task_warnings.warn("autoreset", message)
    try:
        return AutoresetMode(mode or AutoresetMode.NEXT_STEP)
    except ValueError:
        raise UsageError(f"The autoreset mode is {shown(mode)}; use a gymnasium.vector.AutoresetMode.") from None


def time_limit(env: Any) -> int | None:
    registered = getattr(attribute(env, "spec"), "max_episode_steps", None)
    limit = _own_attribute(env, "max_episode_steps") or registered
    return int(limit) if isinstance(limit, int | np.integer) and limit > 0 else None


def mask_method(env: Any) -> Callable[[], Any] | None:
    """Returns the function that gives the masks of all rows, if the simulator or its copies have `action_masks`."""
    if callable(method := _own_attribute(env, "action_masks")):
        return method
    return (lambda: env.unwrapped.call("action_masks")) if _copies_have(env, "action_masks") else None


def _own_attribute(env: Any, name: str) -> Any:
    """Returns the attribute of the outermost layer of wrappers that has it, or None."""
    while env is not None and getattr(env, name, None) is None:
        env = vars(env).get("env")
    return getattr(env, name, None)


def _copies_have(env: Any, name: str) -> bool:
    inner = getattr(env, "unwrapped", env)
    return isinstance(inner, OF_SINGLE_COPIES) and inner.call("has_wrapper_attr", name)[0]
