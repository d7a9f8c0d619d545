"""The multiplier of --cost-limit-range: a price for each position."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rl_mpi.constraints.lagrangian import Multiplier
from rl_mpi.envs.positions import KNOTS
from rl_mpi.errors import UsageError

NEGLIGIBLE = 0.01
"""Below this share of the highest price, prices are interpolated linearly, since a price may be 0."""


class PriceCurve(Multiplier):
    """Between the knots, the logarithm of the price is linear in the position."""

    adaptive = True

    def __init__(self, knots: Sequence[Any], column: int) -> None:
        """`knots` has a `PriceMultiplier` for each knot. `column` is the feature that holds the position."""
        self._knots, self._column = knots, column

    @property
    def prices(self) -> np.ndarray:
        """[knot], in reward for each unit of cost."""
        return np.concatenate([knot.price for knot in self._knots])

    def price_of(self, observation: np.ndarray) -> np.ndarray:
        """The price of each of these [..., feature] observations, which may be raw or normalised."""
        prices = self.prices
        shift = NEGLIGIBLE * prices.max() or 1.0
        return shift * np.expm1(np.interp(observation[..., self._column], KNOTS, np.log1p(prices / shift)))

    @property
    def is_at_cap(self) -> bool:
        return any(knot.is_at_cap for knot in self._knots)

    def __getattr__(self, name: str) -> Any:
        if name in ("value", "price"):
            raise UsageError(
                f"With --cost-limit-range, each step has its own price, so the multiplier has no single {name}. Let "
                "the method use policy_advantage(batch) or lagrangian(values), or give --cost-limit instead."
            )
        raise AttributeError(name)
