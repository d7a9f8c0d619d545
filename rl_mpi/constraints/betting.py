"""A test that a mean is below a limit, which assumes only a bound on the values, and holds however often one looks.

It follows Waudby-Smith and Ramdas, 2024 (https://arxiv.org/abs/2010.09686). A gambler starts with a wealth of 1, and in
each episode stakes the share f of it on the value X being below the limit m. With the bound B, the wealth becomes

    wealth x (1 + f (m - X) / (B - m))

If the true mean is m or more, that bet is never favourable. By Ville's inequality, the wealth then reaches 1 / a, at
any time at all, with a probability of at most a. So a wealth of 20 shows with 95% confidence that the mean is below m.

The best stake depends on the unknown distribution, so the first wealth is divided among several fixed stakes.
"""

import math

import numpy as np
import scipy

STAKES = np.array([0.999, *0.6 ** np.arange(1, 13)])
WEIGHTS = np.array([0.4, *[0.05] * 12])
"""Each stake's share of the first wealth. The highest stake is the best one whenever costs stay far below the bound."""


def log_wealth(values: np.ndarray, limit: float, bound: float) -> float:
    """The logarithm of the wealth after a bet on each of `values`, which are at most `bound`."""
    if limit >= bound:
        return math.inf
    distinct, counts = np.unique(values, return_counts=True)
    gains = (limit - distinct) / (bound - limit)
    return float(scipy.special.logsumexp(np.log1p(np.outer(STAKES, gains)) @ counts, b=WEIGHTS))


def is_shown_below(values: np.ndarray, limit: float, bound: float, confidence: float) -> bool:
    """Whether independent `values` show that their true mean is at most `limit`."""
    return log_wealth(values, limit, bound) >= -math.log(1 - confidence)


def upper_bound(values: np.ndarray, bound: float, confidence: float) -> float:
    """The lowest limit for which `is_shown_below` holds. The wealth rises with the limit, so bisection finds it."""
    low, high = float(values.mean()), bound
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if is_shown_below(values, middle, bound, confidence) else (middle, high)
    return high


def fewest_episodes(limit: float, bound: float, confidence: float) -> float:
    """About how many episodes the test takes at best, which is when every value is 0."""
    if limit >= bound:
        return 0
    return -math.log((1 - confidence) * WEIGHTS[0]) / math.log1p(limit / (bound - limit)) if limit else math.inf


def gap_needed(std: np.ndarray, limit: np.ndarray, bound: np.ndarray, confidence: float, episodes: float) -> np.ndarray:
    """About how far below its limit a mean must lie for the test to pass within so many episodes.

    The first term pays for an episode at the bound that has not been seen, and the second for the values' spread.
    """
    for_bound = -math.log((1 - confidence) * WEIGHTS[0]) * np.maximum(bound - limit, 0) / episodes
    for_spread = std * math.sqrt(-2 * math.log((1 - confidence) * WEIGHTS[-1]) / episodes)
    return for_bound + for_spread
