"""A test that a mean is below a limit, which assumes only a bound on the values, and holds however often one looks.

It follows Waudby-Smith and Ramdas, 2024 (https://arxiv.org/abs/2010.09686). A gambler starts with a wealth of 1, and in
each episode stakes the share f of it on the value X being below the limit m. With the bound B, the wealth becomes

    wealth x (1 + f (m - X) / (B - m))

If the true mean is m or more, that bet is never favourable. By Ville's inequality, the wealth then reaches 1 / a, at
any time at all, with a probability of at most a. So a wealth of 20 shows with 95% confidence that the mean is below m.

The best stake depends on the unknown distribution, so the first wealth is divided among several fixed stakes.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

STAKES = np.array([0.999, *0.6 ** np.arange(1, 13)])
WEIGHTS = np.array([0.4, *[0.05] * 12])
"""Each stake's share of the first wealth. The highest stake is the best one whenever costs stay far below the bound."""


@dataclass(frozen=True)
class Bet:
    """The bet that independent values, which are at most `bound`, have a true mean of at most `limit`."""

    limit: float
    bound: float
    risk: float
    """The chance of winning if the true mean is above the limit."""
    favourite: int | None = None
    """The index of a stake that gets half of the first wealth, while the other half is divided as usual."""

    def is_won(self, values: np.ndarray) -> bool:
        return self.log_wealth(values) >= -math.log(self.risk)

    def log_wealth(self, values: np.ndarray) -> float:
        if self.limit >= self.bound:
            return math.inf
        return float(np.logaddexp.reduce(np.log(self._weights) + self._log_growth(values)))

    def episodes_to_win(self, mean: Any, std: Any, after: np.ndarray | None = None) -> np.ndarray:
        """About how many more values it takes `after` the given ones, for each of these means and standard deviations.

        A bet that has not begun is taken to favour the best stake.
        """
        if self.limit >= self.bound:
            return np.zeros(np.shape(mean))
        wealth = np.log((WEIGHTS + 1) / 2) if after is None else np.log(self._weights) + self._log_growth(after)
        values = np.minimum([mean - std, mean + std], self.bound)
        gains = (self.limit - values + (values.mean(axis=0) - mean)) / (self.bound - self.limit)
        rates = np.log1p(np.maximum(gains, -1)[..., None] * STAKES).mean(axis=0)
        lacking = np.maximum(-math.log(self.risk) - wealth, 0)
        return np.divide(lacking, rates, out=np.full_like(rates, np.inf), where=rates > 0).min(axis=-1)

    def upper_bound(self, values: np.ndarray) -> float:
        """The lowest limit for which the bet is won. The wealth rises with the limit, so bisection finds it."""
        low, high = float(values.mean()), float(self.bound)
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (low, middle) if replace(self, limit=middle).is_won(values) else (middle, high)
        return high

    def further_episodes(self, values: np.ndarray, expected: np.ndarray) -> float:
        """After `values`, about how many more like `expected` it takes for the best stake to win on its own."""
        if self.limit >= self.bound:
            return 0
        lacking = np.maximum(-np.log(self.risk * self._weights) - self._log_growth(values), 0)
        rates = self._log_growth(np.minimum(expected, self.bound)) / len(expected)
        return float(np.min(lacking[rates > 0] / rates[rates > 0], initial=np.inf))

    def gaps_needed(self, std: float, episodes: float) -> np.ndarray:
        """[stake]: about how far below the limit the mean must lie, for that stake to win within so many episodes.

        With a gap g, the stake f adds about f g / r - (f std / r)² / 2 to the log of its wealth in each episode, where
        r is the room between the limit and the bound.
        """
        if self.limit >= self.bound:
            return np.zeros(len(STAKES))
        stakes = STAKES / (self.bound - self.limit)
        return -np.log(self.risk * self._weights) / (episodes * stakes) + stakes * std**2 / 2

    @property
    def _weights(self) -> np.ndarray:
        return WEIGHTS if self.favourite is None else (WEIGHTS + (np.arange(len(STAKES)) == self.favourite)) / 2

    def _log_growth(self, values: np.ndarray) -> np.ndarray:
        """[stake]: the logarithm of the factor by which each stake's wealth has grown."""
        distinct, counts = np.unique(values, return_counts=True)
        return np.log1p(np.outer(STAKES, (self.limit - distinct) / (self.bound - self.limit))) @ counts
