"""How often a policy with a known mean cost is certified. Prints the table of docs/certificates.md.

python -m experiments.certificates [--trials 1000]
"""

import argparse

import numpy as np
import scipy

from rl_mpi.constraints.certifying import Claim
from rl_mpi.constraints.statistics import CostStatistic
from rl_mpi.evaluation.certificate import decide, round_ends

LIMIT, EPISODES = 25.0, 10_000
RATIOS = (1.01, 0.8, 0.5)
QUANTILES = (np.arange(100_000) + 0.5) / 100_000
"""A distribution is given by its values at these quantiles, so its mean is known exactly."""
SHAPES = {
    "Normal, standard deviation 0.3 of the mean": (scipy.stats.norm(1, 0.3).ppf(QUANTILES).clip(0), 100),
    "Exponential": (scipy.stats.expon.ppf(QUANTILES), 250),
    "Lognormal, sigma 2": (scipy.stats.lognorm(2).ppf(QUANTILES), 1000),
    "Only in 5% of episodes": (1.0 * (QUANTILES > 0.95), 505),
    "Only in 1% of episodes": (1.0 * (QUANTILES > 0.99), 2525),
}
"""Each distribution in some unit, and its bound. At 1.01 times the limit, a rare cost equals its bound."""


def with_mean(shape: np.ndarray, bound: float, mean: float) -> np.ndarray:
    """Scales `shape` so that it has this `mean` once it is cut off at `bound`."""
    factor = scipy.optimize.brentq(lambda factor: np.minimum(factor * shape, bound).mean() - mean + 1e-9, 0, 1e5)
    return np.minimum(factor * shape, bound)


def is_certified(costs: np.ndarray, bound: float) -> bool:
    claim = Claim(CostStatistic([LIMIT]), np.array([bound]), 0.95, len(costs))
    outcomes = (decide(costs[:end, None], claim) for end in round_ends(len(costs)))
    return next((outcome for outcome in outcomes if outcome != "too_few_episodes"), None) == "certified"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    print("| Episode cost | Bound |", " | ".join(f"Mean {ratio} times the limit" for ratio in RATIOS), "|")
    print("|---" * (2 + len(RATIOS)) + "|")
    for name, (shape, bound) in SHAPES.items():
        populations = (with_mean(shape, bound, ratio * LIMIT) for ratio in RATIOS)
        shares = (
            np.mean([is_certified(rng.choice(costs, EPISODES), bound) for _ in range(trials)]) for costs in populations
        )
        print(f"| {name} | {bound} |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main()
