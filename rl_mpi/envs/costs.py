"""Reading the costs that an environment reports."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from rl_mpi.envs.watchdog import pulse
from rl_mpi.errors import UsageError

log = logging.getLogger(__name__)

PROBE_STEPS = 100
"""How many random steps a task gets to show whether it reports a cost, and where it draws its randomness."""


def count_costs(name: str, reports: Iterator[Any]) -> int:
    """From what a task's steps report as their cost, where None is no report."""
    cost = None
    for _ in range(PROBE_STEPS):
        with pulse:
            report = next(reports)
        cost = report if cost is None else cost
    if cost is not None and (np.asarray(cost).dtype.kind not in "biuf" or np.ndim(cost) > 1):
        raise UsageError(f"{name} reports the cost {cost!r}; it must be a number or a vector.")
    return 0 if cost is None else np.size(cost)


def as_limit(declared: Any) -> tuple[float, ...] | None:
    if declared is None:
        return None
    limit = np.ravel(declared)
    if limit.dtype.kind not in "iuf" or not (np.isfinite(limit) & (limit >= 0)).all():
        raise UsageError(f"The task's cost_limit is {declared!r}; it must be None, or finite numbers of at least 0.")
    return tuple(limit.astype(float).tolist())


class CostCheck:
    """Holds later reports to the count that the probe found."""

    def __init__(self, num_costs: int) -> None:
        self._num_costs, self._warned = num_costs, False

    def accepts(self, cost: Any) -> bool:
        if cost is None:
            return False
        if self._num_costs == 0:
            if not self._warned:
                log.warning("A cost is ignored, because the first %d steps reported none.", PROBE_STEPS)
            self._warned = True
            return False
        if np.size(cost) != self._num_costs:
            raise UsageError(f"The task reported {self._num_costs} costs a step at first, and now {cost}.")
        return True
