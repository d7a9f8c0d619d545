"""An estimate of a policy's return and cost at every position. It guides the ladder's test, and proves nothing."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rl_mpi.experience.episodes import Episodes

LADDER = np.linspace(-1.25, 1.25, 501).round(3)
"""The candidates' positions. They reach a little beyond those of training, where a network usually keeps its trend."""
PILOT_RUNGS = np.arange(0, len(LADDER), 50)
SMOOTHNESS = 2.0
"""The distance between positions over which the curve may change entirely."""


class Curve(NamedTuple):
    """Each entry has a number for each rung of `LADDER`."""

    returns: np.ndarray
    cost: np.ndarray
    cost_error: np.ndarray
    """The standard error of `cost`."""
    cost_std: np.ndarray
    """The standard deviation of an episode's cost."""
    length: np.ndarray

    @classmethod
    def through(cls, played: Sequence[tuple[int, Episodes]]) -> Self:
        """`played` has rungs with their episodes, and includes all the pilot's."""
        rungs, counts = np.array([(rung, len(episodes)) for rung, episodes in played]).T
        figures = [np.column_stack([own.returns, own.costs, own.lengths]) for _, own in played]
        means, variances = (np.array([moment(own, axis=0) for own in figures]) for moment in (np.mean, np.var))

        # A few episodes may show no spread at all, so each variance is pooled with those of its neighbours.
        nearness = counts * np.exp(-np.abs(LADDER[:, None] - LADDER[rungs]) / (LADDER[PILOT_RUNGS[1]] - LADDER[0]) * 2)
        nearness /= nearness.sum(axis=1, keepdims=True)
        variance = nearness @ variances
        returns, _ = _smoothed(rungs, means[:, 0], variance[rungs, 0] / counts)
        cost, error = _smoothed(rungs, means[:, 1], variance[rungs, 1] / counts)
        return cls(
            returns, np.maximum(cost, min(means[:, 1].min(), 0)), error, variance[:, 1] ** 0.5, nearness @ means[:, 2]
        )


def _smoothed(rungs: np.ndarray, means: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian process (Matérn 3/2) through `means` whose variances are `noise`, and its error from that noise."""
    distance = 3**0.5 * np.abs(LADDER[:, None] - LADDER[rungs]) / SMOOTHNESS
    prior = means.var() or 1.0
    covariance = prior * (1 + distance) * np.exp(-distance)
    weights = np.linalg.solve(covariance[rungs] + np.diag(noise + 1e-9 * prior), covariance.T).T
    return means.mean() + weights @ (means - means.mean()), np.sqrt(weights**2 @ noise)
