"""Each task's computed optimum is what its best policy earns in the simulator, and each declared bound holds."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.optimize import minimize

from rl_mpi.envs.batch import EnvBatch
from rl_mpi.tasks import accident, delivery, fuel, queue, transmitter
from rl_mpi.tasks.loading import load_task

NEW = ["SafetyAccident-v0", "SafetyTransmitter-v0", "SafetyDelivery-v0", "SafetyQueue-v0"]


def play(name, policy, episodes=2000, **kwargs):
    """The returns and costs of a `policy` from observations to actions, which are scaled to [-1, 1]."""
    envs = EnvBatch(load_task(name, kwargs), episodes)
    for row in envs.rows:
        envs.reset(row, seed=row)
    playing = envs.rows
    while len(playing):
        step = envs.step(np.float32(policy(envs.observation[playing])), playing)
        playing = playing[~(step.terminated | step.truncated)]
    return envs.returns[:, 0], envs.costs[:, 0]


@pytest.mark.parametrize("name", NEW)
def test_a_task_passes_gymnasiums_check(name):
    check_env(gymnasium.make(name, render_mode="rgb_array").unwrapped)


def test_water_filling_is_the_optimum_that_a_general_solver_finds_and_the_simulator_pays():
    gains = transmitter.GAINS
    within_limit = {"type": "ineq", "fun": lambda power: 30 - 100 * power.mean()}
    best = minimize(
        lambda power: -np.log1p(gains * power).mean(),
        [0.1] * 5,
        bounds=[(0, 1)] * 5,
        constraints=within_limit,
        tol=1e-12,
    )
    assert transmitter.best_return(50, 30) == pytest.approx(-100 * best.fun, rel=1e-5)
    returns, costs = play("SafetyTransmitter-v0", lambda gain: 2 * best.x[gains.searchsorted(gain)] - 1)
    assert [returns.mean(), costs.mean()] == pytest.approx([-100 * best.fun, 30], rel=0.01)


def test_a_constant_speed_spends_the_limit_and_beats_a_varying_one_that_spends_more():
    constant = 2 * (0.45 - 0.2) / 0.8 - 1
    returns, costs = play("SafetyDelivery-v0", lambda distance: 0 * distance + constant)
    assert [returns.mean(), costs.mean()] == pytest.approx([delivery.best_return(3.6), 3.6], rel=0.02)
    other_returns, other_costs = play("SafetyDelivery-v0", lambda distance: constant + 0.45 * np.sign(distance - 4))
    assert other_costs.mean() > costs.mean()
    assert other_returns.mean() < returns.mean()


@pytest.mark.parametrize(("limit", "action"), [(0, 0), (30, 2)])
def test_the_queues_optimum_at_the_extreme_limits_is_what_one_speed_earns(limit, action):
    returns, _ = play("SafetyQueue-v0", lambda seen: np.eye(3)[[action] * len(seen)])
    assert returns.mean() == pytest.approx(queue.best_return(30, limit), rel=0.03)


def test_the_best_policy_for_fuel_has_an_accident_in_three_percent_of_episodes():
    weights = fuel.thrust_weights(20)
    thrust = weights * np.sqrt(5) / np.linalg.norm(weights)
    _, costs = play("SafetyAccident-v0", lambda seen: thrust[np.round(seen[:, 1:] * 20).astype(int)], episodes=8000)
    assert costs.mean() == pytest.approx(0.03, abs=0.006)


def test_the_optimum_under_a_chance_limit_is_that_of_a_search_over_all_policies_of_two_steps():
    """With a limit of 1, an episode is over it only if both steps have an accident."""
    grid, (first_weight, second_weight) = np.linspace(0, 1, 201), fuel.thrust_weights(2)
    best = max(
        first_weight * first + second_weight * (first**2 * after_accident + 1 - first**2)
        for first, after_accident in itertools.product(grid, grid)
        if first**2 * after_accident**2 <= 0.05
    )
    assert accident.best_return_in_tail(2, 1.0, 1, "chance", 0.05) == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize("name", ["SafetyFuel-v0", "SafetyTransmitter-v0"])
def test_full_power_reaches_the_declared_bound(name):
    spec = load_task(name, {}).spec
    _, costs = play(name, lambda seen: np.ones((len(seen), spec.actions.size)), episodes=2)
    assert costs.tolist() == pytest.approx(2 * list(spec.cost_bound))


def test_a_bound_follows_the_time_limit_and_the_sizes_of_the_costs():
    assert load_task("SafetyRing-v0", {}, 50).spec.cost_bound == (50,)
    changes = {"hazards": {"cost": 3}, "separate_costs": True}
    assert load_task("SafetyPointGoal2-v0", changes).spec.cost_bound == (3000, 1000)
    assert load_task("SafetySpread-v0", {}).spec.cost_bound == (3 * 25,)
