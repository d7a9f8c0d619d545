"""The options of --certify, and what they demand of a task and of training."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from rl_mpi.constraints import betting
from rl_mpi.constraints.config import require_limit, require_one_per_cost
from rl_mpi.constraints.statistics import CostStatistic
from rl_mpi.core.options import Count, Options, PerCost, Real
from rl_mpi.envs.budget import exceeds
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError

PLANNED_SHARE = 0.25
"""Training aims so far below the limit that this share of --max-episodes should be enough for a certificate."""
SMALLEST_MARGIN, LARGEST_MARGIN = 0.02, 0.6
"""The range of that distance, as a share of the limit. The smallest allows for training missing its aim a little."""


class CertificateOptions(Options):
    certify: bool = False
    """Prove on fresh episodes that the policy keeps the limit, and write certificate.json. Training then aims a little
    lower, and saves the best policy that passes as checkpoints/certified.pt. Without a proof, the exit status is 3."""
    confidence: Annotated[Real, Field(ge=0.5, lt=1)] = 0.95
    """With --certify, a policy that does not keep the limit is certified with a probability of at most 1 less this."""
    cost_bound: PerCost | None = None
    """With --certify, the most that one episode can cost, for each cost. Unset, the task's `cost_bound` is used."""
    max_episodes: Annotated[Count, Field(le=1_000_000)] = 10_000
    """With --certify, the most episodes that are played to test one policy."""

    @property
    def is_certifying(self) -> bool:
        """Whether --certify is given. A user's method may have an option of its own with that name."""
        return self.certify and not self.has_users_default("certify")

    def refuse_unused_certificate_options(self) -> None:
        if not self.certify:
            # A user's method may have options of its own with these names.
            names = (name for name in ("confidence", "cost_bound", "max_episodes") if not self.has_users_default(name))
            self.refuse_changed(*names, because="without --certify")


@dataclass(frozen=True)
class Claim:
    """What a certificate is to show: that the mean of `statistic` is within its limit, for every cost."""

    statistic: CostStatistic
    cost_bound: np.ndarray
    """The most that an episode can cost. It may be infinite under --constraint chance, which needs no bound."""
    confidence: float
    max_episodes: int

    @classmethod
    def of(cls, options: CertificateOptions, statistic: CostStatistic, spec: TaskSpec) -> Self:
        """Raises a `UsageError` if no policy at all could be certified."""
        limit = statistic.cost_limit
        require_limit(spec.num_costs, tuple(limit) if len(limit) and np.isfinite(limit).all() else None, "--certify")
        bound = options.cost_bound or spec.cost_bound
        if bound is None and statistic.kind != "chance":
            raise UsageError(
                "--certify needs the most that one episode can cost, and this task does not declare that. Give "
                "--cost-bound, or give the task the attribute cost_bound, with a finite number for each cost."
            )
        if bound:
            require_one_per_cost("--cost-bound" if options.cost_bound else "cost_bound", bound, spec.num_costs)
        claim = cls(
            statistic,
            np.array(bound or [np.inf] * len(limit), dtype=np.float64),
            options.confidence,
            options.max_episodes,
        )
        claim._require_possible()
        return claim

    @property
    def statistic_bound(self) -> np.ndarray:
        return self.statistic.of_episodes(self.cost_bound)

    @property
    def fewest_episodes(self) -> float:
        """About how many episodes the test takes for a policy without any cost."""
        pairs = zip(self.statistic.limit, self.statistic_bound, strict=True)
        return max(betting.fewest_episodes(limit, bound, self.confidence) for limit, bound in pairs)

    def _require_possible(self) -> None:
        if self.fewest_episodes == np.inf:
            raise UsageError(
                "No number of episodes can show that a cost never occurs. Certify a --cost-limit above 0, or "
                "train with --constraint chance."
            )
        if self.fewest_episodes > self.max_episodes:
            raise UsageError(
                f"Even a policy without any cost needs about {self.fewest_episodes:,.0f} episodes for this "
                f"certificate, and --max-episodes is {self.max_episodes:,}; raise that, to several times as many."
            )

    def require_bound_holds(self, highest_cost: np.ndarray) -> None:
        """Raises a `UsageError` if an episode has had a cost above its bound."""
        for index in np.flatnonzero(exceeds(highest_cost, self.cost_bound)):
            raise UsageError(
                f"An episode cost {highest_cost[index]:g}, although the cost bound is {self.cost_bound[index]:g}. A "
                "certificate rests on that bound, so give a --cost-bound that no episode can exceed. In training, "
                "--resume accepts a new one."
            )

    def margin(self, std: np.ndarray) -> np.ndarray:
        """How far below the limit to aim, if the statistic has this standard deviation from episode to episode."""
        limit = self.statistic.limit
        gap = betting.gap_needed(std, limit, self.statistic_bound, self.confidence, PLANNED_SHARE * self.max_episodes)
        return np.minimum(gap + SMALLEST_MARGIN * limit, LARGEST_MARGIN * limit)
