"""The prices of a range of limits."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl_mpi import UsageError
from rl_mpi.constraints.price_curve import PriceCurve
from rl_mpi.envs.positions import KNOTS, draw_position, nearest_knot
from tests.helpers import build, loop_of, next_batch, next_sample, small, trained

PRICES = 8.0, 4.0, 2.0, 1.0


def curve_of(prices):
    return PriceCurve([SimpleNamespace(price=np.array([price])) for price in prices], column=0)


def with_prices(algorithm):
    for knot, price in zip(algorithm.multiplier._knots, PRICES, strict=True):
        knot.price = np.array([price])
    return algorithm


def expected_price(position):
    """The prices of PRICES halve from knot to knot."""
    return 8 * 0.5 ** (1.5 * (position + 1))


def test_each_knot_gets_a_quarter_of_the_episodes():
    positions = np.array([draw_position(seed) for seed in range(4000)])
    assert np.bincount(nearest_knot(positions)) / 4000 == pytest.approx([0.25] * 4, abs=0.02)
    assert (positions.min(), positions.max()) == (-1, 1)


@given(st.lists(st.just(0.0) | st.floats(1e-6, 1e6), min_size=4, max_size=4), st.floats(-1, 1), st.floats(1e-3, 1e3))
def test_a_price_lies_between_those_of_its_knots_in_any_units(prices, position, unit):
    curve, left = curve_of(prices), min(int(1.5 * (position + 1)), 2)
    assert curve.price_of(KNOTS[:, None]) == pytest.approx(prices, rel=1e-9)
    price, slack = curve.price_of(np.array([position])), 1e-9 * max(prices)
    assert min(prices[left : left + 2]) - slack <= price <= max(prices[left : left + 2]) + slack
    assert curve_of(unit * np.array(prices)).price_of(np.array([position])) == pytest.approx(unit * price)


def test_a_method_that_wants_one_price_is_told_why_there_is_none():
    with pytest.raises(UsageError, match="each step has its own price"):
        _ = curve_of(PRICES).value


def test_each_steps_advantage_is_at_the_price_of_its_episode():
    algorithm = with_prices(build(small("ppo-lag", cost_limit_range=(1, 8), standardize_advantages=False)))
    batch = next_batch(algorithm, steps=64)
    position = batch.observation[..., -1]
    assert (position[1:] != position[:-1])[~batch.ended[:-1]].sum() == 0
    assert len(position.unique()) > 10
    reward, cost, price = batch.reward_advantage, batch.cost_advantage[..., 0], expected_price(position)
    expected = (reward - price * cost) / (reward.var(correction=0) + price**2 * cost.var(correction=0)).sqrt()
    torch.testing.assert_close(algorithm.policy_advantage(batch), expected, atol=0.01, rtol=0.01)


def test_each_replayed_row_is_judged_at_the_price_of_its_episode():
    algorithm = with_prices(trained(small("td3-lag", cost_limit_range=(1, 8), scale_rewards=False)))
    position = next_sample(algorithm).observation[:, -1]
    lagrangian = algorithm.lagrangian(torch.ones(2, 1, len(position)))[0]
    torch.testing.assert_close(lagrangian, 1 - expected_price(position), atol=0.02, rtol=0)


def test_the_knots_find_the_prices_of_a_known_optimum():
    """With the reward a (2 - a) and the cost a, the price 2 - 2 d buys the cost d."""
    options = {"env": "tests.tasks:Throttle", "total_steps": 40_000, "steps_per_epoch": 256, "num_envs": 16}
    algorithm = build({"alg": "ppo-lag", "cost_limit_range": (0.3, 0.8), "hidden_sizes": (16,), **options})
    rows = [loop_of(algorithm).train_epoch() for _ in range(algorithm.config.num_epochs)][-40:]
    for knot, limit in enumerate(np.geomspace(0.2, 0.8, 4)):
        assert np.mean([row[f"Knot{knot}/EpCosts"] for row in rows]) == pytest.approx(limit, rel=0.1)
        assert np.mean([row[f"Knot{knot}/Price"] for row in rows]) == pytest.approx(2 - 2 * limit, abs=0.2)
