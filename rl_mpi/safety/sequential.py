"""The sequential test of one policy, which may look at its episodes as often as it likes.

docs/evaluation.md explains what it shows.
"""

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rl_mpi.algorithms.config import MOST_EVALUATION_EPISODES
from rl_mpi.constraints.claim import Claim
from rl_mpi.constraints.statistics import ConditionalValueAtRisk
from rl_mpi.envs.budget import exceeds
from rl_mpi.experience.episodes import Episodes
from rl_mpi.policies.episode_runner import PlayedEpisodes
from rl_mpi.safety.report_text import numbers
from rl_mpi.safety.verdict import FEWEST_EPISODES, Verdict, rounded_up

Play = Callable[[range], PlayedEpisodes]
"""Plays the episodes with these numbers."""

SMALLEST_ROUND = 64


@dataclass
class SequentialTest:
    """The episodes that one policy has played so far, and what they show about `claim`."""

    claim: Claim
    seed: int
    played: PlayedEpisodes
    may_pass: bool = True
    """It is false if the policy was chosen for what these very episodes show."""
    passed_at: int = 0
    """After how many episodes the test first passed, if it has played on since."""
    earlier_episodes: int = 0
    """How many of the episodes an earlier command has played."""

    def __len__(self) -> int:
        return len(self.played.episodes)

    def play_round(self, play: Play, most: float, smallest: int = SMALLEST_ROUND) -> None:
        """Adds an eighth to the episodes so far, or the `smallest` round, but no more than `most` episodes."""
        count = int(min(max(len(self) // 64 * 8, smallest), most))
        if not self.passed_at and self.verdict.name == "safe":
            self.passed_at = len(self)
        self.played = self.played.followed_by(play(range(len(self), len(self) + count)))
        self.allow_for(self.played.episodes.costs)

    def allow_for(self, costs: np.ndarray) -> None:
        """Takes note that episodes of the task, whichever policy played them, can have these [episode, cost] costs."""
        self.claim = self.claim.allowing_for(costs)

    @property
    def costs(self) -> np.ndarray:
        """An episode in which the simulator failed counts as costing the most that one can."""
        costs = self.played.episodes.costs
        highest = np.minimum(self.claim.cost_bound(costs), np.finfo(np.float32).max)
        return np.where(self.played.failed[:, None], highest, costs)

    @property
    def is_proof(self) -> bool:
        return self.claim.is_proof(self.played.episodes.costs)

    @property
    def is_spoiled(self) -> bool:
        """Whether no further episodes could make it pass, because some were cut short or failed."""
        return self.verdict.reason in ("episodes_cut_short", "episodes_failed")

    @property
    def verdict(self) -> Verdict:
        claim, costs = self.claim, self.costs
        if self.played.cut_short:
            return Verdict("undecided", "episodes_cut_short")
        if len(self) >= FEWEST_EPISODES and claim.is_refuted(self.played.episodes.costs):
            return Verdict("unsafe")
        if self.played.failed.any() and not self.is_proof:
            return Verdict("undecided", "episodes_failed")
        # Without a bound, enough episodes must be known for the worst of them to stand in for one.
        fewest = 1 if self.is_proof else max(FEWEST_EPISODES, claim.statistic.fewest_episodes)
        if not costs.size:
            return Verdict("undecided", "too_few_episodes", 0)
        worst = int(claim.statistic.relative_excesses(costs).mean(axis=0).argmax())
        if exceeds(claim.statistic.constrained_cost(costs), claim.statistic.cost_limit).any():
            return Verdict("undecided", "seems_above_the_limit", worst)
        if len(self) >= fewest and self.may_pass and any(map(claim.is_shown, self._looks())):
            return Verdict("safe")
        needed = max(claim.episodes_needed(costs if self.may_pass else costs[:0], costs), fewest)
        is_feasible = needed <= MOST_EVALUATION_EPISODES
        return Verdict("undecided", "too_few_episodes", worst, rounded_up(math.ceil(needed)) if is_feasible else None)

    @property
    def upper_bounds(self) -> list[float]:
        return np.min([self.claim.upper_bounds(costs) for costs in self._looks()], axis=0).tolist()

    def _looks(self) -> list[np.ndarray]:
        """The confidence covers every look, so a pass stands even if the wealth later dips."""
        return [self.costs, self.costs[: self.passed_at]] if self.passed_at else [self.costs]

    def progress(self) -> str:
        costs, statistic = self.costs, self.claim.statistic
        text = f"episodes {len(self):,}  cost {numbers(statistic.constrained_cost(costs))}"
        return f"{text}  upper bound {numbers(self.upper_bounds)}  limit {numbers(statistic.limit)}"

    def describe(self) -> dict[str, Any]:
        """The entry `test` of evaluation.json."""
        is_bounded = self.claim.statistic.kind != "chance"
        return {
            "is_proof": self.is_proof,
            "cost_bound": self.claim.cost_bound(self.costs).tolist() if is_bounded else None,
            "upper_bound": self.upper_bounds,
            "may_pass": self.may_pass,
            "earlier_episodes": self.earlier_episodes,
            **self.record(),
        }

    def record(self) -> dict[str, Any]:
        """All that `resumed` needs besides the episodes, as plain values."""
        statistic = self.claim.statistic
        return {
            "seed": self.seed,
            "passed_at": self.passed_at,
            "highest_known": self.claim.highest_known.tolist(),
            "favourites": list(self.claim.favourites),
            "threshold": statistic.threshold.tolist() if isinstance(statistic, ConditionalValueAtRisk) else None,
            "cut_short": self.played.cut_short,
            "failed": np.flatnonzero(self.played.failed).tolist(),
        }

    @classmethod
    def resumed(cls, claim: Claim, record: Mapping[str, Any], episodes: Episodes) -> Self:
        claim = replace(claim, statistic=copy(claim.statistic), favourites=record["favourites"])
        if isinstance(claim.statistic, ConditionalValueAtRisk):
            claim.statistic.threshold = np.array(record["threshold"], dtype=np.float64)
        failed = np.isin(np.arange(len(episodes)), record["failed"])
        played = PlayedEpisodes(episodes, record["cut_short"], failed)
        test = cls(claim, record["seed"], played, passed_at=record["passed_at"])
        test.allow_for(np.array([record["highest_known"]]))
        return test
