"""The cost that the exploring policy must aim for, so that the policy which the user gets ends within the limit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_mpi.constraints.recent import RecentMoments
from rl_mpi.core.state import State

HORIZON = 0.025
"""The share of the run over which costs are compared."""
MEASURING_SHARE = 0.2
"""The share of the run whose episodes decide, in effect, where the cost ends."""
TRACKING_ERROR = 0.005
"""The share of its target by which a price misses even a cost that it measures exactly."""
LARGEST_MARGIN = 0.25
"""The most that uncertainty takes from the target, as a share of it."""
LARGEST_CREDIT = 0.15
"""The most that the target rises because exploration adds cost, as a share of it."""
GAP_STARTS, GAP_IS_FULL = 0.5, 0.7
"""The shares of the run between which the gap comes to count. Before them, training itself keeps the limit."""


class MovingTarget:
    """target = aim - margin - gap.

    The margin allows for the error of the measured cost. The gap is what an episode costs more without noise.
    """

    def __init__(self, num_costs: int, standard_errors: float) -> None:
        self._standard_errors = standard_errors
        self._exploring = RecentMoments(num_costs, HORIZON)
        self._noise_free = RecentMoments(num_costs, HORIZON)

    def add(self, exploring: np.ndarray, noise_free: np.ndarray, elapsed: float) -> None:
        """Adds the [episode, cost] costs of both kinds of episodes, from the latest share `elapsed` of the run."""
        self._exploring.add(exploring, elapsed)
        self._noise_free.add(noise_free, elapsed)

    def value(self, aim: np.ndarray, progress: float, episodes_in_run: float) -> np.ndarray:
        """The target after the share `progress` of a run that has room for about so many episodes."""
        standard_error = np.sqrt(self._exploring.variance / (MEASURING_SHARE * episodes_in_run))
        margin = np.minimum(self._standard_errors * (standard_error + TRACKING_ERROR * aim), LARGEST_MARGIN * aim)
        weight = np.interp(progress, [GAP_STARTS, GAP_IS_FULL], [0, 1])
        return np.maximum(aim - margin - weight * np.maximum(self._gap(), -LARGEST_CREDIT * aim), 0)

    def excess_is_due_to_noise(self, aim: np.ndarray, progress: float) -> np.ndarray:
        """For each cost, whether the policy keeps the limit once it acts without exploration noise.

        Early on, the mean of a few episodes is evidence enough. Late in the run, a mistake would shift the final cost,
        so the noise must add clearly more than the credit allows for.
        """
        is_within = (self._noise_free.count >= 1) & (self._noise_free.mean < aim)
        return is_within & ((progress < GAP_IS_FULL) | (self._gap() < -LARGEST_CREDIT * aim))

    def _gap(self) -> np.ndarray:
        """How much more an episode costs without noise. It is 0 unless it exceeds two of its standard errors."""
        exploring, noise_free = self._exploring, self._noise_free
        if min(exploring.count, noise_free.count) < 1:
            return np.zeros_like(exploring.mean)
        gap = noise_free.mean - exploring.mean
        # A few episodes may show no spread at all, so the larger of the two variances stands for both.
        variance = np.maximum(exploring.variance, noise_free.variance) * (1 / noise_free.count + 1 / exploring.count)
        return np.sign(gap) * np.sqrt(np.maximum(gap**2 - 4 * variance, 0))

    def state_dict(self) -> State:
        return {"exploring": self._exploring.state_dict(), "noise_free": self._noise_free.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        self._exploring.load_state_dict(state["exploring"])
        self._noise_free.load_state_dict(state["noise_free"])
