"""The cost that the exploring policy must aim for, so that the policy which the user gets ends within the limit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_mpi.constraints.recent import RecentMoments
from rl_mpi.core.state import State

HORIZON = 0.05
"""The share of the run over which costs are compared."""
MEASURING_SHARE = 0.1
"""The share of the run whose episodes decide, in effect, where the cost ends."""
LARGEST_MARGIN = 0.25
"""The most that uncertainty takes from the target, as a share of it."""
LARGEST_CREDIT = 0.15
"""The most that the target rises because exploration adds cost, as a share of it."""
CREDIT_STARTS, CREDIT_IS_FULL = 0.5, 0.7
"""The shares of the run between which that rise sets in. Before them, training itself keeps the limit."""


class MovingTarget:
    """target = aim - z x (standard error of the measured cost) - (cost without noise - cost with noise)."""

    def __init__(self, aim: np.ndarray, standard_errors: float) -> None:
        self._aim, self._standard_errors = aim, standard_errors
        self._exploring = RecentMoments(len(aim), HORIZON)
        self._noise_free = RecentMoments(len(aim), HORIZON)

    def add(self, exploring: np.ndarray, noise_free: np.ndarray, elapsed: float) -> None:
        """Adds the [episode, cost] costs of both kinds of episodes, from the latest share `elapsed` of the run."""
        self._exploring.add(exploring, elapsed)
        self._noise_free.add(noise_free, elapsed)

    def value(self, progress: float, episodes_in_run: float) -> np.ndarray:
        """The target after the share `progress` of a run that has room for about so many episodes."""
        standard_error = np.sqrt(self._exploring.variance / (MEASURING_SHARE * episodes_in_run))
        margin = np.minimum(self._standard_errors * standard_error, LARGEST_MARGIN * self._aim)
        credit = np.interp(progress, [CREDIT_STARTS, CREDIT_IS_FULL], [0, LARGEST_CREDIT]) * self._aim
        return np.maximum(self._aim - margin - np.maximum(self._gap(), -credit), 0)

    @property
    def excess_is_due_to_noise(self) -> np.ndarray:
        """For each cost, whether the noise adds clearly more than the credit allows for, and all of any excess."""
        gap = self._gap()
        return (gap < -LARGEST_CREDIT * self._aim) & (self._exploring.mean + gap < self._aim)

    def _gap(self) -> np.ndarray:
        """How much more an episode costs without noise. It is 0 unless it exceeds two of its standard errors."""
        exploring, noise_free = self._exploring, self._noise_free
        if min(exploring.count, noise_free.count) < 1:
            return np.zeros_like(self._aim)
        gap = noise_free.mean - exploring.mean
        # A few episodes may show no spread at all, so the larger of the two variances stands for both.
        variance = np.maximum(exploring.variance, noise_free.variance) * (1 / noise_free.count + 1 / exploring.count)
        return np.sign(gap) * np.sqrt(np.maximum(gap**2 - 4 * variance, 0))

    def state_dict(self) -> State:
        return {"exploring": self._exploring.state_dict(), "noise_free": self._noise_free.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        self._exploring.load_state_dict(state["exploring"])
        self._noise_free.load_state_dict(state["noise_free"])
