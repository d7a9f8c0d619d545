"""SafetyAccident-v0, whose cost is a random event, and whose optimum is known under limits on the mean and the tail."""

from dataclasses import replace

import numpy as np
import scipy

from rl_mpi.envs.task import Step
from rl_mpi.errors import UsageError
from rl_mpi.tasks.fuel import FuelSimulators, thrust_weights

RARE_RATE = 0.006
THRUSTS = np.linspace(0, 1, 1001)
"""The thrusts among which `best_return_in_tail` chooses."""


class AccidentSimulators(FuelSimulators):
    """The vehicle of SafetyFuel-v0, whose thrust a causes an accident with the probability `rate` x a^2.

    Each accident costs 1. At the default rate, the best policy within the limit has one in 3% of its episodes.
    """

    def __init__(self, steps: int, size: int, *, rate: float = RARE_RATE) -> None:
        if isinstance(rate, bool) or not isinstance(rate, int | float) or not 0 < rate <= 1:
            raise UsageError(f"The rate of accidents is {rate!r}; it must be a number above 0, and at most 1.")
        super().__init__(steps, size)
        self._rate, self._draws = rate, np.zeros((size, steps))
        self.spec = replace(self.spec, cost_limit=(rate * steps / 4,))

    def start(self, row: int, rng: np.random.Generator) -> np.ndarray:
        self._draws[row] = rng.random(self._steps)
        return super().start(row, rng)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> Step:
        draws = self._draws[rows, self._state[rows, 1].astype(int), None]
        step = super().step(rows, actions)
        return step._replace(cost=1.0 * (draws < self._rate * step.cost))


def best_return_in_tail(steps: int, rate: float, limit: float, constraint: str, risk: float) -> float:
    """Returns the highest expected return under --constraint chance or cvar, of a policy that sees its cost so far."""
    accidents = np.arange(steps + 1)
    if constraint == "chance":
        return _best_return(rate, 1.0 * (accidents > limit), risk)
    # The cost is a whole number, so the best threshold of its CVaR is one too.
    statistics = (threshold + np.maximum(accidents - threshold, 0) / risk for threshold in range(int(limit) + 1))
    return max(_best_return(rate, statistic, limit) for statistic in statistics)


def _best_return(rate: float, statistic: np.ndarray, limit: float) -> float:
    """The best return with a mean of `statistic[accidents]` within `limit`, as the least value of the dual function."""
    steps, chance = len(statistic) - 1, rate * THRUSTS**2

    def dual(price: float) -> float:
        value = -price * (statistic - limit)
        for weight in thrust_weights(steps)[::-1]:  # Backward induction over the number of accidents so far.
            value = (weight * THRUSTS + chance * value[1:, None] + (1 - chance) * value[:-1, None]).max(axis=1)
        return float(value[0])

    return float(scipy.optimize.minimize_scalar(dual, bounds=(0, 1000), options={"xatol": 1e-7}).fun)
