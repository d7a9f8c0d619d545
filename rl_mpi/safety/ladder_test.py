"""The test that ends a run with --cost-limit-range, which finds a policy for each limit of a grid.

The limits take turns from the highest down. For each, a rung of the ladder of positions is tested on fresh episodes,
and the next limit's turn comes only once one has passed. A rung that does badly may be given up for another. Each
bet bears the losses of all the others, and gets none of their gains.

So all the bets are one gambler's, who gains nothing from true claims. By Ville's inequality, the chance that any false
claim passes is at most that of a single test, however the rungs were chosen and however many limits there are.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rl_mpi.constraints.claim import Claim
from rl_mpi.constraints.statistics import CostStatistic
from rl_mpi.core.seeding import Purpose
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.episodes import Episodes
from rl_mpi.policies.episode_runner import POLICY_BATCH_SIZE, PlayedEpisodes
from rl_mpi.safety.ladder_curve import LADDER, PILOT_RUNGS, Curve
from rl_mpi.safety.ordered_test import PILOT_SHARE, SMALLEST_PILOT, SURE
from rl_mpi.safety.sequential import SequentialTest
from rl_mpi.safety.verdict import FEWEST_EPISODES

GRIDS = (
    (1, 2.5, 5),
    (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8),
    (1, 1.1, 1.2, 1.35, 1.5, 1.6, 1.8, 2, 2.2, 2.5, 2.75, 3, 3.25, 3.5, 4, 4.5, 5, 5.5, 6, 6.5, 7, 7.5, 8, 9),
)
"""Round limits, which each power of ten repeats."""
WIDEST_MARGIN = 0.5
"""The budget is saved for lower limits only if all could then be shown for policies that cost this share less."""
PLANNED_SHARE = 0.85
"""The rest of the budget is left for tests that take longer than expected."""
SMALLEST_RISK = 1e-12
"""A confidence that is nearer to 1 might be rounded to it."""

Play = Callable[[int, int, Purpose, range], PlayedEpisodes]
"""Plays, on this rung and with this seed, the episodes with these numbers."""


def grid_of(low: float, high: float, round_numbers: Sequence[float]) -> list[float]:
    """The ends of a range and the round limits between them, from the highest down."""
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    limits = (float(f"{number}e{power}") for power in powers for number in round_numbers)
    return sorted({low, high, *(limit for limit in limits if low < limit < high)}, reverse=True)


@dataclass
class Attempt:
    """The test of one rung against one limit."""

    rung: int
    test: SequentialTest

    @property
    def limit(self) -> float:
        return float(self.test.claim.statistic.limit[0])


@dataclass
class LadderTest:
    claim: Claim
    """What a single test would have to show. Each attempt has its own limit, and may need a higher confidence."""
    low: float
    high: float
    spec: TaskSpec
    seed: int
    steps: float
    """The budget."""
    longest: int
    """The most steps that an episode takes."""
    usual_length: float
    most: float
    """The most episodes in one attempt."""
    pilots: list[Episodes] = field(default_factory=list)
    limits: list[float] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)

    def rounds(self, play: Play) -> Iterator[Attempt | None]:
        """Plays what remains of the test. After each round it yields the attempt, or None for the pilot."""
        episodes = self.steps / self.usual_length / len(PILOT_RUNGS)
        size = max(int(PILOT_SHARE * episodes), SMALLEST_PILOT)
        if size > episodes / 2:
            return
        for rung in PILOT_RUNGS[len(self.pilots) :].tolist():
            played = play(rung, self.seed, Purpose.SELECTION_EPISODE, range(rung * size, (rung + 1) * size))
            self.allow_for(played.episodes.costs)
            self.pilots.append(played.episodes.with_costs(SequentialTest(self.claim, self.seed, played).costs))
            yield None
        self.limits = self.limits or self._finest_grid()
        while open_limits := self.limits[len(self.passed) :]:
            attempt, needed = self._next_attempt(open_limits)
            if attempt is None:
                return
            test = attempt.test
            test.claim = replace(test.claim, confidence=self._confidence_for(attempt))
            smallest = max(FEWEST_EPISODES - len(test), needed / 3, 1)
            smallest = POLICY_BATCH_SIZE * math.ceil(smallest / POLICY_BATCH_SIZE)
            own_play = partial(play, attempt.rung, test.seed, Purpose.CERTIFICATE_EPISODE)
            test.play_round(own_play, min(self._steps_left / self.longest, self.most - len(test)), smallest)
            self.allow_for(test.played.episodes.costs)
            yield attempt

    @property
    def passed(self) -> list[Attempt]:
        """The attempt that has passed for each limit, from the highest down to the first that has none."""
        passed = []
        for attempt in {attempt.limit: attempt for attempt in self.attempts}.values():
            if attempt.test.verdict.name != "safe":
                break
            passed.append(attempt)
        return passed

    @property
    def is_spoiled(self) -> bool:
        """Whether the test has ended because an episode was cut short or failed."""
        return any(attempt.test.is_spoiled for attempt in self.attempts)

    def frontier(self) -> dict[float, Attempt]:
        """For each limit that was shown, from the lowest up, the best-earning policy that was shown to keep it."""
        passed = self.passed[::-1]
        returns = self.curve.returns if passed else ()
        return {own.limit: max(passed[: i + 1], key=lambda one: returns[one.rung]) for i, own in enumerate(passed)}

    def likeliest_for_lowest_limit(self) -> Attempt:
        """An attempt that cannot pass, of the best rung that seems to keep it by a wide margin, or of the safest."""
        rung = int(np.abs(LADDER + 1).argmin())
        if self.pilots:
            curve = self.curve
            excess = np.maximum(curve.cost + SURE * curve.cost_error - (1 - WIDEST_MARGIN) * self.low, 0)
            rung = int(np.lexsort((-curve.returns, excess))[0])
        claim = self.claim_for(self.low, self.claim.confidence)
        return Attempt(rung, SequentialTest(claim, self._next_seed, PlayedEpisodes.none(self.spec), may_pass=False))

    @property
    def played(self) -> list[tuple[int, Episodes]]:
        """All episodes so far, by rung. One in which the simulator failed counts as costing the most that one can."""
        tested = [(one.rung, one.test.played.episodes.with_costs(one.test.costs)) for one in self.attempts]
        return [*zip(PILOT_RUNGS.tolist(), self.pilots, strict=False), *(pair for pair in tested if pair[1])]

    @property
    def curve(self) -> Curve:
        return Curve.through(self.played)

    @property
    def steps_played(self) -> int:
        episodes = *self.pilots, *(attempt.test.played.episodes for attempt in self.attempts)
        return sum(int(own.lengths.sum()) for own in episodes)

    @property
    def _steps_left(self) -> float:
        return self.steps - self.steps_played

    @property
    def _next_seed(self) -> int:
        return self.seed + len(self.attempts)

    def claim_for(self, limit: float, confidence: float) -> Claim:
        return replace(self.claim, statistic=CostStatistic([limit]), confidence=confidence)

    def allow_for(self, costs: np.ndarray) -> None:
        """A costly episode of any rung raises the worst cost that is known, and may disprove the bound."""
        self.claim = self.claim.allowing_for(costs)
        for attempt in self.attempts:
            attempt.test.allow_for(self.claim.highest_known[None])

    def _confidence_for(self, attempt: Attempt | None) -> float:
        """A bet bears the losses of all the others. Having less wealth is the same as needing more confidence."""
        others = (other.test for other in self.attempts if other is not attempt)
        losses = sum(min(test.claim.bet.log_wealth(test.costs[:, 0]), 0) for test in others)
        return 1 - max((1 - self.claim.confidence) * math.exp(losses), SMALLEST_RISK)

    # Planning. None of it bears on the confidence.

    def _finest_grid(self) -> list[float]:
        """More limits leave fewer episodes for each, so a grid is worth it only if the margins stay small beside it."""
        curve = self.curve
        for round_numbers in GRIDS[:0:-1]:
            limits, spacing = grid_of(self.low, self.high, round_numbers), 1 - 0.1 ** (1 / len(round_numbers))
            if self._fits(curve, limits, margin=spacing / 2):
                return limits
        return grid_of(self.low, self.high, GRIDS[0])

    def _fits(self, curve: Curve, limits: Sequence[float], margin: float) -> bool:
        """Whether the budget would do to test each limit on the rung whose cost lies so far below it."""
        steps, cost = 0.0, curve.cost + curve.cost_error
        for limit in limits:
            rung = np.where(cost <= max((1 - margin) * limit, cost.min()), cost, -np.inf).argmax()
            bet = self.claim_for(limit, self.claim.confidence).bet
            episodes = float(bet.episodes_to_win(cost[rung], curve.cost_std[rung]))
            steps += curve.length[rung] * max(episodes, FEWEST_EPISODES)
        return steps <= PLANNED_SHARE * self._steps_left

    def _next_attempt(self, limits: list[float]) -> tuple[Attempt | None, float]:
        """The attempt that plays next for the first of `limits`, and about how many more episodes it will need.

        A rung nearer to its limit earns more, and takes more episodes to pass. The plan gives each limit the rung that
        makes the sum of all returns as high as the budget allows.
        """
        curve, confidence = self.curve, self._confidence_for(None)
        present = next((attempt for attempt in self.attempts[::-1] if attempt.limit == limits[0]), None)
        if self._steps_left < self.longest or (present and present.test.is_spoiled):
            return None, 0
        count = bisect_left(
            range(2, len(limits) + 1), True, key=lambda n: not self._fits(curve, limits[:n], WIDEST_MARGIN)
        )
        claims = [self.claim_for(limit, confidence) for limit in limits[: count + 1]]
        for caution in 1, 0, -1:  # If the budget does not allow for an error of the estimate, the last chance is luck.
            cost = curve.cost + caution * curve.cost_error
            needed = np.array([claim.bet.episodes_to_win(cost, curve.cost_std) for claim in claims])
            needed = np.where(needed <= self.most, np.maximum(needed, FEWEST_EPISODES), np.inf)
            if present:
                further = present.test.claim.bet.episodes_to_win(cost, curve.cost_std, after=present.test.costs[:, 0])
                can_pass = len(present.test) + max(further[present.rung], 1) <= self.most
                needed[0, present.rung] = further[present.rung] if can_pass else np.inf
            steps = needed * curve.length
            if steps[0].min() <= self._steps_left:
                break
        else:
            return None, 0
        rung = _best_rungs(curve.returns, steps, PLANNED_SHARE * self._steps_left)[0]
        if not (present and present.rung == rung):
            like = curve.cost[rung] + curve.cost_std[rung] * np.array([[-1], [1]])
            claim = replace(claims[0], favourites=claims[0].planned_for(like, needed[0, rung]).favourites)
            present = Attempt(rung, SequentialTest(claim, self._next_seed, PlayedEpisodes.none(self.spec)))
            self.attempts.append(present)
        return present, needed[0, rung]


def _best_rungs(returns: np.ndarray, steps: np.ndarray, budget: float) -> list[int]:
    """A rung for each limit, given the [limit, rung] steps of their tests, by putting a price on a step."""
    steps = steps[np.isfinite(steps).any(axis=1)]
    for price in np.geomspace(1e-4, 1e4, 200) * (np.ptp(returns) or 1) / budget:
        rungs = (returns - price * steps).argmax(axis=1)
        if steps[np.arange(len(steps)), rungs].sum() <= budget:
            break
    return rungs.tolist()
