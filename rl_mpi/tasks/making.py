"""Making the first copy of an environment, finding out which API it has, and building the checked task from it."""

import inspect
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing

from rl_mpi.envs.adapters import declared_vector
from rl_mpi.envs.adapters.base import Adapter, close_after_error, close_env
from rl_mpi.envs.adapters.gymnasium_adapter import GymnasiumAdapter
from rl_mpi.envs.adapters.info import InfoReader
from rl_mpi.envs.adapters.inspection import count_costs
from rl_mpi.envs.adapters.old_gym import OldGymEnv
from rl_mpi.envs.adapters.pettingzoo_adapter import PettingZooAdapter
from rl_mpi.envs.adapters.probe import Findings, probe_env
from rl_mpi.envs.adapters.task_warnings import TaskWarnings
from rl_mpi.envs.adapters.vector_adapter import VectorAdapter
from rl_mpi.envs.adapters.vector_making import keep_full_precision, preparing_copies, seeding_envpool
from rl_mpi.envs.failures import is_refused_construction, summary
from rl_mpi.envs.isolation.simulators import IsolatedSimulators
from rl_mpi.envs.isolation.worker import Worker, WorkerFailed
from rl_mpi.envs.restarts import Restarts
from rl_mpi.envs.task import Simulators, Task, TaskSpec
from rl_mpi.envs.watchdog import simulator_call
from rl_mpi.errors import UsageError
from rl_mpi.tasks.builtin import BuiltinEnv
from rl_mpi.tasks.options import TaskOptions
from rl_mpi.tasks.registries import EnvRegistration, TimeLimitOfAnyStep
from rl_mpi.tasks.wrapping import wrapping

_ADAPTERS: dict[str, type[Adapter]] = {
    "gymnasium": GymnasiumAdapter,
    "gym": GymnasiumAdapter,
    "pettingzoo": PettingZooAdapter,
    "vector": VectorAdapter,
    "vector of copies": VectorAdapter,
}


class TaskMaker:
    """Makes the task `name` from its `registration`, with `kwargs` for the environment."""

    def __init__(
        self,
        name: str,
        registration: EnvRegistration,
        kwargs: dict[str, Any],
        max_ep_len: int | None,
        options: TaskOptions,
    ) -> None:
        self._name, self._registration, self._kwargs, self._options = name, registration, kwargs, options
        self._max_ep_len = max_ep_len
        self._wrap = wrapping(options.wrappers)

    def task(self) -> Task:
        found = self._isolated_task() if self._options.isolates_envs else self._examine()
        task = found if isinstance(found, Task) else self._adapted_task(*found)
        return replace(task, spec=replace(task.spec, builtin=self._registration.builtin))

    def _isolated_task(self) -> Task:
        """Even the probe runs in a worker, so the simulator never lives in this process."""
        restarts = Restarts(self._options.max_env_restarts)
        for attempt in count():
            with simulator_call:
                worker = Worker(partial(self._examine, attempt))
                worker.send()
                try:
                    api, findings = worker.receive()
                except WorkerFailed as failure:
                    restarts.add(f"The first copy of {self._name}, which takes random steps as a check, {failure}")
                    continue
                worker.kill()
            break
        task = self._adapted_task(api, findings)

        def simulators_for(spec: TaskSpec) -> Callable[[int], Simulators]:
            def simulators(size: int) -> IsolatedSimulators:
                isolated = IsolatedSimulators(self._name, spec, in_process, restarts, size)
                isolated.frame_rate = findings.frame_rate
                return isolated

            assert task.simulators_for
            in_process = task.simulators_for(spec)
            return simulators

        return replace(task, simulators=simulators_for(task.spec), simulators_for=simulators_for, restarts=restarts)

    def _adapted_task(self, api: str, findings: Findings) -> Task:
        make = partial(self._make_prepared, api, findings.reader)
        can_be_seeded = self._factory_takes_seed or "envpool" in sys.modules
        takes_seed = api == "vector" and not findings.follows_seeds and can_be_seeded
        if self._options.controller and findings.adapter is not GymnasiumAdapter:
            kind = "a team" if api == "pettingzoo" else "a vector simulator"
            raise UsageError(f"--controller is for one agent in a single environment, and {self._name} is {kind}.")
        task = findings.task(self._name, make, takes_seed=takes_seed, controller=self._options.controller)
        warnings = []
        if findings.unseen_cost_key:
            warnings.append(f"{self._name}: {findings.unseen_cost_key}")
            if self._options.is_new_run and not self._options.allow_unseen_keys:
                raise UsageError(f"{warnings[0]} If the key is right, and only comes later, pass --allow-unseen-keys.")
        if findings.faults and self._options.is_new_run:
            raise UsageError(f"{self._name}: {findings.faults[0]}")
        warnings += [f"{self._name}: {fault}" for fault in findings.faults]
        return replace(task, warnings=(*task.warnings, *warnings))

    def _examine(self, attempt: int = 0, **keys: tuple[str, ...]) -> Task | tuple[str, Findings]:
        """Makes, checks and closes one copy. Returns a built-in task, or else the API and what the probe found."""
        env, reader = self._first_copy(), self._new_reader(keys)
        try:
            limit = _shortest(self._max_ep_len, self._registration.limit)
            is_batched = self._registration.builtin and not self._options.needs_single_steps
            found: Any = _builtin_task(self._name, env, limit) if is_batched else None
            if not found:
                with simulator_call:
                    api = _api_of(self._name, env)
                    first, env = env, None  # A wrapper that fails closes what it was given.
                    env = self._probed_copy(first, api, reader)
                    limit = self._time_limit(env, api)
                found = (
                    api,
                    probe_env(self._name, env, _ADAPTERS[api], reader, limit, attempt, self._options.expected_costs),
                )
        except UsageError:
            # The copy is not closed after any other error. A simulator that has failed may hang in `close`, which would
            # keep its failure from being reported.
            close_after_error(env)
            raise
        with simulator_call:
            close_env(env)
        meant = {} if keys else reader.keys_as_meant()
        return self._examine(attempt, **meant) if meant else found

    def _make(self, **size: int) -> Any:
        return self._registration.make(**self._kwargs, **size)

    @property
    def _factory_takes_seed(self) -> bool:
        return "seed" in inspect.signature(self._registration.make).parameters and "seed" not in self._kwargs

    def _make_prepared(self, api: str, reader: InfoReader, seed: int | None = None, **size: int) -> Any:
        """Makes an environment for an adapter. A `seed` is for a vector that takes it only when it is made."""
        small_seed = None if seed is None else seed % 2**30  # EnvPool adds the row, and needs the sum to fit an int32.
        if small_seed is not None and self._factory_takes_seed:
            size["seed"] = small_seed
        copies = preparing_copies(reader.meter, reader.cost_fn) if api == "vector of copies" else nullcontext()
        with copies, seeding_envpool(small_seed):
            env = self._make(**size)
        return self._prepared(env, api, reader)

    def _first_copy(self) -> Any:
        """Makes the environment, and turns an error that the user's options or setup caused into a UsageError."""
        name, kwargs = self._name, self._kwargs
        size = {"num_envs": 1} if _needs_num_envs(self._registration.make, kwargs) else {}
        try:
            with simulator_call:
                try:
                    return self._make(**size)
                except TypeError as error:  # A factory may pass its **kwargs on to a function that needs num_envs.
                    if size or "num_envs" in kwargs or not re.search("missing .*num_envs", str(error)):
                        raise
                    return self._make(num_envs=1)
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

    def _probed_copy(self, first: Any, api: str, reader: InfoReader) -> Any:
        """Returns the `first` environment, prepared for the probe. A vector is made again, with one row."""
        if not api.startswith("vector"):
            return self._prepared(first, api, reader)
        close_env(first)
        parameters = inspect.signature(self._registration.make).parameters.values()
        if not any(one.name == "num_envs" or one.kind is one.VAR_KEYWORD for one in parameters):
            raise UsageError(f"{self._name} gave a vector environment, so it must take the argument num_envs.")
        if "num_envs" in self._kwargs:
            raise UsageError(
                f"Each rank asks {self._name} for its own share of --num-envs; leave that out of --env-kwargs."
            )
        if self._options.isolates_envs:
            raise UsageError(f"{self._name} is one vector simulator, so its copies cannot be isolated or restarted.")
        return VectorAdapter.make_copies(partial(self._make_prepared, api, reader), 1)[0]

    def _prepared(self, env: Any, api: str, reader: InfoReader) -> Any:
        """Returns `env` with the user's wrappers, with its costs counted through them, and with Gymnasium's `reset`."""
        if self._applies_limit_inside_wrappers(api):
            env = TimeLimitOfAnyStep(env, self._registration.limit or 0)
        env = self._wrap(env)
        adapted = OldGymEnv(env) if api == "gym" else env
        if api.startswith("vector"):
            keep_full_precision(env)
        count_costs(env, reader.meter, None if api == "vector of copies" else reader.cost_fn)
        return adapted

    def _applies_limit_inside_wrappers(self, api: str) -> bool:
        """A registered time limit counts the task's own steps, and a wrapper may take several of those at once."""
        return bool(api == "gymnasium" and self._options.wrappers and self._registration.limit)

    def _time_limit(self, env: Any, api: str) -> int | None:
        """The time limit that rl_mpi applies, unless the probe finds a shorter one."""
        if self._applies_limit_inside_wrappers(api):
            return self._max_ep_len
        declared = declared_vector.time_limit(env) if api.startswith("vector") else None
        return _shortest(self._max_ep_len, self._registration.limit, declared)

    def _new_reader(self, keys: dict[str, tuple[str, ...]]) -> InfoReader:
        names = "cost_keys", "cost_fn", "log_info", "action_masks", "reads_state"
        options: dict[str, Any] = {name: keys.get(name, getattr(self._options, name)) for name in names}
        return InfoReader(TaskWarnings(self._name), **options)


def _shortest(*limits: int | None) -> int | None:
    return min((steps for steps in limits if steps), default=None)


def _needs_num_envs(make: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    parameter = inspect.signature(make).parameters.get("num_envs")
    return parameter is not None and parameter.default is parameter.empty and "num_envs" not in kwargs


def _builtin_task(name: str, env: Any, limit: int | None) -> Task | None:
    """Returns a built-in task with its batched simulators, or None if an argument made Gymnasium add a wrapper."""
    bare: Any = env.env if type(env) is OrderEnforcing else env
    if type(bare) is not BuiltinEnv and type(bare).__module__ != "rl_mpi.tasks.team_env":  # That needs PettingZoo.
        return None
    simulators = bare.simulators
    facts: dict[str, Any] = {"cost_bound": simulators.cost_bound(limit), "ends_early": simulators.ends_early(limit)}
    spec = replace(simulators.spec, max_ep_len=limit, batched=True, **facts)
    return Task(name, spec, bare.make_simulators, builtin=True)


def _api_of(name: str, env: Any) -> str:
    """Returns a key of `_ADAPTERS`, or raises a UsageError if `env` has none of those APIs."""
    if isinstance(env, type):
        raise UsageError(f"{name} gave the class {env.__name__}, not an environment. Return an instance of it.")
    if hasattr(env, "agent_iter"):
        raise UsageError(f"{name} has PettingZoo's turn-based API; use its parallel_env.")
    if isinstance(env, VectorEnv):
        return "vector of copies" if declared_vector.holds_copies(env) else "vector"
    if isinstance(env, gymnasium.Env):
        return "gymnasium"
    if hasattr(env, "step_async"):
        raise UsageError(
            f"{name} gave a vector environment that is not Gymnasium's. Give a single one, or a VectorEnv."
        )
    missing = [method for method in ("reset", "step") if not callable(getattr(env, method, None))]
    if missing:
        raise UsageError(
            f"{name} gave a {type(env).__name__}, not a Gymnasium, gym or PettingZoo environment. "
            f"It needs the method {missing[0]}()."
        )
    extends_parallel_env = any(base.__name__ == "ParallelEnv" for base in type(env).__mro__)
    return "pettingzoo" if extends_parallel_env or hasattr(env, "possible_agents") else "gym"
