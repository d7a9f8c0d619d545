import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl_mpi.constraints.advantage import lagrangian_advantage
from rl_mpi.constraints.config import DualAscentConfig, PIDConfig
from rl_mpi.constraints.constraint import Constraint
from rl_mpi.constraints.lagrangian import Multiplier, PIDMultiplier
from rl_mpi.experience.episodes import EpisodeHistory
from rl_mpi.mpi_tools import Group
from rl_mpi.tasks.loading import load_task
from tests.helpers import build, next_batch, small


def multiplier_of(config, *limit):
    spec = load_task("tests.tasks:Drift", {"costs": len(limit)}).spec
    return Constraint(config, limit, EpisodeHistory(spec, num_envs=1), num_envs=1).multiplier


def values(multiplier, costs):
    history = []
    for cost in costs:
        multiplier.update(np.reshape(cost, (-1, 1)))
        history.append(multiplier.value.item())
    return history


def test_dual_ascent_sums_the_relative_excess_and_stays_above_zero():
    multiplier = multiplier_of(DualAscentConfig(lagrange_lr=0.1, lagrange_damping=0), 10)
    assert values(multiplier, [15, 500, 10, 0, 0, 12]) == pytest.approx([0.05, 0.15, 0.15, 0.05, 0, 0.02])


def test_pid_adds_the_excess_its_sum_and_only_its_rises():
    multiplier = PIDMultiplier([10], margin=0, initial=0, cap=9, kp=1, ki=0.1, kd=2)
    assert values(multiplier, [12, 15, 11]) == pytest.approx([0.2 + 0.02, 0.5 + 0.07 + 0.6, 0.1 + 0.08])


def test_a_margin_aims_below_the_limit():
    multiplier = multiplier_of(DualAscentConfig(cost_margin=0.2, lagrange_init=1), 25)
    at_target, at_limit = values(multiplier, [20, 25])
    assert at_target == 1 < at_limit


def test_a_limit_of_zero_is_a_limit():
    multiplier = multiplier_of(DualAscentConfig(lagrange_lr=0.1, lagrange_damping=0), 0)
    assert values(multiplier, [0.01, 0]) == pytest.approx([0.1, 0.1])


def test_each_cost_has_its_own_multiplier():
    multiplier = multiplier_of(PIDConfig(lagrange_init=0), 1, 100)
    multiplier.update(np.array([[50, 50]]))
    assert multiplier.value[0] > 0 == multiplier.value[1]


def test_a_multiplier_stuck_at_its_cap_warns_once_and_does_not_wind_up(caplog):
    multiplier = PIDMultiplier([10], margin=0, initial=0, cap=2, kp=0.5, ki=0.1)
    assert values(multiplier, [100] * 500)[-1] == pytest.approx(2)
    assert caplog.text.count("--lagrange-max") == 1
    assert values(multiplier, [10]) == pytest.approx([1.5])


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=30), st.sampled_from([2**-10, 2**10]))
def test_the_multiplier_is_bounded_and_blind_to_the_costs_unit(costs, unit):
    plain, scaled = (PIDMultiplier([5 * u], margin=0.1, initial=0, cap=1, kp=0.3, ki=0.2, kd=0.1) for u in (1, unit))
    history = values(plain, costs)
    assert history == pytest.approx(values(scaled, np.array(costs) * unit))
    assert 0 <= min(history) <= max(history) <= 1


@pytest.mark.parametrize("config", [DualAscentConfig, PIDConfig])
def test_the_multiplier_finds_the_dual_optimum(config):
    """The maximiser of a (2 - a) - m a is 1 - m / 2, which costs 0.6 at m = 0.8."""
    multiplier = multiplier_of(config(lagrange_rule="additive"), 0.6)
    for _ in range(1000):
        multiplier.update(1 - multiplier.value[None] / 2)
    assert multiplier.value.item() == pytest.approx(0.8, abs=1e-3)


def test_a_rare_cost_is_held_to_its_limit_on_average():
    """An episode costs 1 with a chance that falls as the multiplier rises. Four episodes end an epoch."""
    multiplier, rng, chances = (
        multiplier_of(DualAscentConfig(lagrange_rule="additive"), 0.05),
        np.random.default_rng(0),
        [],
    )
    for _ in range(4000):
        chances.append(0.5 * np.exp(-multiplier.value.item()))
        multiplier.update(1.0 * (rng.random((4, 1)) < chances[-1]))
    assert np.mean(chances[1000:]) == pytest.approx(0.05, rel=0.15)


def test_a_fixed_penalty_weighs_reward_and_cost_in_their_own_units():
    batch = next_batch(build(small("ppo-lag")))
    batch.scaled_advantages, batch.scale = torch.tensor([[1.0, 1.0]]), torch.tensor([10.0, 2.0])
    advantage = lagrangian_advantage(batch, Multiplier([3]), Group(), standardised=False)
    assert (advantage * batch.scale[0]).item() == pytest.approx(10 - 3 * 2)
