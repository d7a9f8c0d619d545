"""Measuring how far the costs of several similar policies lie from their target, on the same episodes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rl_mpi.constraints.constraint import Constraint
from rl_mpi.core.state import State
from rl_mpi.experience.episodes import Episodes

STANDARD_ERRORS, STANDARD_ERRORS_OF_MANY, MANY = 2.0, 1.5, 200
"""How far a cost may lie from its measurement. The second holds from so many short episodes on, since the mean is then
nearly normal, and its standard error is well known."""
WANTED_ERROR = 0.005
"""No more episodes are played than give a cost this standard error, as a share of its limit."""
RULE_OF_THREE = 3
"""An event that n episodes do not show may still come in this many of n, at a confidence of 95%."""
STEEPEST_SLOPE = 2.0
"""The most by which one policy's cost is taken to follow another's. The slope that is fitted to episodes of nearly
equal cost is arbitrary, and must not be extrapolated to a rare costly one."""

Play = Callable[[State, range], Episodes]
"""Plays the episodes with the given numbers. The same number gives the same seed for any policy."""


@dataclass(frozen=True)
class Measured:
    """A policy with its mean return. An excess is that of its worst cost over the target, as a share of the limit."""

    policy: State
    mean_return: float
    excess: float
    lowest_excess: float
    highest_excess: float
    """The true excess probably lies between these two."""


class PairedCosts:
    """Measures a `reference` policy on between `fewest` and `most` episodes, and other policies on the first of those.

    Similar policies have similar costs in the same episode. So the reference's costs serve as a control variate, and
    the others are known almost as well as the reference is, from far fewer episodes.
    """

    def __init__(
        self, reference: State, play: Play, constraint: Constraint, recent: Episodes, *, fewest: int, most: int
    ) -> None:
        """`recent` are the last training episodes, which show a rare cost that a few new ones would miss."""
        self._reference, self._play, self._constraint, self._recent = reference, play, constraint, recent
        self._size = np.where(constraint.limit > 0, constraint.limit, 1)
        self._fewest, self._may_play_more = fewest, most > fewest
        first = play(reference, range(fewest))
        spread = np.max([self._values(episodes).std(axis=0) / self._size for episodes in (first, recent)])
        wanted = int(min((spread / WANTED_ERROR) ** 2, most))
        more = [play(reference, range(fewest, wanted)).table] if wanted > fewest else []
        self.episodes = Episodes(np.concatenate([first.table, *more]), first.spec)
        """All that the reference has played."""

    def measure(self, policy: State, share: float = 0.0) -> Measured:
        """Lets `policy` play this `share` of the reference's episodes, or the fewest if those are more."""
        count = max(round(share * len(self.episodes)), self._fewest)
        episodes = self.episodes if policy is self._reference else self._play(policy, range(count))
        return self._summary(policy, episodes, self.episodes)

    def measure_until_clear(self, policy: State, most: int) -> Measured:
        """Doubles a policy's episodes until its side of the limit is clear, or until it has played `most`."""
        episodes = self.episodes if policy is self._reference else self._play(policy, range(self._fewest))
        while True:
            measured = self._summary(policy, episodes, reference=episodes)
            if measured.highest_excess <= 0 or measured.lowest_excess > 0 or len(episodes) >= most:
                return measured
            more = self._play(policy, range(len(episodes), min(2 * len(episodes), most)))
            episodes = Episodes(np.concatenate([episodes.table, more.table]), episodes.spec)

    def _summary(self, policy: State, episodes: Episodes, reference: Episodes) -> Measured:
        values = self._values(episodes)
        mean_returns, _ = paired_mean(episodes.returns, reference.returns)
        mean, standard_error = paired_mean(values, self._values(reference))

        has_many = self._may_play_more and len(values) >= MANY
        error = (STANDARD_ERRORS_OF_MANY if has_many else STANDARD_ERRORS) * standard_error
        excess, unseen = mean - self._constraint.target, self._unseen_cost(episodes)
        shares = (float((amount / self._size).max()) for amount in (excess, excess - error, excess + error + unseen))
        return Measured(policy, float(mean_returns.mean()), *shares)

    def _unseen_cost(self, episodes: Episodes) -> np.ndarray:
        """What the mean of each cost may lack, because the sample has missed a rare large one.

        As in the verdict of an evaluation, the sample is joined by one imagined episode that is as costly as any of the
        run's latest. If it shows no cost at all, its standard error is 0, and the rule of three is used instead.
        """
        highest = self._values(episodes).max(axis=0)
        latest, recent = (self._values(own, episodes).max(axis=0) for own in (self._constraint.episodes, self._recent))
        return np.where(highest == 0, RULE_OF_THREE * recent, np.maximum(latest - highest, 0)) / len(episodes)

    def _values(self, episodes: Episodes, fitted_to: Episodes | None = None) -> np.ndarray:
        """[episode, cost]: the statistic whose mean the constraint bounds."""
        statistic = self._constraint.statistic.fitted_to((fitted_to or episodes).costs)
        return statistic.of_episodes(episodes.costs)


def paired_mean(values: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimates the mean of each column of `values`, and returns it with its standard error.

    `reference` may have more rows than `values`, and its first rows come from the same episodes. This is the regression
    estimator of double sampling (Cochran, 1977, Sampling Techniques, section 12.6).
    """
    few, many = len(values), len(reference)
    paired = reference[:few] - reference[:few].mean(axis=0)
    spread = (paired**2).sum(axis=0)
    covariation = (paired * (values - values.mean(axis=0))).sum(axis=0)
    slope = np.divide(covariation, spread, out=np.zeros_like(spread), where=spread > 0)
    slope = slope.clip(-STEEPEST_SLOPE, STEEPEST_SLOPE)
    mean = values.mean(axis=0) + slope * (reference.mean(axis=0) - reference[:few].mean(axis=0))
    unexplained = (values - slope * paired).var(axis=0, ddof=2)
    return mean, np.sqrt(unexplained * (1 / few - 1 / many) + values.var(axis=0, ddof=1) / many)
