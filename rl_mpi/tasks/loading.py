"""Turning what the user gave as `--env` into a checked task."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing

from rl_mpi.core.names import import_users_module, refuse_standard_library
from rl_mpi.envs.adapters.base import close_after_error, close_env
from rl_mpi.envs.adapters.gymnasium_adapter import GymnasiumAdapter
from rl_mpi.envs.adapters.old_gym import OldGymEnv
from rl_mpi.envs.adapters.pettingzoo_adapter import PettingZooAdapter
from rl_mpi.envs.adapters.probe import probed_task
from rl_mpi.envs.failures import is_refused_construction, summary
from rl_mpi.envs.task import Task
from rl_mpi.envs.watchdog import simulator_call
from rl_mpi.errors import UsageError, suggestion
from rl_mpi.tasks.builtin import TEAM_TASKS, BuiltinEnv
from rl_mpi.tasks.registries import EnvRegistration, find_registered, find_shadowed_builtin, pettingzoo_registration

EnvFactory = Callable[..., Any]


def factory_name(factory: EnvFactory) -> str:
    """Returns module:NAME if another process could import the factory by that name, and otherwise <NAME>."""
    module = getattr(factory, "__module__", "")
    name = getattr(factory, "__name__", "factory")
    importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is factory
    return f"{module}:{name}" if importable else f"<{name.strip('<>')}>"


def load_task(
    name: str,
    kwargs: Mapping[str, Any],
    max_ep_len: int | None = None,
    factory: EnvFactory | None = None,
    *,
    rendered: bool = False,
) -> Task:
    """Returns the task that is called `name`, or that `factory` makes, with episodes of at most `max_ep_len` steps.

    `kwargs` are passed to the environment. With `rendered`, it is also asked to render images, if it can take that
    argument. One copy of the environment is made, checked and closed. If it breaks its API, this raises a UsageError.
    """
    kwargs = dict(kwargs)
    registration = EnvRegistration(factory) if factory else _find(name, kwargs)
    if rendered and {"render_mode", "kwargs"} & inspect.signature(registration.make).parameters.keys():
        kwargs["render_mode"] = "rgb_array"
    make = partial(registration.make, **kwargs)
    limit = min((steps for steps in (max_ep_len, registration.limit) if steps), default=None)
    env = _first_copy(name, make, kwargs)
    try:
        task = _builtin_task(name, env, limit) if registration.builtin else None
        task = task or _adapted_task(name, env, make, limit)
    except UsageError:
        # The copy is not closed after any other error. A simulator that has failed may hang in `close`, which would
        # keep its failure from being reported.
        close_after_error(env)
        raise
    with simulator_call:
        close_env(env)
    return replace(task, warnings=(*registration.warnings, *task.warnings))


def _first_copy(name: str, make: Callable[[], Any], kwargs: Mapping[str, Any]) -> Any:
    """Makes the environment, and turns an error that the user's options or setup caused into a UsageError."""
    try:
        with simulator_call:
            return make()
    except (gymnasium.error.Error, ImportError) as error:
        raise UsageError(f"Cannot make {name}: {error}") from error
    except (TypeError, ValueError, AssertionError, AttributeError) as error:
        if kwargs and not isinstance(error, AttributeError):
            raise UsageError(f"Cannot make {name} with --env-kwargs {dict(kwargs)}: {error}") from error
        if not is_refused_construction(error):
            raise
        raise UsageError(
            f"Cannot make {name}: {summary(error)}. Check that --env-kwargs gives the arguments that it needs, and "
            "that it builds valid spaces, all from gymnasium.spaces or all from gym.spaces."
        ) from error


def _builtin_task(name: str, env: Any, limit: int | None) -> Task | None:
    """Returns a built-in task with its batched simulators, or None if an argument made Gymnasium add a wrapper."""
    bare = env.env if type(env) is OrderEnforcing else env
    if type(bare) is not BuiltinEnv:
        return None
    simulators = bare.simulators
    facts: dict[str, Any] = {"cost_bound": simulators.cost_bound(limit), "ends_early": simulators.ends_early(limit)}
    spec = replace(simulators.spec, max_ep_len=limit, batched=True, **facts)
    return Task(name, spec, bare.make_simulators, builtin=True)


def _adapted_task(name: str, env: Any, make: Callable[[], Any], limit: int | None) -> Task:
    """Probes any other environment through the adapter for its API."""
    with simulator_call:
        api = _api_of(name, env)
        if api == "gym":
            env = OldGymEnv(env)
    if api == "gym":
        return probed_task(name, env, lambda: OldGymEnv(make()), GymnasiumAdapter, limit)
    return probed_task(name, env, make, PettingZooAdapter if api == "pettingzoo" else GymnasiumAdapter, limit)


def _api_of(name: str, env: Any) -> str:
    """Returns "gymnasium", "gym" or "pettingzoo", or raises a UsageError if `env` has none of these APIs."""
    if isinstance(env, type):
        raise UsageError(f"{name} gave the class {env.__name__}, not an environment. Return an instance of it.")
    if hasattr(env, "agent_iter"):
        raise UsageError(f"{name} has PettingZoo's turn-based API; use its parallel_env.")
    if isinstance(env, gymnasium.Env):
        return "gymnasium"
    if isinstance(env, VectorEnv) or hasattr(env, "step_async"):
        raise UsageError(f"{name} gave a vector environment. Give a single one, and set --num-envs.")
    missing = [method for method in ("reset", "step") if not callable(getattr(env, method, None))]
    if missing:
        raise UsageError(
            f"{name} gave a {type(env).__name__}, not a Gymnasium, gym or PettingZoo environment. "
            f"It needs the method {missing[0]}()."
        )
    extends_parallel_env = any(base.__name__ == "ParallelEnv" for base in type(env).__mro__)
    return "pettingzoo" if extends_parallel_env or hasattr(env, "possible_agents") else "gym"


def _find(name: str, kwargs: dict[str, Any]) -> EnvRegistration:
    """Looks up a name, which is a registered id, module:NAME for a class or function, or module:ID."""
    if name.startswith("<"):
        raise UsageError(
            f"This run was made with the factory {name}, which cannot be imported by name. Pass it again: "
            "rl_mpi.Run(directory, env=factory), or --env module:NAME."
        )
    module_name, _, env_id = name.rpartition(":")
    if module_name:
        try:
            module = import_users_module(module_name, "--env")
        except (ImportError, TypeError) as error:
            remedy = " Run `pip install gym`." if getattr(error, "name", None) == "gym" else ""
            if module_name.endswith(".py"):
                remedy += " A module is named without .py."
            raise UsageError(f"--env {name}: cannot import {module_name} ({error}).{remedy}") from error
        found = getattr(module, env_id, None)
        if callable(found):
            refuse_standard_library(found, name, "--env")
            return EnvRegistration(found)
        not_found_message = f"Unknown task {name}: {module!r} neither defines nor registers {env_id}."
        known_names = [*dir(module), *gymnasium.registry]
    elif builtin := find_shadowed_builtin(env_id, kwargs):
        return builtin
    else:
        not_found_message = f"Unknown task {name}: --env takes a registered id, or module:NAME."
        if re.fullmatch(r"Safety(Racecar|Ant|Doggo)(Goal|Button|Push|Circle)\d-v0", name):
            not_found_message += (
                " Only the robots Point and Car are built in. docs/tasks.md has a bridge to the others."
            )
        known_names = [*gymnasium.registry]
    return find_registered(env_id, kwargs, only_gym=module_name == "gym") or _find_team(
        env_id, not_found_message, known_names
    )


def _find_team(env_id: str, not_found_message: str, known_names: list[str]) -> EnvRegistration:
    """Looks up a multi-agent task. If there is none, it raises a UsageError that suggests the closest known name.

    This is tried last, because importing PettingZoo takes a while and it may not be installed.
    """
    try:
        import mpe2  # noqa: F401 - registers the mpe/ tasks.
        import pettingzoo
    except ImportError:
        remedy = " If it is a multi-agent task, run `pip install pettingzoo mpe2`."
        nearest = "" if env_id in TEAM_TASKS else suggestion(env_id, known_names)
        raise UsageError(not_found_message + (nearest or remedy)) from None
    if env_id in TEAM_TASKS:
        return EnvRegistration(resolve_name(TEAM_TASKS[env_id]))
    if env_id not in pettingzoo.parallel_registry:
        raise UsageError(
            not_found_message + suggestion(env_id, [*known_names, *TEAM_TASKS, *pettingzoo.parallel_registry])
        )
    return pettingzoo_registration(pettingzoo.parallel_registry[env_id], {})
