"""The constraint that an algorithm holds: the limits, the measured cost, and the multiplier if there is one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rl_mpi.config.options import Options
from rl_mpi.constraints.claim import Claim, ClaimOptions
from rl_mpi.constraints.config import (
    ConstraintConfig,
    CostModelConfig,
    DualAscentConfig,
    LagrangianConfig,
    PIDConfig,
    cost_statistic,
    fixed_penalty,
    learns_costs,
    limit_range,
    uses_price,
)
from rl_mpi.constraints.lagrangian import Multiplier
from rl_mpi.constraints.price import PriceMultiplier, lengthening_to, leniency_at
from rl_mpi.constraints.statistics import ConditionalValueAtRisk
from rl_mpi.constraints.target import LATE, LEFT_TO_MULTIPLIER, NoiseGap, Repair
from rl_mpi.constraints.textbook import AdamMultiplier, SmoothedPIDMultiplier, TextbookMultiplier
from rl_mpi.core.state import Stateful
from rl_mpi.experience.episodes import EpisodeHistory, Episodes
from rl_mpi.experience.shield import Shield
from rl_mpi.mpi_tools import Metrics
from rl_mpi.user_code.names import imported_subclass

TEST_SHARE = 0.25
"""The test that ends a run may take this share of the steps that training took."""
TEST_SHARE_OF_RANGE = 0.5
"""The same with --cost-limit-range, where several policies are to pass."""
LARGEST_MARGIN = 1 / 3
"""The most by which training aims below the limit for the sake of that test, as a share of the limit."""
MARGIN_WITHOUT_PROOF = 0.2
"""The margin of a run whose test is too short to pass even with the largest one."""
EPISODES_FOR_SPREAD = 500
"""The margin and the price's scale allow for the spread among at least so many recent episodes."""
EPISODES_IN_TAIL = 20
"""The threshold of the CVaR is fitted to at least as many recent episodes as put so many into the tail."""


class Constraint:
    """The mean undiscounted episode cost must stay within `limit`. Every array has one entry for each cost.

    Under a limit on the tail, `statistic` takes the place of the episode cost, in all the figures below. For example,
    with --constraint chance, the measured cost is the share of episodes over the cost limit, and `limit` is the risk.

    Every algorithm holds one. All that it reports is the same on every rank, and changes once an epoch.
    """

    def __init__(self, config: Options, limit: Sequence[float] | None, history: EpisodeHistory, num_envs: int) -> None:
        self.history, self._num_envs = history, num_envs
        self.is_enforced = isinstance(config, ConstraintConfig)
        """Whether the algorithm tries to keep the limit."""
        self._window = config.cost_window if isinstance(config, ConstraintConfig) else None
        self._horizon = config.cost_horizon if isinstance(config, CostModelConfig) else None
        num_costs = history.spec.num_costs
        self.statistic = cost_statistic(config, limit or [np.inf] * num_costs)
        self.limit = self.statistic.limit
        """The run's cost limits. They are infinite if it has none."""
        self._total_steps = getattr(config, "total_steps", 0)
        self.test_share = TEST_SHARE_OF_RANGE if limit_range(config) else TEST_SHARE
        self.shield: Shield | None = None
        """What it has spared an episode counts towards the mean cost, so that the policy does not rely on it."""
        self._has_price, self._aims_at_test = uses_price(config), True
        self.claim = None
        """What the test at the end of the run is to show, if there is one."""
        if isinstance(config, ClaimOptions) and config.is_testing:
            self.claim = Claim.of(config, self.statistic, history.spec)
            self._test_episodes = config.max_episodes or np.inf
        margin = config.cost_margin if isinstance(config, ConstraintConfig) else 0
        self._aim = (1 - margin) * self.limit
        self.multiplier = _make_multiplier(config, self.limit, self._aim)
        self.num_learned_costs = num_costs if learns_costs(config) else 0
        """How many costs have critics: all of them, or none if the algorithm ignores them."""
        self.parts: dict[str, Stateful] = {"multiplier": self.multiplier} if self.multiplier else {}
        """What a checkpoint holds of the constraint."""
        self._noise_gap, self._repair = NoiseGap(len(self.limit)), Repair(self.limit)
        if self._has_price:
            self.parts["cost_target"] = self._noise_gap
        if self.claim and self.is_enforced:
            self.parts["repair"] = self._repair
        if self.statistic.saved:
            self.parts["cost_statistic"] = self.statistic

    @property
    def target(self) -> np.ndarray:
        """The mean episode cost to aim for. It is --cost-margin below the limit, or late in a run as the test needs."""
        recent = self.history.latest(EPISODES_FOR_SPREAD)
        is_late = self.history.scheduled_steps > LATE * self._total_steps
        if not (self.claim and self._aims_at_test and recent and is_late):
            return self._aim
        claim = replace(self.claim, highest_known=self.history.highest_cost)
        episodes = min(TEST_SHARE * self._total_steps / self.episode_length, self._test_episodes)
        can_pass = claim.gap_needed(recent.costs, episodes) <= LARGEST_MARGIN * self.limit
        # Training misses its aim a little, so a policy that hits it should need only half of the test's episodes.
        wanted = np.minimum(claim.gap_needed(recent.costs, episodes / 2), LARGEST_MARGIN * self.limit)
        margin = np.where(can_pass, wanted, MARGIN_WITHOUT_PROOF * self.limit)
        return np.minimum(self._aim, self.limit - margin)

    @target.setter
    def target(self, target: np.ndarray) -> None:
        self._aim = target

    @property
    def episodes(self) -> Episodes:
        """The episodes that the cost is measured on.

        They are those that ended in the last epoch. If they are fewer than the environments, the most recent earlier
        ones are added, because the few episodes that end ahead of the others are the unusually short ones.
        --cost-window takes a fixed number of the latest instead.
        """
        if self._window:
            return Episodes(self.history.remembered().table[-self._window :], self.history.spec)
        return self.history.latest(self._num_envs)

    @property
    def measured_cost(self) -> np.ndarray:
        """The mean episode cost of the current policy. It is NaN until an episode has ended."""
        episodes = self.episodes
        return self._costs_of(episodes).mean(axis=0) if episodes else np.full(len(self.limit), np.nan)

    @property
    def measured_excess(self) -> np.ndarray:
        """[cost]: the measured cost less its target, as the log shows it. Updates use `excess`."""
        return self.measured_cost - self.target

    @property
    def excess(self) -> np.ndarray:
        """The measured cost less its target, plus any repair. It is 0 until an episode has ended."""
        return self.measured_excess + self._repair.amount if self.episodes else np.zeros(len(self.limit))

    @property
    def episode_length(self) -> float:
        """The mean length of the measured episodes. It is 0 until an episode has ended."""
        episodes = self.episodes
        return float(episodes.lengths.mean()) if episodes else 0.0

    @property
    def horizon(self) -> float:
        """The factor that turns a cost's mean advantage into a change of the episode cost. It counts transitions."""
        return (self._horizon or self.episode_length) / self.history.spec.action_repeat

    @property
    def _lengthening(self) -> float:
        """How many times as long the episodes are expected to become. Short ones are taken as they are."""
        spec, episodes = self.history.spec, self.episodes
        if not (episodes and spec.max_ep_len) or spec.has_short_episodes or self.statistic.kind != "mean":
            return 1.0
        return lengthening_to(spec.max_ep_len, episodes.returns.mean(axis=1), episodes.lengths)

    @property
    def cost_offset(self) -> np.ndarray:
        """[cost]: what is taken off each transition's cost under a price, so that falling is no way to avoid cost.

        It is a transition's mean cost, less what the target allows each transition of an episode that lasts until the
        time limit. It fades out, because in some tasks the limit can only be kept by ending the episode.
        """
        leniency = leniency_at(self.history.scheduled_steps / self._total_steps) if self._has_price else 0
        if not leniency or (lengthening := self._lengthening) == 1:
            return np.zeros(len(self.limit))
        excess = np.maximum(self.measured_cost - self.target / lengthening, 0)
        return leniency * excess * self.history.spec.action_repeat / self.episode_length

    def update(self, total_steps: float) -> None:
        """Moves the multiplier on the episodes that have ended in the last epoch, of a run with so many steps."""
        if not (self.is_enforced and self.episodes):
            return
        if isinstance(self.statistic, ConditionalValueAtRisk):
            self._fit_threshold(self.statistic)

        # Time is counted in episodes, so that each episode has the same effect, whichever epoch it ends in.
        exploring, noise_free = self.history.latest(), self.history.noise_free
        hold = self.history.spec.action_repeat
        scheduled_length = float(np.mean(hold * np.ceil(self.episodes.lengths / hold)))
        elapsed = (len(exploring) + len(noise_free)) * scheduled_length / total_steps
        progress = self.history.scheduled_steps / total_steps
        costs, target = self._costs_of(exploring), self.target
        due_to_noise = np.zeros(len(target), dtype=bool)
        if isinstance(self.multiplier, PriceMultiplier):
            self._noise_gap.add(costs, self._costs_of(noise_free), elapsed)
            due_to_noise = self._noise_gap.excess_is_due_to_noise(target, progress)
        if self.claim and exploring:
            # Repair costs much return, so it stops halfway through the test's margin.
            allowed = (1 + LEFT_TO_MULTIPLIER) * self.limit if self.multiplier else (self._aim + target) / 2
            self._repair.update(np.where(due_to_noise, target, costs.mean(axis=0)) - allowed, elapsed, progress)

        if isinstance(self.multiplier, PriceMultiplier):
            self.multiplier.target = target - self._repair.amount
            if exploring:
                self._steer_price(self.multiplier, exploring, elapsed, progress, due_to_noise)
        elif self.multiplier and self._multiplier_is_due:
            if self.claim:
                # A user's multiplier may rely on a positive target.
                is_built_in = isinstance(self.multiplier, TextbookMultiplier)
                self.multiplier.target = target - self._repair.amount * is_built_in
            self.multiplier.update(self._costs_of(self.episodes))

    @property
    def _multiplier_is_due(self) -> bool:
        """A user's multiplier waits for new episodes. The textbook's moves in every epoch after its warm-up."""
        if isinstance(self.multiplier, TextbookMultiplier):
            return self.history.scheduled_steps > self.multiplier.warmup_steps
        return self.history.num_new_episodes > 0

    def _fit_threshold(self, statistic: ConditionalValueAtRisk) -> None:
        statistic.fit(self.history.latest(round(EPISODES_IN_TAIL / statistic.risk)).costs)
        # No policy within the limit has its threshold above the limit, and the policy sees its cost only up to there.
        statistic.threshold = np.minimum(statistic.threshold, statistic.cost_limit)

    def _steer_price(
        self,
        multiplier: PriceMultiplier,
        episodes: Episodes,
        elapsed: float,
        progress: float,
        due_to_noise: np.ndarray,
    ) -> None:
        recent = self.history.latest(EPISODES_FOR_SPREAD)
        # One outlying return would set the price's scale for good, so the most extreme are cut off.
        recent_returns = recent.returns.mean(axis=1)
        inner = np.quantile(recent_returns, 0.01, method="higher"), np.quantile(recent_returns, 0.99, method="lower")
        lowest, highest = sorted(inner)
        if not multiplier.has_started:  # The episodes of a warm-up move no price, but they show the task's scale.
            multiplier.start(recent_returns.clip(lowest, highest), self._costs_of(recent))
        returns = episodes.returns.mean(axis=1, keepdims=True).clip(lowest, highest)
        lengthening = self._lengthening
        costs = self._costs_of(episodes)
        multiplier.steer(returns, costs, elapsed, progress=progress, due_to_noise=due_to_noise, lengthening=lengthening)

    def _costs_of(self, episodes: Episodes) -> np.ndarray:
        costs = self.statistic.of_episodes(episodes.costs)
        return costs + self.shield.averted if self.shield and self.statistic.kind == "mean" else costs

    def metrics(self) -> Metrics:
        """The log's columns on the constraint."""
        metrics: Metrics = {"LagrangeMultiplier": self.multiplier.value} if self.multiplier else {}
        if isinstance(self.multiplier, PriceMultiplier):
            metrics |= {"Constraint/Price": self.multiplier.price, "Constraint/Target": self.multiplier.target}
        if "repair" in self.parts:
            metrics["Constraint/Repair"] = self._repair.amount
        if self.statistic.kind != "mean":
            metrics["Constraint/Measured"] = self.measured_cost
        return metrics


def _make_multiplier(config: Options, limit: np.ndarray, target: np.ndarray) -> Multiplier | None:
    if not isinstance(config, LagrangianConfig):
        penalty = fixed_penalty(config)
        return Multiplier(penalty) if penalty else None
    if config.multiplier:
        multiplier = imported_subclass(config.multiplier, "--multiplier", Multiplier)(
            [config.lagrange_init] * len(limit)
        )
        multiplier.adaptive = True
    elif uses_price(config):
        kd = config.price_kd if isinstance(config, PIDConfig) else 0
        multiplier = PriceMultiplier(limit, ki=config.price_ki, kp=config.price_kp, kd=kd)
    else:
        multiplier = _textbook_multiplier(config, len(limit))
    multiplier.target = target
    return multiplier


def _textbook_multiplier(config: LagrangianConfig, num_costs: int) -> Multiplier:
    initial = [config.lagrange_init] * num_costs
    shared: dict[str, Any] = {"cap": config.lagrange_max, "steps": config.lagrange_steps}
    shared["warmup_steps"] = config.lagrange_warmup * getattr(config, "steps_per_epoch", 0)
    if isinstance(config, PIDConfig):
        return SmoothedPIDMultiplier(initial, kp=config.pid_kp, ki=config.pid_ki, kd=config.pid_kd, **shared)
    assert isinstance(config, DualAscentConfig)
    return AdamMultiplier(initial, lr=config.lagrange_lr, **shared)
