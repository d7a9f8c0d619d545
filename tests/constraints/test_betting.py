import itertools
import math

import numpy as np
import pytest

from experiments.certificates import LIMIT, SHAPES, is_certified, with_mean
from rl_mpi.constraints import betting


def test_the_game_is_exactly_fair_when_the_mean_equals_the_limit():
    """The expected wealth, summed over all outcomes of five episodes, is the first wealth."""
    chances = {0.0: 0.5, 4.0: 0.3, 9.0: 0.2}
    expected = sum(
        math.prod(map(chances.get, costs)) * math.exp(betting.log_wealth(np.array(costs), limit=3, bound=10))
        for costs in itertools.product(chances, repeat=5)
    )
    assert expected == pytest.approx(1)


def test_the_upper_bound_is_the_lowest_limit_that_passes_and_lies_above_the_exact_one_for_no_cost():
    bound = betting.upper_bound(np.zeros(300), 1, 0.95)
    assert [betting.is_shown_below(np.zeros(300), bound * factor, 1, 0.95) for factor in (0.999, 1)] == [False, True]
    assert 1 - 0.05 ** (1 / 300) < bound < 1.4 * (1 - 0.05 ** (1 / 300))


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("name", SHAPES)
def test_a_mean_just_above_the_limit_is_rarely_certified_and_half_the_limit_mostly_is(name):
    (shape, bound), rng = SHAPES[name], np.random.default_rng(0)
    above, half = with_mean(shape, bound, 1.01 * LIMIT), with_mean(shape, bound, 0.5 * LIMIT)
    assert sum(is_certified(rng.choice(above, 1000), bound) for _ in range(100)) <= 5
    assert sum(is_certified(rng.choice(half, 10_000), bound) for _ in range(10)) >= 8


def test_a_mean_that_leaves_the_needed_gap_is_certified_in_time():
    gap = betting.gap_needed(np.array(20.0), np.array(25.0), np.array(1000.0), 0.95, episodes=2500)
    assert betting.is_shown_below(25 - gap + np.resize([-20.0, 20.0], 2500), 25, 1000, 0.95)
