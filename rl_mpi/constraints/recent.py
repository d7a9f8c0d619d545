"""The mean and the variance of a figure over a run's recent episodes."""

from typing import ClassVar

import numpy as np

from rl_mpi.core.state import SavedAttributes


class RecentMoments(SavedAttributes):
    """Moments in which an episode's weight falls by the factor e whenever the share `horizon` of the run has passed."""

    saved: ClassVar = {"count": "count", "mean": "mean", "variance": "variance"}

    def __init__(self, size: int, horizon: float) -> None:
        self.horizon = horizon
        self.count = 0.0
        """The sum of the episodes' weights."""
        self.mean = np.zeros(size)
        self.variance = np.zeros(size)

    def add(self, values: np.ndarray, elapsed: float) -> None:
        """Adds [episode, size] values, which arrived while the share `elapsed` of the run passed."""
        old_count = self.count * float(np.exp(-elapsed / self.horizon))
        self.count = old_count + len(values)
        if not len(values):
            return
        new = len(values) / self.count
        change = values.mean(axis=0) - self.mean
        self.variance = (1 - new) * self.variance + new * values.var(axis=0) + new * (1 - new) * change**2
        self.mean = self.mean + new * change
