"""Reading the costs that an environment reports."""

from typing import Any

import numpy as np

from rl_mpi.envs.adapters.task_warnings import TaskWarnings
from rl_mpi.envs.values import REAL_SCALARS, as_numbers, shown
from rl_mpi.errors import UsageError

PROBE_STEPS = 100
"""How many random steps a task gets to show whether it reports a cost, and where it draws its randomness."""
UNREPORTED: Any = object()
"""Stands for the cost of a step whose info has no key "cost". That differs from a cost of None."""


def as_limit(declared: Any) -> tuple[float, ...] | None:
    """Checks the `cost_limit` that a task declares, and returns it as one number for each cost, or None."""
    if declared is None:
        return None
    limit = as_numbers(declared)
    if limit is None or limit.dtype == bool or not (np.isfinite(limit) & (limit >= 0)).all():
        raise UsageError(f"The task's cost_limit is {declared!r}; it must be None, or finite numbers of at least 0.")
    return tuple(limit.astype(float).ravel().tolist())


def as_bound(declared: Any) -> tuple[float, ...] | None:
    """Returns the `cost_bound` that a task declares, or None unless it is finite numbers of at least 0.

    Only --certify needs a bound, so a task whose attribute of that name means something else still trains.
    """
    try:
        return as_limit(declared)
    except UsageError:
        return None


class CostReader:
    """Reads the cost of each step.

    It learns from the probe how many costs a step has, and requires the same number in every later step.
    """

    def __init__(self, task_warnings: TaskWarnings) -> None:
        self._task_warnings = task_warnings
        self._probe_saw_none = False
        self.count = 0
        """How many costs a step has. It is 0 until a step of the probe reports a cost."""

    def read(self, cost: Any) -> float | np.ndarray | None:
        """Returns a step's cost as a number or a vector, or None if the step reports no cost."""
        if self.count == 1 and isinstance(cost, REAL_SCALARS):
            return float(cost)
        if cost is UNREPORTED:
            return None
        if cost is None:
            self._probe_saw_none |= self._task_warnings.probing
            if self.count:
                self._accept_none()
            return None
        vector = as_numbers(cost)
        if vector is None or (vector.ndim > 1 and vector.size not in vector.shape):
            raise UsageError(f"step() gave {shown(cost)} as the cost; it must be a number or a vector.")
        if not (self.count or self._task_warnings.probing):
            # The probe saw no cost, so the run has no cost limit. Ignoring this cost cannot make a verdict wrong.
            self._task_warnings.warn(
                "late cost",
                f"step() gave the cost {shown(cost)}, which is ignored, because the first {PROBE_STEPS} random steps "
                'reported none. Report info["cost"] on every step, also when it is 0.',
            )
            return None
        if vector.size != self.count:
            self._learn_count(vector.size, cost)
        return vector.ravel()

    def _learn_count(self, size: int, cost: Any) -> None:
        if self.count:
            raise UsageError(
                f"step() gave {shown(cost)} as the cost, which has the size {size}, but earlier costs had the size "
                f"{self.count}. Report the same number of costs on every step."
            )
        self.count = size
        if self._probe_saw_none:
            self._accept_none()

    def _accept_none(self) -> None:
        breach = "step() gave None as the cost or the info, although other steps report a cost."
        self._task_warnings.warn_or_refuse("no cost", breach, "It counts as 0.", "Report a number on every step.")
