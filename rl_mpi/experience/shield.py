"""The shield of --shield, which hands an episode over to the controller when its budget is in danger."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch

from rl_mpi.core.state import SavedAttributes
from rl_mpi.networks.correcting import FADE, authority

AIM, EPISODES = 0.9, 200
"""The mean cost of so many episodes is to stay within this share of the limit, by two standard errors."""
GAIN = 0.2
"""The reserve moves by this times its error, in an epoch in which every environment ends an episode."""
LEAST_ALLOWED = 0.5
"""If the policy acts less than this, the cost says more about the controller than about the policy."""


class Shield(SavedAttributes):
    """Keeps a share of each episode's budget in reserve, for what the controller will spend once it has taken over.

    The reserve begins as the whole budget, so that the controller plays the first episodes alone. It then shrinks for
    as long as the episodes stay well within the limit, until the controller takes over only once the budget is spent.
    """

    saved: ClassVar = ("reserve", "share_allowed")

    def __init__(self, limit: Sequence[float], num_envs: int) -> None:
        self._limit, self._num_envs = np.array(limit), num_envs
        self.reserve = np.ones(len(limit))
        self.share_allowed = 1.0
        """The share of its corrections that the policy could make in the last epoch, or `LEAST_ALLOWED`."""

    def authority(self, observation: np.ndarray) -> np.ndarray:
        """[env, 1]: the share of its correction that the policy may make."""
        left = torch.from_numpy(observation[:, -len(self.reserve) :])
        return authority(left, torch.from_numpy(self.reserve).float()).numpy()

    def update(self, costs: np.ndarray, withheld: float) -> None:
        """Moves the reserve, given the [episode, cost] totals of the episodes that have ended in the last epoch."""
        if len(spent := costs / self._limit):
            error = spent.mean(axis=0) + 2 * spent.std(axis=0) / np.sqrt(EPISODES) - AIM
            self.reserve = np.clip(self.reserve + GAIN * min(len(spent) / self._num_envs, 1) * error, -FADE, 1)
        self.share_allowed = max(1 - withheld, LEAST_ALLOWED)
