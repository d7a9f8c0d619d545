"""The constraint of --cost-limit-range, under which one policy learns the best behaviour for every limit.

Each episode has a position, which the policy sees and which decides the episode's price. A few knots spread evenly over
the logarithm of the limit. Each is an ordinary constraint on the episodes nearest to it, and finds its own price.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rl_mpi.constraints.config import LagrangianConfig
from rl_mpi.constraints.constraint import LARGEST_MARGIN, Constraint
from rl_mpi.constraints.price import FIRST_CEILING
from rl_mpi.constraints.price_curve import PriceCurve
from rl_mpi.envs.positions import KNOTS
from rl_mpi.experience.episodes import EpisodeHistory
from rl_mpi.mpi_tools import Metrics


class LimitRange(Constraint):
    multiplier: PriceCurve

    def __init__(
        self, config: LagrangianConfig, limit: Sequence[float], history: EpisodeHistory, num_envs: int
    ) -> None:
        super().__init__(config, limit, history, num_envs)
        assert config.cost_limit_range
        low, high = config.cost_limit_range
        # The test needs a policy that stays below the lowest limit by a margin.
        limits = np.geomspace((1 - LARGEST_MARGIN) * low, high, len(KNOTS))
        untested = config.model_copy(update={"check_final_policy": False, "certify": False})
        self._knots = [Constraint(untested, [own], history, max(num_envs // len(KNOTS), 1)) for own in limits]
        prices: list[Any] = [knot.multiplier for knot in self._knots]
        # A policy that has learned its task at one price hardly learns to tell the positions apart afterwards.
        for price, own in zip(prices, limits, strict=True):
            price.level = np.minimum(price.level + np.log(high / own) / 2, FIRST_CEILING)
        self.multiplier = PriceCurve(prices, history.spec.observation_size - 1)
        self.parts = {f"{name}_{i}": part for i, knot in enumerate(self._knots) for name, part in knot.parts.items()}
        self._aim, self._aims_at_test = limits.mean(keepdims=True), False

    def update(self, total_steps: float) -> None:
        for index, knot in enumerate(self._knots):
            knot.history = self.history.near_knot(index)
            knot.update(total_steps / len(KNOTS))

    def metrics(self) -> Metrics:
        metrics: Metrics = {}
        for index, (knot, price) in enumerate(zip(self._knots, self.multiplier.prices, strict=True)):
            own = self.history.near_knot(index).latest()
            mean_return, mean_cost = (own.returns.mean(), own.costs.mean()) if own else (np.nan, np.nan)
            figures = {"Target": knot.target[0], "Price": price, "EpRet": mean_return, "EpCosts": mean_cost}
            metrics |= {f"Knot{index}/{name}": value for name, value in figures.items()}
        return metrics
