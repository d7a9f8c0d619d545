"""Learning on tasks whose answers are known."""

import pytest
import torch

from rl_mpi.mpi_tools import Group
from rl_mpi.runs.evaluation import play_episodes
from rl_mpi.seeding import Purpose
from tests.helpers import small, trained

QUICK = {"num_envs": 32, "steps_per_epoch": 256, "pi_lr": 0.01, "vf_lr": 0.01, "train_pi_iterations": 4}


def throttle(alg, epochs=120, **options):
    options = small(alg, env="tests.tasks:Throttle", total_steps=256 * epochs, **QUICK, **options)
    algorithm = trained(options | {"pi_mini_batches": 1})
    return algorithm.spec.actions.decode(algorithm.actor.act(torch.zeros(1, 1), None).detach().numpy()).item()


@pytest.mark.parametrize("alg", ["iwpg-lag", "iwpg-pid", "ppo-lag", "ppo-pid"])
@pytest.mark.parametrize(("limit", "best_action"), [(0.3, 0.3), (5.0, 1.0)])
def test_stops_at_the_limit_only_when_it_binds(alg, limit, best_action):
    assert throttle(alg, cost_limit=limit) == pytest.approx(best_action, abs=0.05)


def test_the_unconstrained_control_breaks_the_limit():
    assert throttle("ppo", 40, cost_limit=0.3) == pytest.approx(1, abs=0.05)


def test_a_fixed_penalty_finds_the_penalised_optimum():
    """a (2 - a) - 1.6 a is largest at 0.2."""
    assert throttle("ppo", 40, cost_penalty=1.6) == pytest.approx(0.2, abs=0.05)


def delayed_return(**options):
    algorithm = trained(small("ppo", env="tests.tasks:Delayed", total_steps=256 * 20, **QUICK, **options))
    how = {"count": 200, "seed": 0, "purpose": Purpose.EVALUATION_EPISODE, "stochastic": True}
    return play_episodes(algorithm.actor, algorithm.task, Group(), **how).returns.mean()


@pytest.mark.parametrize(
    "options", [{}, {"adv_estimation_method": "plain"}, {"adv_estimation_method": "vtrace"}, {"shared_weights": True}]
)
def test_a_late_reward_is_credited_to_its_cause(options):
    assert delayed_return(**options) > 0.9


def test_without_discounting_the_future_in_it_is_not():
    assert delayed_return(gamma=0) < 0.75
