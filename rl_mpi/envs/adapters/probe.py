"""The probe, which tries out one copy of an environment with random actions before training.

It finds out how many costs the task has and what its time limit is, and checks that it keeps to its API.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from rl_mpi.envs.adapters.base import Adapter
from rl_mpi.envs.adapters.controlled import ControlledAdapter
from rl_mpi.envs.adapters.costs import as_bound, as_limit
from rl_mpi.envs.adapters.global_random import GlobalRandomnessProbe, OwnRandomness, PrivateGenerators
from rl_mpi.envs.adapters.info import InfoReader
from rl_mpi.envs.adapters.inspection import Inspection
from rl_mpi.envs.adapters.vector_adapter import VectorAdapter
from rl_mpi.envs.adapters.wrapper_habits import TRIAL_STEPS
from rl_mpi.envs.adapters.wrappers import layers
from rl_mpi.envs.failures import locate, not_finite, place
from rl_mpi.envs.holding import as_action_repeat
from rl_mpi.envs.masks import NO_ALLOWED_ACTION
from rl_mpi.envs.task import Simulators, Task, TaskSpec, early_steps
from rl_mpi.envs.watchdog import simulator_call
from rl_mpi.errors import UsageError

PROBE_STEPS = 100
"""How many random steps a task gets to show what it reports, and where it draws its randomness."""
_FEW_STEPS = 4
"""The length of the short episodes that test the seeding and the time limit."""
SEARCH_STEPS, SEARCH_SECONDS = 5000, 10.0
"""For how long the probe goes on while a cost has not appeared."""
_WHERE_COST_IS_READ = (
    'Cost is read from info["cost"], from --cost-keys or from --cost-fn. A step without the entry costs 0, and no '
    "verdict is `safe` until some step has had a cost."
)
COARSE = 2**16
"""Single precision has fewer than 256 values for a feature that is so many times as large as its changes."""


@dataclass(frozen=True)
class Findings:
    """What the probe has found out about a task. It can be pickled, so the probe may run in another process."""

    spec: TaskSpec
    adapter: type[Adapter]
    reader: InfoReader
    uses_global_generators: bool
    follows_seeds: bool
    frame_rate: float
    warnings: tuple[str, ...]
    unseen_cost_key: str | None
    """If a key of --cost-keys has not appeared, the sentences that say so."""
    faults: tuple[str, ...]
    """Sentences on the wrappers that would spoil a new run."""

    def task(
        self, name: str, make: Callable[..., Any], *, takes_seed: bool = False, controller: str | None = None
    ) -> Task:
        """Returns the task whose copies come from `make`. A vector's `make` takes `num_envs`, and perhaps `seed`."""
        is_vector = self.adapter is VectorAdapter
        make_seeded = (lambda: OwnRandomness(make())) if self.uses_global_generators and not is_vector else make
        remake = {"remake": lambda size, seed: make(num_envs=size, seed=seed)} if takes_seed else {}
        adapter: Any = partial(ControlledAdapter, controller) if controller else self.adapter
        own_spec = replace(self.spec, has_controller=bool(controller))

        def simulators_for(spec: TaskSpec) -> Callable[[int], Simulators]:
            reader = deepcopy(self.reader)
            reader.costs.count = spec.num_costs
            return lambda size: adapter(self.adapter.make_copies(make_seeded, size), spec, reader, **remake)

        facts: dict[str, Any] = {"is_vector": is_vector, "follows_seeds": self.follows_seeds}
        simulators = simulators_for(own_spec)
        return Task(name, own_spec, simulators, warnings=self.warnings, simulators_for=simulators_for, **facts)


def probe_env(
    name: str,
    env: Any,
    adapter: type[Adapter],
    reader: InfoReader,
    limit: int | None,
    attempt: int,
    expected_costs: int,
) -> Findings:
    """Probes `env`. `limit` is the largest number of steps in an episode, or None. A shorter one of its own wins.

    After an isolated probe has crashed, each further `attempt` has another seed, and half as many steps. The task has
    `expected_costs` if it reports none.
    """
    task_warnings, steps = reader.task_warnings, max(PROBE_STEPS >> attempt, 1)
    with _reading_attributes(name):
        spec = adapter.declared_spec(env)
    spec = replace(spec, masked=reader.reads_masks)
    copy = adapter([env], spec, reader)
    probe = _Probe(name, copy, spec, seed=attempt)

    with (global_randomness := GlobalRandomnessProbe()):
        probe.take_steps(steps, limit)
        with _reading_attributes(name):
            cost_limit = as_limit(adapter.declared(env, "cost_limit")) if reader.has_own_costs else None
            cost_bound = as_bound(adapter.declared(env, "cost_bound")) if reader.has_own_costs else None
            declared_repeat, statistics = adapter.declared(env, "action_repeat"), _statistics(copy)
        repeats = probe.repeats(min(_FEW_STEPS, limit or _FEW_STEPS))
        with simulator_call:
            changed = [name for name, values in _statistics(copy).items() if values != statistics.get(name)]
        normalisers = () if repeats else tuple(changed)
        # The copies within a vector cannot be given global generators of their own.
        repeats = repeats and not (adapter is VectorAdapter and global_randomness.was_used)
        if not (repeats or normalisers):
            task_warnings.warn(
                "seed",
                "Two episodes with the same seed and the same actions differed, so runs will not repeat or resume "
                "exactly. Draw all randomness from the seed that reset() is given.",
            )
        limit = limit if adapter is VectorAdapter else _shortest_limit(probe, env, limit)
        ends_early = probe.shortest_episode <= early_steps(limit)
        state_size = probe.state_size() if reader.wants_state else 0
        offset = probe.observation_offset(state_size)
        expected_costs = expected_costs or len(cost_limit or ())
        _look_for_keys(probe, reader, limit, SEARCH_STEPS // 8**attempt, expects_cost=expected_costs > 0)
        warnings = tuple(task_warnings.messages.values())
        if limit and limit < steps and not reader.costs.count:
            # A short time limit must not hide a cost that comes late in an episode. Otherwise the task would seem to
            # have no costs, and a run that was trained on it could not be evaluated under that time limit.
            with suppress(Exception):  # An environment need not work beyond its time limit.
                probe.take_steps(steps, None)
        inspections = _inspect_wrappers(probe, copy, reader, limit, has_costs=expected_costs > 0)

    task_warnings.probing = False
    unseen = reader.unseen(reader.cost_keys)
    unreported = [index for index, key in enumerate(reader.cost_keys) if key in unseen]
    if expected_costs and not reader.costs.count:
        reader.costs.count, unreported = expected_costs, list(range(expected_costs))
        warnings += (f"{name}: {reader.describe_unseen('cost', probe.all_steps)} {_WHERE_COST_IS_READ}",)
    spec = replace(spec, num_costs=reader.costs.count, cost_limit=cost_limit, cost_bound=cost_bound, max_ep_len=limit)
    spec = replace(spec, masked=reader.reads_masks, cost_names=reader.cost_names, info_keys=reader.log_info)
    spec = replace(spec, ends_early=ends_early, state_size=state_size, unreported_costs=tuple(unreported))
    spec = replace(spec, masked_agents=tuple(sorted(reader.masked_agents)), observation_offset=offset)
    spec = replace(spec, termination_cost=reader.termination_cost)
    if spec.termination_cost is not None and spec.num_costs == 1:
        spec = replace(spec, cost_bound=(1.0,))
    uncountable = [sentence for found in inspections for sentence in found.habits.uncountable_costs()]
    is_held_already = any(found.habits.skipping for found in inspections)
    can_hold = spec.seeds_each_copy and not (is_held_already or spec.masked)
    action_repeat = as_action_repeat(declared_repeat) if can_hold else 1
    spec = replace(spec, loses_costs=bool(uncountable), action_repeat=action_repeat)
    faults = (*uncountable, *_faults_of_wrappers(inspections, reader, normalisers))
    unseen_key = f"--cost-keys {reader.describe_unseen(unseen[0], probe.all_steps)}" if unseen else None
    uses_global_generators = global_randomness.was_used
    return Findings(
        spec, adapter, reader, uses_global_generators, repeats, copy.frame_rate, warnings, unseen_key, faults
    )


def _statistics(copy: Adapter) -> dict[str, bytes]:
    return {name: values for found in copy.inspect() for name, values in found.statistics.items()}


def _inspect_wrappers(
    probe: "_Probe", copy: Adapter, reader: InfoReader, limit: int | None, has_costs: bool
) -> list[Inspection]:
    """Shows made-up costs to the wrappers that take several steps at once, and ends the meter's learning."""
    with simulator_call:
        inspections = copy.inspect(shows_made_up_costs=True)
    if (has_costs or reader.costs.count) and any(found.habits.skipping for found in inspections):
        with reader.without_learning(), suppress(Exception):  # A wrapper may object to the made-up costs.
            probe.take_steps(TRIAL_STEPS, limit)
        with simulator_call, suppress(Exception):
            inspections = copy.inspect()
    reader.meter.habits.finish(*(found.habits for found in inspections))
    return inspections


def _faults_of_wrappers(inspections: list[Inspection], reader: InfoReader, normalisers: Sequence[str]) -> list[str]:
    faults = [
        f"{wrapper} keeps running statistics, which are not saved with the policy and start anew in each evaluation. "
        "rl_mpi normalises by itself, so remove this wrapper."
        for wrapper in normalisers
    ]
    for found in inspections:
        if reader.wants_masks and (
            spoiling := found.reordering_actions if reader.masked_agents else found.hiding_masks
        ):
            faults.append(
                f"The wrapper {spoiling[0]} hides the task's action mask, or changes the actions that it is about. "
                "Remove it, let it hand on a mask for its own actions, or train with --no-action-masks."
            )
    return faults


def _look_for_keys(probe: "_Probe", reader: InfoReader, limit: int | None, most_steps: int, expects_cost: bool) -> None:
    """Plays on until all named keys have appeared, since some come only with a rare event or at an episode's end."""
    deadline = time.monotonic() + SEARCH_SECONDS

    def goes_on() -> bool:
        is_missing = reader.unseen([*reader.cost_keys, *reader.log_info]) or (expects_cost and not reader.costs.count)
        return bool(is_missing) and probe.all_steps < most_steps and time.monotonic() < deadline

    while goes_on():
        probe.seed += 1
        probe.reset()
        for _ in range(limit or most_steps):
            if probe.play(1) or not goes_on():
                break
    for key in reader.unseen(reader.log_info):
        reader.task_warnings.warn(f"key {key}", f"--log-info {reader.describe_unseen(key, probe.all_steps)}")


class _Probe:
    """Plays episodes of random actions in one copy."""

    def __init__(self, name: str, copy: Adapter, spec: TaskSpec, seed: int) -> None:
        self.seed = seed
        self._name = name
        self._copy = copy
        self._actions, self._mask = spec.actions, spec.mask
        self._rng = np.random.default_rng(self.seed)
        self.shortest_episode = math.inf
        """The fewest steps after which an episode has terminated."""
        self.all_steps = self._steps = 0
        self._record: list[np.ndarray] = []
        """The observations, rewards and costs of the first few steps of the current episode."""
        self._num_features = spec.task_observation_size
        self._lowest, self._highest = np.full((2, self._num_features), np.nan)
        """The range of each feature's values, leaving out 0, which stands for an absent agent."""

    def take_steps(self, count: int, limit: int | None) -> None:
        """Takes `count` steps in all, in episodes of at most `limit` steps."""
        self._rng = np.random.default_rng(self.seed)
        while count:
            self.reset()
            self.play(min(count, limit or count))
            count -= self._steps

    def state_size(self) -> int:
        self.reset()
        with simulator_call:
            return self._copy.state_size()

    def observation_offset(self, state_size: int) -> tuple[float, ...]:
        """For each feature, a typical value if single precision is too coarse for it, and otherwise 0."""
        seed = self.seed
        for self.seed in range(seed + _FEW_STEPS, seed - 1, -1):  # Some features change only between episodes.
            self.reset()
        size, spread = np.abs(self._lowest), self._highest - self._lowest
        is_coarse = (size > COARSE * spread) & ((spread > 1 / COARSE) | (size > COARSE))
        offset = np.where(is_coarse, self._lowest, 0)
        return (*offset.tolist(), *[0.0] * state_size) if is_coarse.any() else ()

    def repeats(self, steps: int) -> bool:
        """Whether the same seed and actions give the same start of an episode twice."""
        records = []
        for _ in range(2):
            self._rng = np.random.default_rng(self.seed)
            with PrivateGenerators(self.seed):  # As in training, if the task draws from the global generators.
                self.reset()
                self.play(steps)
            records.append(np.concatenate(self._record))
        return np.array_equal(records[0], records[1])

    def reset(self) -> None:
        self._steps = 0
        self._record = []
        self._observation = self._call(self._copy.reset, self.seed)
        self._check_and_record("observation", self._observation)

    def play(self, steps: int) -> bool:
        """Takes at most `steps` steps, and tells whether the episode ended."""
        for _ in range(steps):
            flat_actions = self._rng.uniform(-1, 1, (1, self._actions.size))
            if self._mask:
                if not self._mask.allows_an_action(self._observation[None])[0]:
                    raise UsageError(f"{NO_ALLOWED_ACTION} It happened in {self._location()}.")
                flat_actions = self._mask.restrict(flat_actions, self._observation[None])
            (action,) = self._copy.each_action(self._actions.decode(flat_actions))
            self._steps += 1
            self.all_steps += 1
            self._observation, reward, cost, terminated, truncated, *_ = self._call(self._copy.step_one, action)
            self._check_and_record("observation", self._observation)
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
        if what == "observation" and values.dtype != np.float32:
            features = np.where(values[: self._num_features] != 0, values[: self._num_features], np.nan)
            self._lowest, self._highest = np.fmin(self._lowest, features), np.fmax(self._highest, features)
        if self._steps <= _FEW_STEPS:
            self._record.append(numbers)

    def _location(self) -> str:
        return place(self._name, 0, self._steps, self.seed)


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
