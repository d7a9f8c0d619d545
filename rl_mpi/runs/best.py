"""The choice of a run's best policy."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from rl_mpi.experience.episodes import Episodes
from rl_mpi.state import SavedAttributes, State


class BestPolicy(SavedAttributes):
    """The highest return within the limit, or else the least cost above it."""

    saved = ("score", "snapshot")

    def __init__(self, limit: Sequence[float] | None) -> None:
        self._limit = limit
        self.score: tuple[float, float] | None = None
        self.snapshot: State | None = None

    def offer(self, snapshot: State, episodes: Episodes) -> None:
        if not episodes:
            return
        excess = np.maximum(episodes.costs.mean(axis=0) - self._limit, 0).sum() if self._limit else 0
        score = (-float(excess), float(episodes.returns.mean()))
        if self.score is None or score >= self.score:
            self.score, self.snapshot = score, deepcopy(snapshot)
