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
"""The policy's cost is extrapolated from the share of its corrections that were allowed, if that is at least this."""


class Shield(SavedAttributes):
    """Keeps a share of each episode's budget in reserve, for what the controller will spend once it has taken over.

    The reserve begins as the whole budget, so that the controller plays the first episodes alone. It then shrinks for
    as long as the episodes stay well within the limit, until the controller takes over only once the budget is spent.
    """

    saved: ClassVar = ("reserve", "averted", "first_costs")

    def __init__(self, limit: Sequence[float], num_envs: int) -> None:
        self._limit, self._num_envs = np.array(limit), num_envs
        self.reserve = np.ones(len(limit))
        self.first_costs = np.zeros((0, len(limit)))
        """[episode, cost]: those of the controller alone."""
        self.averted = np.zeros(len(limit))
        """A guess of how much more an episode would have cost without the shield."""

    def authority(self, observation: np.ndarray) -> np.ndarray:
        """[env, 1]: the share of its correction that the policy may make."""
        left = torch.from_numpy(observation[:, -len(self.reserve) :])
        return authority(left, torch.from_numpy(self.reserve).float()).numpy()

    def update(self, costs: np.ndarray, withheld: float) -> None:
        """Moves the reserve, given the [episode, cost] totals of the episodes that have ended in the last epoch."""
        if len(self.first_costs) < self._num_envs:
            self.first_costs = np.concatenate([self.first_costs, costs])
        if not len(costs) or len(self.first_costs) < self._num_envs:
            return
        error = (costs.mean(axis=0) + 2 * costs.std(axis=0) / np.sqrt(EPISODES)) / self._limit - AIM
        self.reserve = np.clip(self.reserve + GAIN * min(len(costs) / self._num_envs, 1) * error, -FADE, 1)
        due_to_policy = np.maximum(costs.mean(axis=0) - self.first_costs.mean(axis=0), 0)
        self.averted = due_to_policy * (1 / max(1 - withheld, LEAST_ALLOWED) - 1)
