"""The price steers an imagined learner, which moves towards the best policy for the present price.

Its return is 2 sqrt(cost). So the best policy has the cost 1 / price², and the limit 4 needs the price 0.5.
"""

import numpy as np
import pytest

from rl_mpi.constraints.price import PriceMultiplier, lengthening_to
from rl_mpi.constraints.target import NoiseGap


def steered(
    *, limit=4.0, epochs=200, rewards=1.0, costs=1.0, shift=0.0, chance=1.0, spread=0.0, noise_cost=0.0, is_noise=False
):
    """The learner's last cost, and the last price, both in the unscaled units. A cost comes with this `chance`."""
    multiplier, rng = PriceMultiplier(np.array([limit * costs]), ki=12, kp=1, kd=0), np.random.default_rng(0)
    multiplier.target, cost, episodes = np.array([limit * costs]), 1.0, 200_000 // epochs
    for epoch in range(epochs):
        returns = (2 * np.sqrt(cost) + shift + np.linspace(-spread, spread, episodes)[:, None]) * rewards
        spent = (cost + noise_cost) * costs * (rng.random((episodes, 1)) < chance) / chance
        multiplier.steer(returns, spent, 1 / epochs, progress=(epoch + 1) / epochs, due_to_noise=np.array([is_noise]))
        price = multiplier.price[0] * costs / rewards
        cost += (min(1 / max(price, 1e-9) ** 2, 20) - cost) * (1 - np.exp(-20 / epochs))
    return cost, price


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"rewards": 1e6},
        {"rewards": 1e-3},
        {"costs": 1e6},
        {"costs": 1e-3},
        {"shift": -1000},
        {"epochs": 50},
        {"epochs": 800},
    ],
    ids=str,
)
def test_it_finds_the_true_price_in_any_units_and_with_any_length_of_an_epoch(changes):
    assert steered(**changes) == pytest.approx((4, 0.5), rel=0.02)


def test_a_rare_cost_settles_at_its_limit_although_most_epochs_have_none():
    assert steered(epochs=2000, chance=0.005)[0] == pytest.approx(4, rel=0.2)


def test_a_limit_that_does_not_bind_has_the_price_0():
    assert steered(limit=100) == pytest.approx((20, 0))


def test_a_limit_of_0_drives_the_cost_down():
    assert steered(limit=0, spread=0.5)[0] < 0.05


def test_the_cost_of_the_noise_itself_does_not_wind_the_price_up(caplog):
    assert 2 * steered(noise_cost=10, is_noise=True)[1] < steered(noise_cost=10)[1]
    assert caplog.text.count("has reached its highest level") == 1


def prices_under_a_steady_excess(progresses, unit=1.0):
    """The returns spread by 2 and the cost stays at 100, so the scale is 2 / 100."""
    multiplier = PriceMultiplier(np.array([unit]), ki=1000, kp=0, kd=0)
    multiplier.target, prices = np.array([unit]), []
    returns, costs = np.array([[-2.0], [2.0]]), np.full((2, 1), 100 * unit)
    for progress in progresses:
        multiplier.steer(returns, costs, 0.1, progress=progress, due_to_noise=np.array([False]))
        prices.append(multiplier.price[0] * unit)
    return prices


@pytest.mark.parametrize("unit", [1e-3, 1, 1e6])
def test_however_high_the_cost_is_the_price_stays_moderate_early_in_a_run(unit):
    levels = np.array([1.5, 1.5 + 2.5 / 8, 4, 4])
    expected = 2 / 100 * (np.exp(levels) - np.exp(-5))
    assert prices_under_a_steady_excess([0, 0.3, 0.6, 1], unit) == pytest.approx(expected)


def test_a_run_that_is_extended_keeps_a_price_above_the_ceiling():
    at_end, when_extended = prices_under_a_steady_excess([1, 0.2])
    assert when_extended == pytest.approx(at_end)


def test_a_policy_that_starts_above_its_limit_gets_its_first_scale_from_the_spreads():
    prices = []
    for limit in 4.0, 20.0:
        multiplier, costs = PriceMultiplier(np.array([limit]), ki=0, kp=0, kd=0), np.array([[9.0], [11.0]])
        multiplier.start(np.array([-3.0, 3.0]), costs)
        multiplier.target = np.array([limit])
        multiplier.steer(np.array([[-3.0], [3.0]]), costs, 0.01, progress=0.01, due_to_noise=np.array([False]))
        prices.append(multiplier.price[0])
    assert prices == pytest.approx(np.array([3 / 1, 3 / 20]) * (np.exp(-1.5) - np.exp(-5)))


@pytest.mark.parametrize(
    ("noise_free", "spread", "progress", "expected"),
    [(90, 0, 1, True), (97, 0, 1, False), (90, 100, 0.4, True), (90, 100, 1, False)],
)
def test_late_in_a_run_an_excess_is_put_down_to_noise_only_on_clear_evidence(noise_free, spread, progress, expected):
    gap, signs = NoiseGap(1), np.resize([-1.0, 1.0], (400, 1))
    gap.add(100 + spread * signs, noise_free + spread * signs, elapsed=0.01)
    assert gap.excess_is_due_to_noise(np.array([95.0]), progress) == expected


@pytest.mark.parametrize(
    ("returns", "lengths", "expected"),
    [
        ([80, 210, 290], [50, 100, 150], 10),  # A robot that falls.
        ([-50, -100, -150], [50, 100, 150], 1),  # A goal that ends the episode, and a penalty for time.
        ([1, 1, 1], [50, 100, 150], 1),
        ([80, 210, 290], [100, 100, 100], 1),
    ],
)
def test_episodes_are_expected_to_reach_the_time_limit_only_if_longer_ones_earn_more(returns, lengths, expected):
    assert lengthening_to(1000, np.array(returns), np.array(lengths)) == expected
