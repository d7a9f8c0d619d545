"""Lining up the steps of environments that do not all step at the same times."""

from collections.abc import Sequence

import numpy as np

from rl_mpi.experience.rollout import Transition

_ENDED = Transition._fields.index("ended")


class Backlog:
    """A queue of at most `capacity` steps for each of `envs` environments.

    A step is the arrays of a `Transition`, which further arrays may follow. An environment that is too far ahead loses
    steps, and its last step before that gap counts as truncated.
    """

    def __init__(self, capacity: int, envs: int) -> None:
        self._capacity = capacity
        self.lengths = np.zeros(envs, dtype=np.int64)
        self._oldest = 0
        self._columns: list[np.ndarray] = []

    def add(self, step: Sequence[np.ndarray], stepped: np.ndarray) -> None:
        """Adds the rows of `step` that `stepped` marks."""
        if not self._columns:
            self._columns = [np.empty((self._capacity, *part.shape), part.dtype) for part in step]
        is_full = self.lengths == self._capacity
        if np.count_nonzero(is_full):
            self.truncate(stepped & is_full)
        is_kept = stepped & ~is_full
        rows = is_kept.nonzero()[0]
        places = (self._oldest + self.lengths[rows]) % self._capacity
        for column, part in zip(self._columns, step, strict=True):
            column[places, rows] = part[rows]
        self.lengths += is_kept

    def truncate(self, marked: np.ndarray) -> None:
        """Ends the episode at the newest step of each marked environment that has a step here."""
        rows = np.flatnonzero(marked & (self.lengths > 0))
        self._columns[_ENDED][(self._oldest + self.lengths[rows] - 1) % self._capacity, rows] = True

    def take(self, steps: int) -> list[np.ndarray]:
        """Removes the oldest `steps` steps of every environment, and returns them as [time, env, ...]."""
        places = (self._oldest + np.arange(steps)) % self._capacity
        self._oldest = (self._oldest + steps) % self._capacity
        self.lengths -= steps
        return [column[places] for column in self._columns]
