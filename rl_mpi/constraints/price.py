"""The Lagrange multiplier as a price, in reward for each unit of cost, which is the default of -lag and -pid.

docs/constraints.md explains the rule. All its times are shares of the run, and all its sizes are measured on the
task. So it behaves alike for any units of reward and cost, and for any length of an epoch.
"""

import logging
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from rl_mpi.constraints.lagrangian import Multiplier
from rl_mpi.constraints.recent import RecentMoments
from rl_mpi.core.state import State

log = logging.getLogger(__name__)

SMOOTHING = 0.03
"""The share of the run over which the error is smoothed."""
LARGEST_ERROR = 3.0
"""The error is the logarithm of a ratio, and is cut off at plus and minus this."""
LEAST_SPREAD = 0.01
"""Costs that vary by less than this share of their mean say nothing about the scale."""
FIRST_LEVEL, LOWEST_LEVEL, HIGHEST_LEVEL = -1.5, -5.0, 4.0
"""The level is the logarithm of the price, on the task's own scale."""
FIRST_CEILING, CEILING_OPEN_AT = 1.5, 0.6
"""The level's ceiling starts here, and has reached HIGHEST_LEVEL at this share of the run."""
HIGHEST_LEVEL_FOR_NOISE = 0.0
"""The level does not rise above this while the limit is passed only with exploration noise. No price can remove the
cost of the noise itself, so the level would otherwise wind up, and the policy would learn to do nothing."""


def ceiling_at(progress: float) -> float:
    """The highest level once this share of the run is over. It hardly rises at first.

    A policy that has yet to learn where its cost comes from can answer a high price only by standing still, and then
    learns no more. At a moderate price it goes on moving, and its cost falls as it gets better. The ceiling is
    gone well before the end, because the learning rates are then too low for the policy to answer a higher price.
    """
    return HIGHEST_LEVEL - (HIGHEST_LEVEL - FIRST_CEILING) * leniency_at(progress)


def leniency_at(progress: float) -> float:
    """Falls from 1 to 0: how much a price still spares a policy that is learning the task."""
    return 1 - min(progress / CEILING_OPEN_AT, 1) ** 3


def lengthening_to(time_limit: int, returns: np.ndarray, lengths: np.ndarray) -> float:
    """How many times as long episodes should become: they would reach the time limit if the longer ones earn more."""
    survival_pays = returns.std() > 0 and lengths.std() > 0 and np.corrcoef(returns, lengths)[0, 1] > 0.5
    return time_limit / lengths.mean() if survival_pays else 1.0


class PriceMultiplier(Multiplier):
    """price = scale x (exp(level + kp e + kd rise) - exp(LOWEST_LEVEL)), where the level sums up ki e over the run.

    The error e is log(1 + (mean episode cost - target) / limit). The scale is the return that the policy has gained
    since it was at its worst, divided by the highest mean cost so far.
    """

    saved: ClassVar = {
        "price": "price",
        "level": "level",
        "lowest_return": "_lowest_return",
        "highest_cost": "_highest_cost",
        "least_scale": "_least_scale",
    }
    adaptive = True

    def __init__(self, limit: np.ndarray, *, ki: float, kp: float, kd: float) -> None:
        super().__init__([0.0] * len(limit))
        self._limit = limit
        self._ki, self._kp, self._kd = ki, kp, kd
        self.price = np.zeros(len(limit))
        self.level = np.full(len(limit), FIRST_LEVEL)
        self._has_warned = np.zeros(len(limit), dtype=bool)
        self._lowest_return = np.inf
        self._least_scale = np.zeros(len(limit))
        self._highest_cost = np.zeros(len(limit))
        self._recent = {
            "returns": RecentMoments(1, SMOOTHING),
            "costs": RecentMoments(len(limit), SMOOTHING),
            "latest_costs": RecentMoments(len(limit), SMOOTHING / 3),
        }

    @property
    def has_started(self) -> bool:
        return self._lowest_return < np.inf

    @property
    def is_at_cap(self) -> bool:
        return bool((self.level >= HIGHEST_LEVEL).any())

    def start(self, returns: np.ndarray, costs: np.ndarray) -> None:
        """Takes a first guess of the scale from the run's first episodes.

        A policy that starts above its limit may have to give up return, and then never gains any to measure a scale by.
        So there the scale is at least the spread of the returns divided by that of the costs.
        """
        self._lowest_return = float(returns.mean())
        spread = costs.std(axis=0)
        is_above = (costs.mean(axis=0) > self._limit) & (spread > LEAST_SPREAD * costs.mean(axis=0))
        self._least_scale = np.divide(returns.std(), spread, out=np.zeros_like(spread), where=is_above)

    def steer(
        self,
        returns: np.ndarray,
        costs: np.ndarray,
        elapsed: float,
        *,
        progress: float,
        due_to_noise: np.ndarray,
        lengthening: float = 1,
    ) -> None:
        """Moves the price, given the [episode, 1] returns and [episode, cost] costs of the share `elapsed` of the run.

        `progress` is the share of the run that is over. `due_to_noise` marks the costs whose limits the policy keeps
        once it acts without exploration noise. A robot that still falls shows only a part of the cost that it can
        have, so the price is at first divided by the expected `lengthening` of its episodes.
        """
        for name, values in ("returns", returns), ("costs", costs), ("latest_costs", costs):
            self._recent[name].add(values, elapsed)
        smoothed_cost = self._recent["costs"].mean
        self._raise_highest_cost(smoothed_cost)

        excess = self._as_share(costs.mean(axis=0) - self.target)
        smoothed_excess = self._as_share(smoothed_cost - self.target)
        error = np.log(np.clip(1 + smoothed_excess, np.exp(-LARGEST_ERROR), np.exp(LARGEST_ERROR)))
        rise = self._as_share(self._recent["latest_costs"].mean - smoothed_cost)
        # A rare cost comes in spikes. The logarithm of each epoch's own cost would flatten them, and the cost would
        # settle above its limit. So the level sums each epoch's plain excess, times the slope that turns the smoothed
        # excess into the error.
        slope = np.divide(error, smoothed_excess, out=np.ones_like(error), where=abs(smoothed_excess) > 1e-6)
        # A level above its ceiling, as in a run that was extended, may only fall.
        ceiling = np.maximum(self.level, np.where(due_to_noise, HIGHEST_LEVEL_FOR_NOISE, ceiling_at(progress)))
        level = np.clip(self.level + self._ki * elapsed * slope * excess, LOWEST_LEVEL, ceiling)
        for index in np.flatnonzero((level == HIGHEST_LEVEL) & (self.level < HIGHEST_LEVEL) & ~self._has_warned):
            self._has_warned[index] = True
            log.warning(
                "The price of cost %d has reached its highest level with the cost at %g: the limit %g may be out of "
                "reach.",
                *(index, smoothed_cost[index], self._limit[index]),
            )
        self.level = level
        exponent = self.level + self._kp * np.minimum(error, 1) + self._kd * rise.clip(0, 1)
        scale = self._measure_scale() / lengthening ** leniency_at(progress)
        self.price = scale * np.maximum(np.exp(exponent) - np.exp(LOWEST_LEVEL), 0)

    def _raise_highest_cost(self, cost: np.ndarray) -> None:
        """A higher cost lowers the scale. A level that has fallen makes up for that, so the price stays."""
        before = np.maximum(self._highest_cost, self._limit)
        self._highest_cost = np.maximum(before, cost)
        growth = np.divide(self._highest_cost, before, out=np.ones_like(before), where=before > 0)
        self.level = np.minimum(self.level + np.log(growth), np.maximum(self.level, FIRST_LEVEL))

    def express_in(self, units: np.ndarray) -> None:
        self.value = self.price * units[1:] / units[0]

    def _as_share(self, excess: np.ndarray) -> np.ndarray:
        """`excess` as a share of the limit. For a limit of 0, a hundredth of the highest cost takes its place."""
        size = np.where(self._limit > 0, self._limit, self._highest_cost / 100)
        return np.divide(excess, size, out=np.zeros_like(excess), where=size > 0)

    def _measure_scale(self) -> np.ndarray:
        """A guess of the price's size, which a constant added to every return does not change."""
        returns = self._recent["returns"]
        mean, std = returns.mean[0], np.sqrt(returns.variance[0])
        self._lowest_return = min(self._lowest_return, float(mean - std / 2))
        # If all returns are equal, any price above 0 gives the same policy.
        return_size = (mean + std / 2 - self._lowest_return) or 1.0
        cost_size = self._highest_cost
        scale = np.divide(return_size, cost_size, out=np.zeros_like(cost_size), where=cost_size > 0)
        return np.maximum(scale, self._least_scale)

    def state_dict(self) -> State:
        return super().state_dict() | {name: moments.state_dict() for name, moments in self._recent.items()}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        super().load_state_dict(state)
        for name, moments in self._recent.items():
            moments.load_state_dict(state[name])
