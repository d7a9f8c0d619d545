"""The probe, which tries out one copy of an environment with random actions before training.

It finds out how many costs the task has and what its time limit is, and checks that it keeps to its API.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from rl_mpi.envs.adapters.base import Adapter, separate_copies
from rl_mpi.envs.adapters.costs import PROBE_STEPS, CostReader, as_bound, as_limit
from rl_mpi.envs.adapters.global_random import GlobalRandomnessProbe, PrivateGenerators
from rl_mpi.envs.adapters.task_warnings import TaskWarnings
from rl_mpi.envs.adapters.wrappers import layers, statistics_wrappers
from rl_mpi.envs.failures import locate, not_finite, place
from rl_mpi.envs.task import Task, TaskSpec, early_steps
from rl_mpi.envs.watchdog import simulator_call
from rl_mpi.errors import UsageError

SEED = 0
_FEW_STEPS = 4
"""The length of the short episodes that test the seeding and the time limit."""


def probed_task(name: str, env: Any, make: Callable[[], Any], adapter: type[Adapter], limit: int | None) -> Task:
    """Probes `env`, and returns the task whose further copies come from `make`.

    `limit` is the largest number of steps in an episode, or None. A shorter time limit of the environment's own wins.
    """
    task_warnings = TaskWarnings(name)
    costs = CostReader(task_warnings)
    with _reading_attributes(name):
        spec = adapter.declared_spec(env)
    probe = _Probe(name, adapter([env], spec, costs, task_warnings), spec)

    global_randomness = GlobalRandomnessProbe()
    with global_randomness:
        probe.take_steps(PROBE_STEPS, limit)
        with _reading_attributes(name):
            cost_limit = as_limit(adapter.declared(env, "cost_limit"))
            cost_bound = as_bound(adapter.declared(env, "cost_bound"))
            normalisers = list(statistics_wrappers(env))
        for wrapper in normalisers:
            task_warnings.warn(
                wrapper,
                f"{wrapper} keeps running statistics, which are not saved with the policy and start anew in each "
                "evaluation. rl_mpi normalises by itself, so remove this wrapper.",
            )
        if not normalisers and not probe.repeats(min(_FEW_STEPS, limit or _FEW_STEPS)):
            task_warnings.warn(
                "seed",
                "Two episodes with the same seed and the same actions differed, so runs will not repeat or resume "
                "exactly. Draw all randomness from the seed that reset() is given.",
            )
        limit = _shortest_limit(probe, env, limit)
        warnings = tuple(task_warnings.messages.values())
        if limit and limit < PROBE_STEPS and not costs.count:
            # A short time limit must not hide a cost that comes late in an episode. Otherwise the task would seem to
            # have no costs, and a run that was trained on it could not be evaluated under that time limit.
            with suppress(Exception):  # An environment need not work beyond its time limit.
                probe.take_steps(PROBE_STEPS, None)

    task_warnings.probing = False
    spec = replace(spec, num_costs=costs.count, cost_limit=cost_limit, cost_bound=cost_bound, max_ep_len=limit)
    spec = replace(spec, ends_early=probe.shortest_episode <= early_steps(limit))
    make_seeded = global_randomness.seeded(make)

    def simulators(size: int) -> Adapter:
        return adapter(separate_copies(make_seeded, size), spec, costs, task_warnings)

    return Task(name, spec, simulators, warnings=warnings)


class _Probe:
    """Plays episodes of random actions in one copy."""

    def __init__(self, name: str, copy: Adapter, spec: TaskSpec) -> None:
        self._name = name
        self._copy = copy
        self._actions = spec.actions
        self._rng = np.random.default_rng(SEED)
        self.shortest_episode = math.inf
        """The fewest steps after which an episode has terminated."""
        self._steps = 0
        self._record: list[np.ndarray] = []
        """The observations, rewards and costs of the first few steps of the current episode."""

    def take_steps(self, count: int, limit: int | None) -> None:
        """Takes `count` steps in all, in episodes of at most `limit` steps."""
        self._rng = np.random.default_rng(SEED)
        while count:
            self.reset()
            self.play(min(count, limit or count))
            count -= self._steps

    def repeats(self, steps: int) -> bool:
        """Whether the same seed and actions give the same start of an episode twice."""
        records = []
        for _ in range(2):
            self._rng = np.random.default_rng(SEED)
            with PrivateGenerators(SEED):  # As in training, if the task draws from the global generators.
                self.reset()
                self.play(steps)
            records.append(np.concatenate(self._record))
        return np.array_equal(records[0], records[1])

    def reset(self) -> None:
        self._steps = 0
        self._record = []
        self._check_and_record("observation", self._call(self._copy.reset, SEED))

    def play(self, steps: int) -> bool:
        """Takes at most `steps` steps, and tells whether the episode ended."""
        for _ in range(steps):
            flat_actions = self._rng.uniform(-1, 1, (1, self._actions.size))
            (action,) = self._copy.each_action(self._actions.decode(flat_actions))
            self._steps += 1
            observation, reward, cost, terminated, truncated = self._call(self._copy.step_one, action)
            self._check_and_record("observation", observation)
            self._check_and_record("reward", reward)
            self._check_and_record("cost", () if cost is None else cost)
            if terminated:
                self.shortest_episode = min(self.shortest_episode, self._steps)
            if terminated or truncated:
                return True
        return False

    def _call(self, method: Callable[[int, Any], Any], argument: Any) -> Any:
        try:
            with simulator_call:
                return method(0, argument)
        except Exception as error:
            locate(error, self._location())
            raise

    def _check_and_record(self, what: str, values: Any) -> None:
        with np.errstate(over="ignore"):  # Training is in single precision, where a huge number is infinite.
            numbers = np.array(values, dtype=np.float32).ravel()
        if not np.isfinite(numbers).all():
            raise not_finite(what, self._location())
        if self._steps <= _FEW_STEPS:
            self._record.append(numbers)

    def _location(self) -> str:
        return place(self._name, 0, self._steps, SEED)


def _shortest_limit(probe: _Probe, env: Any, limit: int | None) -> int | None:
    """Returns the smaller of `limit` and the time limit that the environment's own wrappers apply.

    A wrapper outside a TimeLimit may carry the episode on past that limit. To see whether the limit really ends an
    episode, the TimeLimit's counter is moved to just before the end, and a few steps are taken.
    """
    with simulator_call:
        own_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        wrapper: Any = next((layer for layer in layers(env) if isinstance(layer, TimeLimit)), None)
    if not own_limit or own_limit < 0 or (limit and limit <= own_limit):
        return limit
    if wrapper is None:
        return own_limit
    steps = min(_FEW_STEPS, own_limit)
    probe.reset()
    wrapper._elapsed_steps = own_limit - steps
    return own_limit if probe.play(steps) else limit


@contextmanager
def _reading_attributes(name: str) -> Iterator[None]:
    """Lets the watchdog see that the environment's attributes are read, and adds the task's name to any UsageError."""
    try:
        with simulator_call:
            yield
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from error
