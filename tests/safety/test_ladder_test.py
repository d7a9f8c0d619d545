"""The test that ends a run with a range of limits, on simulated policies whose costs are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.ladders import all_or_nothing, rising, simulate
from rl_mpi.constraints.betting import STAKES, WEIGHTS, Bet
from rl_mpi.policies.episode_runner import PlayedEpisodes
from rl_mpi.safety.ladder_curve import LADDER
from rl_mpi.safety.ladder_test import GRIDS, grid_of


def exact(rng, mean, size):
    return np.full(size, mean)


def true_costs(test, mean_at):
    return {limit: mean_at(LADDER[attempt.rung]) for limit, attempt in test.frontier().items()}


def test_a_grid_has_the_ends_and_the_round_limits_between_them():
    assert grid_of(5, 50, GRIDS[0]) == [50, 25, 10, 5]
    assert grid_of(0.017, 0.11, GRIDS[0]) == [0.11, 0.1, 0.05, 0.025, 0.017]


@given(st.floats(1e-9, 1e9), st.floats(1.001, 1000), st.sampled_from(GRIDS))
def test_a_grid_falls_from_end_to_end_in_small_steps(low, ratio, round_numbers):
    limits = np.array(grid_of(low, low * ratio, round_numbers))
    assert (limits[0], limits[-1]) == (low * ratio, low)
    steps = limits[:-1] / limits[1:]
    assert steps.min() > 1
    assert steps.max() < 2.5001


@pytest.mark.parametrize(("low", "high", "bound"), [(0, 0, 20), (2, 2, 20), (1, 3, 20), (0, 6, 100)])
def test_the_planned_episodes_are_those_that_a_favourite_stake_takes(low, high, bound):
    def takes(favourite):
        bet = Bet(4, bound, 0.05, favourite)
        return next((n for n in range(2, 2000, 2) if bet.is_won(np.resize([low, high], n))), np.inf)

    planned = Bet(4, bound, 0.05).episodes_to_win(np.array((low + high) / 2), np.array((high - low) / 2))
    assert planned == pytest.approx(min(map(takes, range(6))), rel=0.15, abs=2)


def test_many_episodes_give_a_fine_grid_with_every_cost_just_below_its_limit():
    test = simulate(exact, rising, 100, 50_000, np.random.default_rng(0))
    costs = true_costs(test, rising)
    assert len(costs) > 20
    assert all(0.95 * limit < cost < limit for limit, cost in costs.items())
    assert test.steps_played <= 50_000


def test_few_episodes_show_the_highest_limits_of_a_coarse_grid():
    test = simulate(exact, rising, 1000, 1200, np.random.default_rng(0))
    assert list(test.frontier()) == [10, 25, 50][-len(test.frontier()) :]
    assert 25 in test.frontier()
    assert test.steps_played <= 1200
    fallback = test.likeliest_for_lowest_limit()
    assert 2.3 < rising(LADDER[fallback.rung]) <= 2.55
    assert not fallback.test.may_pass


def test_a_limit_out_of_reach_takes_no_episodes_from_the_others():
    def with_floor(position):
        return max(rising(position), 12)

    costs = true_costs(simulate(exact, with_floor, 100, 5000, np.random.default_rng(0)), with_floor)
    assert min(costs) > 12
    assert all(cost > 0.9 * limit for limit, cost in costs.items() if limit >= 25)


def test_no_episodes_show_nothing():
    test = simulate(exact, rising, 100, 50, np.random.default_rng(0))
    assert (test.steps_played, test.frontier()) == (0, {})
    assert LADDER[test.likeliest_for_lowest_limit().rung] == pytest.approx(-1)


def test_a_higher_limit_keeps_a_safer_policy_that_earns_more():
    test = simulate(exact, rising, 100, 3000, np.random.default_rng(0), earns=lambda cost: -abs(cost - 8))
    assert all(cost == pytest.approx(8, abs=1) for limit, cost in true_costs(test, rising).items() if limit >= 10)


def test_all_the_bets_are_made_with_one_wealth():
    """The wealth is recomputed here from the definition of the bet."""
    attempts = simulate(all_or_nothing, rising, 100, 20_000, np.random.default_rng(1)).attempts
    wealth = 1.0
    for attempt in attempts:
        assert 1 - attempt.test.claim.confidence == pytest.approx(0.05 * wealth)
        weights = (WEIGHTS + np.eye(len(STAKES))[attempt.test.claim.favourites[0]]) / 2
        gains = (attempt.limit - attempt.test.costs) / (100 - attempt.limit)
        wealth *= min(weights @ np.prod(1 + gains * STAKES, axis=0), 1)
    assert wealth < 0.9
    assert len({attempt.test.seed for attempt in attempts}) == len(attempts)


def test_a_reopened_bet_bears_the_losses_of_later_ones():
    test = simulate(exact, rising, 100, 1500, np.random.default_rng(0))
    first, loser = test.attempts[0], test.attempts[-1]
    costly = np.full_like(loser.test.costs, 2 * loser.limit)
    loser.test.played = loser.test.played._replace(episodes=loser.test.played.episodes.with_costs(costly))
    test.allow_for(np.array([[200.0]]))
    assert not test.passed

    def play(_rung, _seed, _purpose, numbers):
        episodes = first.test.played.episodes
        return PlayedEpisodes(
            replace(episodes, table=episodes.table[[0] * len(numbers)]), 0, np.zeros(len(numbers), bool)
        )

    test.steps = 3000
    playing = next(test.rounds(play))
    left = np.exp(loser.test.claim.bet.log_wealth(costly[:, 0]))
    assert left < 0.5
    assert (playing.limit, 1 - playing.test.claim.confidence) == (50, pytest.approx(0.05 * left))
