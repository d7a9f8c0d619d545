"""What a run from a controller delivers, for simulated candidates whose returns and costs are known."""

import numpy as np
import pytest

from experiments.deliveries import SPEC
from rl_mpi.constraints.claim import Claim
from rl_mpi.constraints.statistics import CostStatistic
from rl_mpi.experience.episodes import Episodes
from rl_mpi.policies.episode_runner import PlayedEpisodes
from rl_mpi.safety.baseline_test import BaselineTest


def deliver(rng, costs, gain, budget):
    """Whether a learned policy is delivered, and the verdict. The limit is 5, and a blend counts as learned."""
    claim = Claim(CostStatistic([5.0]), np.array([50.0]), 0.95, np.zeros(1))
    test = BaselineTest.of(3, claim, SPEC, seed=0, steps=budget, longest=1, usual_length=1, most=np.inf)

    def play(index, _purpose, numbers):
        count = len(numbers)
        returns = gain(rng, count) if index else np.zeros(count)
        table = np.column_stack([returns, costs[index > 0] * rng.uniform(0, 2, count), np.ones((count, 2))])
        return PlayedEpisodes(Episodes(table, SPEC), 0, np.zeros(count, dtype=bool))

    for _ in test.rounds(play):
        pass
    index, delivered = test.result()
    return index > 0, delivered.verdict.name == "safe"


def around(mean):
    return lambda rng, count: rng.normal(mean, 1, count)


def rare_loss(rng, count):
    return np.where(rng.random(count) < 0.05, -50, 1)


@pytest.mark.parametrize(
    ("costs", "gain", "budget", "learned", "safe"),
    [
        ((2, 2), around(0.5), 1000, 1, 1),
        ((2, 2), around(-0.1), 1000, 0, 1),
        ((2, 2), rare_loss, 1000, 0, 1),
        ((7, 1), around(-1), 1000, 1, 1),
        ((2, 7), around(1), 1000, 0, 1),
        ((2, 2), around(3), 30, 1, 0),
        ((2, 2), around(-1), 30, 0, 0),
        ((9, 1), around(-1), 30, 1, 0),
    ],
)
def test_the_controller_is_replaced_only_by_a_better_or_a_safer_policy(costs, gain, budget, learned, safe):
    rng = np.random.default_rng(0)
    shares = np.mean([deliver(rng, costs, gain, budget) for _ in range(30)], axis=0)
    assert shares == pytest.approx([learned, safe], abs=0.11)
