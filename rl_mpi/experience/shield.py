"""The shield of --shield, which hands an episode over to the controller when its budget is in danger."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch

from rl_mpi.core.state import SavedAttributes
from rl_mpi.networks.correcting import FADE, authority

AIM = 0.9
"""The episodes that are handed over are to cost this share of the limit, on average."""
GAIN = 0.2
"""The reserve moves by this times its error, in an epoch in which every environment ends an episode."""


class Shield(SavedAttributes):
    """Keeps a share of each episode's budget in reserve, for what the controller will spend once it has taken over.

    The reserve begins as the whole budget, so that the controller plays the first episodes alone. It then shrinks for
    as long as the episodes that are handed over stay well within the limit.
    """

    saved: ClassVar = ("reserve",)

    def __init__(self, limit: Sequence[float], num_envs: int) -> None:
        self._limit, self._num_envs = np.array(limit), num_envs
        self.reserve = np.ones(len(limit))

    def authority(self, observation: np.ndarray) -> np.ndarray:
        """[env, 1]: the share of its correction that the policy may make."""
        left = torch.from_numpy(observation[:, -len(self.reserve) :])
        return authority(left, torch.from_numpy(self.reserve).float()).numpy()

    def update(self, costs: np.ndarray) -> None:
        """Moves the reserve, given the [episode, cost] totals of the episodes that have ended in the last epoch."""
        spent = costs / self._limit
        has_reached = spent >= 1 - self.reserve - FADE
        count = has_reached.sum(axis=0)
        error = ((spent - AIM) * has_reached).sum(axis=0) / np.maximum(count, 1)
        self.reserve = np.clip(self.reserve + GAIN * np.minimum(count / self._num_envs, 1) * error, -FADE, 1)
