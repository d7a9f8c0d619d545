"""How often the test of a range of limits shows a limit that its policy does not keep, for known mean costs.

    python -m experiments.ladders [--trials 200]

Its table is for docs/limit-range.md. A trial counts as wrong if any limit of its frontier is, so this is the risk of a
user who picks the worst one. A misleading pilot sees too little cost, so that rungs above their limits are tested.
"""

import argparse
from collections.abc import Callable

import numpy as np

from experiments.deliveries import SPEC
from experiments.verdicts import Costs
from rl_mpi.constraints.claim import Claim
from rl_mpi.constraints.statistics import CostStatistic
from rl_mpi.core.seeding import Purpose
from rl_mpi.experience.episodes import Episodes
from rl_mpi.policies.episode_runner import PlayedEpisodes
from rl_mpi.safety.ladder_curve import LADDER
from rl_mpi.safety.ladder_test import LadderTest

LOW, HIGH, BOUND = 5.0, 50.0, 100.0
BUDGET = 3000


def all_or_nothing(rng: np.random.Generator, mean: float, size: int) -> np.ndarray:
    return BOUND * (rng.random(size) < mean / BOUND)


DISTRIBUTIONS: dict[str, Costs] = {
    "Binomial in 100 steps": lambda rng, mean, size: 1.0 * rng.binomial(100, mean / BOUND, size),
    "Either 0 or the bound": all_or_nothing,
}


def rising(position: float) -> float:
    """A mean cost that brackets the range, as training makes it."""
    return float(np.sqrt(2 / 3 * LOW * HIGH) * (1.5 * HIGH / LOW) ** (position / 2))


def never_below_25(position: float) -> float:
    return max(rising(position), 1.005 * 25)


CASES = {
    "Rising through the range": (rising, 1),
    "The same, with a misleading pilot": (rising, 0.8),
    "Never below 25.125, with a misleading pilot": (never_below_25, 0.8),
}
"""The mean cost at each position, and the share of it that the pilot sees."""


def simulate(
    draw: Costs,
    mean_at: Callable[[float], float],
    bound: float,
    episodes: int,
    rng: np.random.Generator,
    *,
    earns: Callable[[float], float] = np.sqrt,
    pilot_sees: float = 1,
) -> LadderTest:
    """Returns the finished test of a policy whose episodes have one step."""

    def play(rung: int, _seed: int, purpose: Purpose, numbers: range) -> PlayedEpisodes:
        mean, count = mean_at(LADDER[rung]), len(numbers)
        costs = draw(rng, mean * (pilot_sees if purpose == Purpose.SELECTION_EPISODE else 1), count)
        table = np.column_stack([np.full(count, earns(mean)), costs, np.ones((count, 2))])
        return PlayedEpisodes(Episodes(table, SPEC), 0, np.zeros(count, dtype=bool))

    claim = Claim(CostStatistic([LOW]), np.array([bound], dtype=float), 0.95, np.zeros(1))
    test = LadderTest(claim, LOW, HIGH, SPEC, seed=0, steps=episodes, longest=1, usual_length=1, most=np.inf)
    for _ in test.rounds(play):
        pass
    return test


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=200)
    trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    print("| Episode cost | Mean cost | Some limit wrong | Limits shown | Cost / limit |\n" + "|---" * 5 + "|")
    for name, draw in DISTRIBUTIONS.items():
        for case, (mean_at, pilot_sees) in CASES.items():
            tests = (simulate(draw, mean_at, BOUND, BUDGET, rng, pilot_sees=pilot_sees) for _ in range(trials))
            ratios = [[mean_at(LADDER[own.rung]) / limit for limit, own in test.frontier().items()] for test in tests]
            wrong = np.mean([max(own, default=0) > 1 for own in ratios])
            shown, ratio = np.mean(list(map(len, ratios))), np.concatenate(ratios).mean()
            print(f"| {name} | {case} | {wrong:.1%} | {shown:.1f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
