"""The cost limit as a budget for each single episode."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

ROUNDING = 1 + 1e-6
"""Costs that add up to the limit exactly may round to this multiple of it, if they come in single precision."""


def exceeds(spent: ArrayLike, limit: ArrayLike) -> np.ndarray:
    return np.asarray(spent) > np.multiply(limit, ROUNDING)


@dataclass(frozen=True)
class Budget:
    """`spent` is an episode's costs so far, along the last axis."""

    limit: tuple[float, ...]
    observed: bool
    """What is left of it follows the observation: Saute (Sootla et al., 2022)."""
    terminal: bool
    """Overspending terminates the episode (Sun et al., 2021)."""
    overspent_reward: float
    """What learning sees in place of the reward once it is overspent. Returns are reported without it."""

    def overspent(self, spent: np.ndarray) -> np.ndarray:
        return np.asarray(exceeds(spent, self.limit).any(axis=-1))

    def extend(self, observation: np.ndarray, spent: np.ndarray) -> np.ndarray:
        """Appends the share that is left, or -1 for a cost that is overspent, so that no case is near another."""
        if not self.observed:
            return observation
        left = np.where(exceeds(spent, self.limit), -1, 1 - spent / np.where(self.limit, self.limit, 1))
        return np.concatenate([observation, left], axis=-1, dtype=np.float32)
