"""An algorithm is built from spaces and a config, and learns with no environment and no run directory."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from rl_mpi import UsageError
from rl_mpi.algorithms.off_policy.base import OffPolicyAlgorithm
from rl_mpi.extend import PPO, SAC, PPOConfig, Rollout, SACConfig, Sample, TaskSpec
from tests.helpers import ONLINE_ALGORITHMS, weights

SPEC = TaskSpec(Box(-1, 1, (3,)), Box(-1, 1, (1,)), num_costs=1, cost_limit=(1.0,), max_ep_len=1)


def bandit_rollout(envs=2):
    """Episodes of one step, whose reward is the action."""
    seen, action, always = torch.randn(64, envs, 3), torch.randn(64, envs, 1), torch.ones(64, envs, 1, dtype=torch.bool)
    signal = torch.cat([action, action.square()], dim=-1)
    return Rollout(seen, action, signal, seen, always, always, log_prob=-action[..., 0].square() / 2 - 0.919)


def bandit_sample(signals):
    seen, action = torch.randn(64, 3), 2 * torch.rand(64, 1) - 1
    signal = torch.cat([action, action.square()], dim=-1)[:, :signals]
    return Sample(seen, action, signal, 0 * signal, seen)


def mean_action(algorithm):
    seen = torch.randn(100, 3)
    return algorithm.actor.act(seen, algorithm.actor.initial_state(100), None)[0].mean().item()


def test_ppo_follows_the_reward_in_a_batch():
    algorithm = PPO(PPOConfig(num_envs=2), SPEC)
    metrics = algorithm.update(algorithm.make_batch(bandit_rollout()))
    assert metrics["KL"] > 0
    assert mean_action(algorithm) > 0.1


def test_sac_follows_the_reward_in_its_samples():
    algorithm = SAC(SACConfig(hidden_sizes=(32,)), SPEC)
    for _ in range(150):
        algorithm.update(algorithm.make_batch(bandit_sample(signals=1)))
    assert mean_action(algorithm) > 0.5


@pytest.mark.parametrize("alg", [alg for alg, entry in ONLINE_ALGORITHMS.items() if not entry.config.multi_agent])
def test_every_algorithm_for_one_agent_learns_from_experience_that_it_is_given(alg):
    entry = ONLINE_ALGORITHMS[alg]
    algorithm = entry.algorithm(entry.config(num_envs=2, hidden_sizes=(4,)), SPEC)
    before = weights(algorithm.actor)
    if isinstance(algorithm, OffPolicyAlgorithm):
        for _ in range(algorithm.config.policy_delay):
            algorithm.learn(bandit_sample(signals=1 + algorithm.constraint.num_learned_costs))
    else:
        algorithm.learn(bandit_rollout())
    assert not torch.equal(weights(algorithm.actor), before)


def test_a_rollout_of_another_width_is_refused():
    with pytest.raises(UsageError, match="has 3 environments, and num_envs gives this rank 2"):
        PPO(PPOConfig(num_envs=2), SPEC).make_batch(bandit_rollout(envs=3))


def test_a_mask_cannot_stand_in_for_the_rows_of_a_minibatch():
    steps = PPO(PPOConfig(num_envs=2), SPEC).make_batch(bandit_rollout()).flatten()
    with pytest.raises(RuntimeError, match="index"):
        _ = steps[steps.reward > 0].action


@pytest.mark.parametrize("scale_rewards", [False, True])
def test_the_textbooks_multiplier_is_in_the_tasks_units_whatever_the_critics_learn(scale_rewards):
    config = ONLINE_ALGORITHMS["sac-lag"].config(lagrange_rule="textbook", lagrange_init=3, scale_rewards=scale_rewards)
    algorithm = SAC(config, SPEC)
    algorithm.signal_scale.variance = np.array([4.0, 25.0])
    algorithm.begin_epoch()
    units = torch.tensor([2.0, 5.0] if scale_rewards else [1.0, 1.0])
    lagrangian = algorithm.lagrangian((torch.tensor([10.0, 1.0]) / units).view(2, 1, 1))
    assert (lagrangian * units[0]).item() == pytest.approx(10 - 3 * 1)
