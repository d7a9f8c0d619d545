"""Reading costs, logged entries and action masks from what a step gives besides its reward."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from rl_mpi.envs.adapters.cost_function import FUNCTION_KEY
from rl_mpi.envs.adapters.costs import CostReader, unknown_cost
from rl_mpi.envs.adapters.metering import Meter
from rl_mpi.envs.adapters.step_results import ABSENT, entry_at
from rl_mpi.envs.adapters.task_warnings import TaskWarnings
from rl_mpi.envs.masks import MASK_KEYS, flat_mask, mask_within
from rl_mpi.envs.spaces import ActionCodec
from rl_mpi.envs.values import REAL_SCALARS, as_numbers, shown
from rl_mpi.errors import NonFiniteError, UsageError, suggestion

MOST_LISTED_KEYS = 50
DEEPEST_LISTED_KEY = 3
GOAL_KEY = "goal_met"
"""The entry of `info` that says whether a goal was reached, as in Safety-Gymnasium."""
TERMINATED = "terminated"
"""Among --cost-keys, this stands for the task's own termination, unless `info` has such an entry."""


class InfoReader:
    """Reads the `info` of all copies of one task, and remembers what the probe has seen in it."""

    def __init__(
        self,
        task_warnings: TaskWarnings,
        *,
        cost_keys: Sequence[str] = (),
        cost_fn: str | None = None,
        log_info: Sequence[str] = (),
        action_masks: bool = True,
        reads_state: bool = False,
    ) -> None:
        self.task_warnings = task_warnings
        self.cost_keys, self.cost_fn, self.log_info = tuple(cost_keys), cost_fn, tuple(log_info)
        self._own_key = FUNCTION_KEY if cost_fn else "cost"
        self.meter = Meter(self.cost_keys or (self._own_key,), self.log_info)
        self.costs = CostReader(task_warnings)
        self.costs.count = len(cost_keys)
        self.wants_masks, self.wants_state = action_masks, reads_state
        self.masked_agents: set[int] = set()
        """The indices of the agents for which the probe has seen a mask."""
        self._seen_keys: dict[str, None] = {}

    @property
    def reads_masks(self) -> bool:
        """Whether a flat observation ends with a mask. The probe always has one, in case the task gives any."""
        return self.wants_masks and (bool(self.masked_agents) or self.task_warnings.probing)

    @property
    def has_own_costs(self) -> bool:
        """Whether the costs are the task's own, which its attributes `cost_limit` and `cost_bound` are about."""
        return not self.cost_fn and self.cost_keys in ((), ("cost",))

    @property
    def cost_names(self) -> tuple[str, ...]:
        if not self.cost_fn:
            return self.cost_keys
        name = self.cost_fn.replace(":", ".").rpartition(".")[2]
        return (name,) if self.costs.count == 1 else tuple(f"{name}_{i}" for i in range(self.costs.count))

    def cost(self, info: Mapping[Any, Any] | None) -> float | np.ndarray | None:
        """Returns the step's checked costs, or None if it reports none."""
        if self.cost_keys:
            return np.array([_number_at(info, key, "--cost-keys") for key in self.cost_keys])
        if info is None:
            if self.costs.count:
                raise unknown_cost()
            return None
        return self.costs.read(info[self._own_key]) if self._own_key in info else None

    def logged(self, info: Mapping[Any, Any] | None) -> list[float]:
        """Returns the entries of --log-info. During the probe, it also notes which keys there are."""
        if self.task_warnings.probing and isinstance(info, Mapping):
            self._seen_keys |= dict.fromkeys(_paths(info, DEEPEST_LISTED_KEY))
            named = (*self.cost_keys, *self.log_info)
            self._seen_keys |= dict.fromkeys(key for key in named if entry_at(info, key) is not ABSENT)
        return [0.0 if entry_at(info, key) is None else _number_at(info, key, "--log-info") for key in self.log_info]

    def mask(self, codec: ActionCodec, observation: Any, info: Any, method: Any, agent: int = 0) -> np.ndarray:
        """Returns the mask in `info`, or else in the observation, or else that of `method`. No mask allows all."""
        found = mask_within(info, observation if codec.discrete else None)
        found = method() if found is None and method else found
        if found is not None and self.task_warnings.probing:
            self.masked_agents.add(agent)
        return flat_mask(found, codec)

    def refuse_late_mask(self, info: Any) -> None:
        """The networks of a run that began without masks have no input for one."""
        if self.wants_masks and info and not info.keys().isdisjoint(MASK_KEYS) and mask_within(info) is not None:
            raise UsageError(
                "step() gave an action mask, although the first random steps gave none. Give one on every step, and "
                "from reset(). If this is not meant as a mask, train with --no-action-masks."
            )

    @contextmanager
    def without_learning(self) -> Iterator[None]:
        """What is read within this context is made up, and says nothing of the task's costs and keys."""
        count, seen_keys = self.costs.count, dict(self._seen_keys)
        yield
        self.costs.count, self._seen_keys = count, seen_keys

    @property
    def termination_cost(self) -> int | None:
        """The index of the cost that stands for the task's termination, if there is one."""
        is_meant = TERMINATED in self.cost_keys and TERMINATED not in self._seen_keys
        return self.cost_keys.index(TERMINATED) if is_meant else None

    def unseen(self, keys: Sequence[str]) -> list[str]:
        known = {*self._seen_keys, *[TERMINATED] * (TERMINATED in self.cost_keys)}
        return [part for key in keys for part in self._as_meant(key) if part not in known]

    def keys_as_meant(self) -> dict[str, tuple[str, ...]]:
        """Returns those of the options `cost_keys` and `log_info` in which a comma has turned out to separate keys."""
        given = {"cost_keys": self.cost_keys, "log_info": self.log_info}
        meant = {name: tuple(dict.fromkeys(chain(*map(self._as_meant, keys)))) for name, keys in given.items()}
        return {name: keys for name, keys in meant.items() if keys != given[name]}

    def _as_meant(self, key: str) -> list[str]:
        """A key with commas is one key if the task has that key, or has none of its parts."""
        parts = [part.strip() for part in key.split(",") if part.strip()]
        return parts if key not in self._seen_keys and {*self._seen_keys, TERMINATED} & {*parts} else [key]

    def describe_unseen(self, key: str, steps: int) -> str:
        """Returns sentences which say that `key` has not appeared in so many steps, and which keys have."""
        seen = [key for key in self._seen_keys if key != FUNCTION_KEY]
        listed = ", ".join(seen[:MOST_LISTED_KEYS]) + (", ..." if len(seen) > MOST_LISTED_KEYS else "")
        others = f"The keys that did appear are {listed}." if seen else "No key appeared at all."
        return f"{key} was not in the info of any of {steps} random steps.{suggestion(key, seen)} {others}"


def has_met_goal(info: Any) -> bool:
    entry = info.get(GOAL_KEY) if info else None
    return entry is not None and isinstance(entry, (*REAL_SCALARS, np.bool_)) and bool(entry)


def _number_at(info: Any, key: str, option: str) -> float:
    entry = entry_at(info, key)
    if entry is ABSENT:
        return 0.0
    if not isinstance(entry, REAL_SCALARS):
        array = as_numbers(entry)
        if array is None or array.size != 1:
            raise UsageError(f"{option} {key} is {shown(entry)} in the info, and must be one number, True or False.")
        entry = array.item()
    if not math.isfinite(entry):
        raise NonFiniteError(f"{option} {key} is {entry} in the info, and must be finite.")
    return float(entry)


def _paths(info: Mapping[Any, Any], depth: int) -> Iterator[str]:
    for key, entry in info.items():
        if isinstance(entry, Mapping) and depth > 1:
            yield from (f"{key}.{path}" for path in _paths(entry, depth - 1))
        else:
            yield str(key)
