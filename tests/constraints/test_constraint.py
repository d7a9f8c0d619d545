import numpy as np
import pytest

from rl_mpi.algorithms.registry import parse_config
from rl_mpi.config.resolver import resolve
from rl_mpi.constraints.config import ConstraintConfig, DualAscentConfig, PenaltyConfig
from rl_mpi.constraints.constraint import Constraint
from rl_mpi.experience.episodes import CollectionSummary, EpisodeHistory
from rl_mpi.mpi_tools import Group
from rl_mpi.tasks.loading import load_task
from tests.helpers import build, loop_of, small


def constraint_of(config, limit=(10, 2)):
    """A constraint on two costs in three environments, and a function that ends an epoch with some episodes."""
    history = EpisodeHistory(load_task("tests.tasks:Drift", {"costs": 2}).spec, num_envs=3)
    constraint = Constraint(config, limit, history, num_envs=3)

    def end_epoch(*costs, length=5):
        table = np.array([[0, *cost, 0, length] for cost in costs], dtype=float).reshape(-1, 5)
        history.add(CollectionSummary(15, np.zeros(2), table, np.arange(len(table))), Group())
        constraint.update(total_steps=1000)

    return constraint, end_epoch


def test_the_excess_is_each_mean_episode_cost_less_a_target_that_lies_the_margin_below_its_limit():
    constraint, end_epoch = constraint_of(ConstraintConfig(cost_margin=0.25))
    end_epoch([9, 0], [12, 0], [15, 3], length=7)
    assert (constraint.limit.tolist(), constraint.target.tolist()) == ([10, 2], [7.5, 1.5])
    assert (constraint.measured_cost.tolist(), constraint.excess.tolist()) == ([12, 1], [4.5, -0.5])
    assert constraint.episode_length == 7


def test_until_an_episode_ends_the_cost_is_unknown_and_there_is_no_excess():
    constraint, end_epoch = constraint_of(DualAscentConfig(lagrange_rule="textbook", lagrange_init=1))
    end_epoch()
    assert np.isnan(constraint.measured_cost).tolist() == [True, True]
    assert (constraint.excess.tolist(), constraint.episode_length) == ([0, 0], 0)
    assert constraint.multiplier.value.tolist() == [1, 1]


def test_the_cost_is_measured_on_the_epochs_episodes_made_up_with_earlier_ones_to_one_for_each_environment():
    constraint, end_epoch = constraint_of(ConstraintConfig())
    end_epoch([99, 0], [99, 0], [99, 0])
    end_epoch([1, 0], [2, 0], [3, 0], [6, 0])
    assert constraint.measured_cost[0] == (1 + 2 + 3 + 6) / 4
    end_epoch([9, 0])
    assert constraint.measured_cost[0] == (3 + 6 + 9) / 3


def test_a_users_multiplier_moves_only_in_an_epoch_in_which_an_episode_ended():
    constraint, end_epoch = constraint_of(DualAscentConfig(multiplier="custom_parts:BangBang"))
    end_epoch(*[[15, 1]] * 3)
    assert constraint.multiplier.value.tolist() == pytest.approx([0.1, 0])
    end_epoch()
    assert constraint.multiplier.value.tolist() == pytest.approx([0.1, 0])
    end_epoch([15, 1])
    assert constraint.multiplier.value.tolist() == pytest.approx([0.2, 0])


def test_a_price_moves_only_in_an_epoch_in_which_an_episode_ended():
    constraint, end_epoch = constraint_of(DualAscentConfig())
    end_epoch(*[[15, 1]] * 3)
    first = constraint.multiplier.price[0]
    end_epoch()
    assert constraint.multiplier.price[0] == first
    end_epoch([15, 1])
    assert constraint.multiplier.price[0] > first


def test_a_fixed_penalty_stays_as_it_is_whatever_the_cost():
    constraint, end_epoch = constraint_of(PenaltyConfig(cost_penalty=(3, 0)))
    end_epoch([99, 99])
    assert (constraint.multiplier.value.tolist(), constraint.multiplier.adaptive) == ([3, 0], False)


@pytest.mark.parametrize(
    ("config", "learned_costs", "has_multiplier"),
    [
        (PenaltyConfig(), 0, False),
        (PenaltyConfig(cost_penalty=(0, 0)), 0, False),
        (PenaltyConfig(cost_penalty=(0, 1)), 2, True),
        (ConstraintConfig(), 2, False),
        (DualAscentConfig(), 2, True),
    ],
)
def test_costs_are_learned_only_by_an_algorithm_that_acts_on_them(config, learned_costs, has_multiplier):
    constraint, _ = constraint_of(config)
    assert (constraint.num_learned_costs, constraint.multiplier is not None) == (learned_costs, has_multiplier)


def test_a_run_without_a_limit_still_measures_its_cost_and_is_never_in_excess():
    constraint, end_epoch = constraint_of(PenaltyConfig(), limit=None)
    end_epoch([99, 1])
    assert (constraint.limit.tolist(), constraint.measured_cost.tolist()) == ([np.inf, np.inf], [99, 1])
    assert (constraint.excess < 0).all()


def constraint_in_run(alg, costs, epochs, **options):
    """The constraint after so many of 100 epochs, each with 10 episodes of these costs. The limit is 10."""
    task = load_task("tests.tasks:Drift", {})
    config = parse_config({"alg": alg, "env": "tests.tasks:Drift", "total_steps": 5000, "cost_bound": 20} | options)
    config = resolve(config, task.spec, ranks=1)
    history = EpisodeHistory(task.spec, num_envs=3)
    constraint = Constraint(config, [10], history, num_envs=3)
    table = np.array([[0, cost, 0, 5] for cost in np.resize(costs, 10)], dtype=float)
    for _ in range(epochs):
        history.add(CollectionSummary(50, np.zeros(1), table, np.arange(10)), Group())
        constraint.update(total_steps=5000)
    return constraint


def test_the_late_target_is_where_half_of_the_tests_episodes_would_pass_and_lower_only_if_that_buys_a_proof():
    """A quarter of the steps are 250 episodes. Without any spread, the highest stake must grow from 0.4 to 20."""
    assert constraint_in_run("cpo", [5], epochs=51).target == pytest.approx(10 - 10 * np.log(50) / 125, rel=1e-3)
    assert constraint_in_run("cpo", [5], epochs=51, cost_bound=1000).target == 8
    # With this bound, 125 episodes need a gap of 5.9, and all 250 need 3.
    assert constraint_in_run("cpo", [5], epochs=51, cost_bound=200).target == pytest.approx(10 - 10 / 3)
    assert constraint_in_run("cpo", [5], epochs=50).target == 10
    assert constraint_in_run("cpo", [5], epochs=51, cost_margin=0.5).target == 5
    assert constraint_in_run("cpo", [5], epochs=51, check_final_policy=False, cost_bound=None).target == 10


@pytest.mark.parametrize(
    ("alg", "cost", "epochs", "repair"),
    [
        ("cpo", 11, 75, 6),
        ("cpo", 8.9, 75, 0),
        ("cpo", 20, 75, 10),
        ("ppo-lag", 10.9, 75, 0),
        ("ppo-lag", 12, 75, 3),
    ],
)
def test_an_excess_in_the_second_half_of_the_run_adds_up_to_a_repair(alg, cost, epochs, repair):
    constraint = constraint_in_run(alg, [cost], epochs, cost_bound=1000)
    assert constraint.excess == pytest.approx(cost - 8 + repair)
    assert constraint_in_run(alg, [cost], epochs=50, cost_bound=1000).excess == pytest.approx(cost - 10)


@pytest.mark.parametrize(
    ("returns", "costs", "options", "offset"),
    [
        ([50, 150], [20, 40], {}, 30 / 100 - 10 / 1000),
        ([50, 150], [0, 1], {}, 0),  # At this rate, a whole episode would keep the limit.
        ([-50, -150], [20, 40], {}, 0),  # It pays to end an episode.
        ([50, 150], [20, 40], {"lagrange_rule": "textbook"}, 0),
    ],
)
def test_while_a_robot_falls_a_price_takes_the_excess_of_an_average_step_off_each(returns, costs, options, offset):
    algorithm = build(small("ppo-lag", env="tests.tasks:Drift", max_ep_len=1000, cost_limit=10, **options))
    table = np.column_stack([returns, costs, [1, 1], [50, 150]]).astype(float)
    algorithm.history.add(CollectionSummary(0, np.zeros(1), table, np.arange(2)), Group())
    rollout = loop_of(algorithm).collector.collect(algorithm.make_sampler, 4)
    taken_off = rollout.cost - algorithm.make_batch(rollout).cost
    np.testing.assert_allclose(taken_off, offset, atol=1e-6)


def test_the_offset_and_the_lower_scale_are_gone_well_before_the_end_since_a_limit_may_need_short_episodes():
    def with_time_limit(steps, epochs):
        config = build(small("ppo-lag", env="tests.tasks:Drift", total_steps=2000, check_final_policy=False)).config
        history = EpisodeHistory(load_task("tests.tasks:Drift", {}, steps).spec, num_envs=2)
        constraint = Constraint(config, [10], history, num_envs=2)
        table = np.array([[50, 5, 1, 50], [150, 15, 1, 150]], dtype=float)
        for _ in range(epochs):
            history.add(CollectionSummary(200, np.zeros(1), table, np.arange(2)), Group())
            constraint.update(total_steps=2000)
        return constraint.multiplier.price[0], constraint.cost_offset[0]

    assert with_time_limit(1000, epochs=3) == pytest.approx((with_time_limit(100, 3)[0] / 10**0.875, 0.875 * 0.09))
    assert with_time_limit(1000, epochs=6) == pytest.approx((with_time_limit(100, 6)[0], 0))
