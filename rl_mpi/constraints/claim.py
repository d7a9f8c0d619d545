"""The claim that a policy keeps its limits: its options, when episodes show it, and what it demands of training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from rl_mpi.config.options import Count, Options, PerCost, Real
from rl_mpi.constraints import betting
from rl_mpi.constraints.config import require_limit, require_one_per_cost
from rl_mpi.constraints.statistics import CostStatistic
from rl_mpi.envs.budget import exceeds
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError

MOST_EPISODES = 10_000
"""The default of --max-episodes, where no budget of steps takes its place."""
CONFIDENCE_OF_UNSAFE = 0.99
"""The confidence with which a cost must be shown to be above its limit, since that ends a policy's test."""


class ClaimOptions(Options):
    certify: bool = False
    """Insist on a certificate: refuse a task without a cost bound, let the test go past its budget of steps, and exit
    with status 3 if no policy passes."""
    confidence: Annotated[Real, Field(ge=0.5, lt=1)] = 0.95
    """The test passes a policy that does not keep the limit with a probability of at most 1 less this."""
    cost_bound: PerCost | None = None
    """The most that one episode can cost, for each cost, which makes the test a certificate. Unset, the task's
    `cost_bound` is used."""
    max_episodes: Annotated[Count, Field(le=1_000_000)] | None = None
    """The most episodes that are played to test one policy. Unset, it is 10,000 with --certify, and otherwise only the
    test's budget of steps limits them."""

    @property
    def is_testing(self) -> bool:
        """Whether a policy is put to the sequential test."""
        return self.certify

    def refuse_unused_claim_options(self, because: str) -> None:
        if not (self.is_testing or self.certify):
            self.refuse_changed("confidence", "cost_bound", "max_episodes", because=because)


@dataclass(frozen=True)
class Claim:
    """That the mean of `statistic` is within its limit, for every cost. All `costs` below are [episode, cost] totals.

    A false claim is false for some cost, and the test of that cost must pass as well as all the others. So several
    costs need no correction of the confidence.
    """

    statistic: CostStatistic
    declared_bound: np.ndarray | None
    """The most that an episode can cost, if the task or the user says so."""
    confidence: float
    highest_known: np.ndarray
    """The highest cost of any earlier episode, which stands in for a bound that is not declared or is false."""
    favourites: Sequence[int] = ()
    """For each cost, the stake that its bet favours, if the length of the test was planned."""

    @classmethod
    def of(cls, options: ClaimOptions, statistic: CostStatistic, spec: TaskSpec) -> Self:
        """With --certify, this raises a `UsageError` if no policy at all could be certified."""
        limit = statistic.cost_limit
        has_limit = len(limit) and np.isfinite(limit).all()
        require_limit(spec.num_costs, tuple(limit) if has_limit else None, "--certify")
        bound = options.cost_bound or spec.cost_bound
        if bound and (options.cost_bound or options.certify):
            require_one_per_cost("--cost-bound" if options.cost_bound else "cost_bound", bound, spec.num_costs)
        declared = np.array(bound, dtype=np.float64) if bound and len(bound) == len(limit) else None
        claim = cls(statistic, declared, options.confidence, np.zeros(len(limit)))
        if options.certify:
            claim._require_provable(options.max_episodes or MOST_EPISODES)
        return claim

    def is_proof(self, costs: np.ndarray) -> bool:
        """Whether passing the test is a certificate. A limit on the chance needs no bound for that."""
        highest = np.vstack([self.highest_known, costs]).max(axis=0)
        has_bound = self.declared_bound is not None and not exceeds(highest, self.declared_bound).any()
        return has_bound or self.statistic.kind == "chance"

    def cost_bound(self, costs: np.ndarray) -> np.ndarray:
        """What the test takes to be the most that an episode can cost."""
        if self.statistic.kind == "chance":
            return np.full_like(self.highest_known, np.inf)
        declared = self.highest_known if self.declared_bound is None else self.declared_bound
        return np.vstack([declared, self.highest_known, costs]).max(axis=0)

    def allowing_for(self, costs: np.ndarray) -> Self:
        """This claim, once it is known that episodes of the task can have these costs."""
        return replace(self, highest_known=np.vstack([self.highest_known, costs]).max(axis=0))

    def is_shown(self, costs: np.ndarray) -> bool:
        return all(bet.is_won(values) for bet, values in self._bets(costs))

    def is_refuted(self, costs: np.ndarray) -> bool:
        """This is the same test with the signs turned, for which 0 or the lowest cost seen serves as the bound."""
        confidence = max(CONFIDENCE_OF_UNSAFE, 1 - (1 - self.confidence) / costs.shape[1])
        is_above = np.ones(costs.shape[1], dtype=bool)
        for statistic in self.statistic.for_lower_bounds(costs, lowest=np.minimum(costs.min(axis=0), 0)):
            for i, (values, limit) in enumerate(zip(statistic.of_episodes(costs).T, statistic.limit, strict=True)):
                bet = betting.Bet(-limit, -min(values.min(), 0), 1 - confidence)
                is_above[i] &= exceeds(values.mean(), limit) and bet.is_won(-values)
            if not is_above.any():
                return False
        return True

    def upper_bounds(self, costs: np.ndarray) -> list[float]:
        """For each cost, the lowest limit on the statistic's mean that these episodes would have shown."""
        return [bet.upper_bound(values) for bet, values in self._bets(costs)]

    def episodes_needed(self, costs: np.ndarray, expected: np.ndarray, standard_errors: float = 0) -> float:
        """About how many episodes the test takes in all, if it has played `costs` and the rest are like `expected`.

        The mean of the expected ones is first moved by so many of its standard errors.
        """
        further = []
        for (bet, like), values in zip(self._bets(expected), self.statistic.of_episodes(costs).T, strict=True):
            further.append(bet.further_episodes(values, like + standard_errors * like.std() / len(like) ** 0.5))
        return len(costs) + max(further)

    @property
    def fewest_episodes(self) -> float:
        """About how many episodes the test takes for a policy without any cost."""
        nothing = np.zeros((1, len(self.highest_known)))
        return replace(self, statistic=self.statistic.fitted_to(nothing)).episodes_needed(nothing[:0], nothing)

    def gap_needed(self, costs: np.ndarray, episodes: float) -> np.ndarray:
        """How far below its limit each statistic must lie to pass in so many episodes, if it varies like `costs`."""
        return np.array([bet.gaps_needed(values.std(), episodes).min() for bet, values in self._bets(costs)])

    def planned_for(self, pilot: np.ndarray, episodes: float) -> Self:
        """This claim for a policy with the costs `pilot`, which its test must not use, and so many episodes to play.

        The pilot chooses the threshold of a CVaR, of which any gives an upper bound, and the stakes to favour.
        """
        claim = replace(self, statistic=self.statistic.fitted_to(pilot), favourites=())
        gaps = (bet.gaps_needed(values.std(), episodes) for bet, values in claim._bets(pilot))
        return replace(claim, favourites=[int(own.argmin()) for own in gaps])

    def require_bound_holds(self, highest_cost: np.ndarray) -> None:
        """Raises a `UsageError` if an episode has had a cost above its declared bound."""
        bound = np.full(len(highest_cost), np.inf) if self.declared_bound is None else self.declared_bound
        for index in np.flatnonzero(exceeds(highest_cost, bound)):
            raise UsageError(
                f"An episode cost {highest_cost[index]:g}, although the cost bound is {bound[index]:g}. A "
                "certificate rests on that bound, so give a --cost-bound that no episode can exceed. In training, "
                "--resume accepts a new one."
            )

    @property
    def bet(self) -> betting.Bet:
        """The bet on the first cost, as far as the bound is known."""
        return self._bets(self.highest_known[None])[0][0]

    def _bets(self, costs: np.ndarray) -> list[tuple[betting.Bet, np.ndarray]]:
        """For each cost, the bet on its statistic, and that statistic's values."""
        statistic, limits = self.statistic, self.statistic.limit
        bounds = statistic.of_episodes(self.cost_bound(costs))
        bounds = np.where(exceeds(bounds, limits), bounds, np.minimum(bounds, limits))  # For a rounding error.
        columns = zip_longest(limits, bounds, self.favourites)
        bets = (betting.Bet(limit, bound, 1 - self.confidence, favourite) for limit, bound, favourite in columns)
        return list(zip(bets, statistic.of_episodes(costs).T, strict=True))

    def _require_provable(self, max_episodes: int) -> None:
        if self.declared_bound is None and self.statistic.kind != "chance":
            raise UsageError(
                "--certify needs the most that one episode can cost, and this task does not declare that. Give "
                "--cost-bound, or give the task the attribute cost_bound, with a finite number for each cost."
            )
        if math.isinf(self.fewest_episodes):
            raise UsageError(
                "No number of episodes can show that a cost never occurs. Certify a --cost-limit above 0, or "
                "train with --constraint chance."
            )
        if self.fewest_episodes > max_episodes:
            raise UsageError(
                f"Even a policy without any cost needs about {self.fewest_episodes:,.0f} episodes for this "
                f"certificate, and --max-episodes is {max_episodes:,}; raise that, to several times as many."
            )
