import numpy as np
import pytest
import torch

from rl_mpi import UsageError
from rl_mpi.algorithms.off_policy.td3 import TD3, TD3Config
from rl_mpi.constraints.config import ConstraintConfig
from rl_mpi.experience.replay import Sample
from rl_mpi.tasks.loading import load_task
from tests.helpers import build, leaves, loop_of, next_sample, restore, small, trained, weights, whole_state


def at_the_origin(algorithm):
    """A batch of zeros, for which every algorithm draws the same noise."""
    zeros, rng = torch.zeros(16, 2), np.random.default_rng(0)

    def noise(width):
        return rng.standard_normal((16, width), np.float32)

    return algorithm.make_batch(Sample(zeros, zeros, zeros, zeros, zeros, items=np.arange(16)), noise)


@pytest.mark.parametrize("compiled_update", [True, False])
def test_a_priority_is_the_error_of_the_stored_action_against_the_targets(compiled_update):
    options = small("ddpg-per", per_alpha=0.5, per_epsilon=0.01, gamma=0.9, compiled_update=compiled_update)
    algorithm = trained(options, epochs=2)
    stored = loop_of(algorithm).make_sampler().sample()
    sample = algorithm.make_batch(stored)
    next_action = algorithm.target_actor.network.body(sample.next_observation).tanh()
    next_value = algorithm.critics.target.network.body(torch.cat([sample.next_observation, next_action], 1))[0]
    q = algorithm.critic.body(torch.cat([sample.observation, sample.action], 1))[0]
    error = (q - sample.signal - 0.9 * (sample.discount > 0) * next_value).detach().numpy()[:, 0]
    replay = loop_of(algorithm).replay
    replay.reprioritise(*algorithm.learn(stored))
    np.testing.assert_allclose(replay.tree.priorities[sample.items], (abs(error) + 0.01) ** 0.5, rtol=1e-5)


def test_twins_bootstrap_from_the_lower_reward_and_the_mean_cost():
    algorithm = build(small("td3-lag"))
    body = algorithm.critics.target.network.body
    body.weight1.zero_()
    body.bias1.view(2, 2)[:] = torch.tensor([[5.0, 1.0], [3.0, 2.0]])
    assert algorithm.next_value(at_the_origin(algorithm))[:, 0, 0].tolist() == [3, 1.5]


@pytest.mark.parametrize(
    ("alg", "options", "value"),
    [("td3-lag", {}, 3 - 0.5 * 1.5), ("td3-lag", {"actor_follows_twins": False}, 5 - 0.5 * 1), ("td3", {}, 5)],
)
def test_only_under_a_limit_does_td3s_actor_follow_both_twins(alg, options, value):
    algorithm = build(small(alg, scale_rewards=False, output_penalty=0, **options))
    values, body = torch.tensor([[5.0, 1.0], [3.0, 2.0]]), algorithm.critic.body
    if algorithm.multiplier:
        algorithm.multiplier.price[:] = 0.5
        algorithm.begin_epoch()
    body.weight1.detach().zero_()
    body.bias1.detach().view(2, -1)[:] = values[:, : algorithm.critic_layout[1]]
    assert algorithm.actor_loss(at_the_origin(algorithm)).flatten().tolist() == [-value] * 16


def test_twin_cost_critics_are_never_read_on_the_optimistic_side_even_without_a_multiplier():
    config = type("Limited", (ConstraintConfig, TD3Config), {}).parse(small("td3"))
    limited = TD3(config, load_task(config.env, {}).spec)
    assert limited.multiplier is None
    for algorithm in limited, build(small("td3-lag")):
        for body in algorithm.critic.body, algorithm.critics.target.network.body:
            body.weight1.detach().zero_()
            body.bias1.detach().view(2, 2)[:] = torch.tensor([[1.0, 2.0], [3.0, 6.0]])
        sample = at_the_origin(algorithm)
        assert algorithm.next_value(sample)[:, 0, 0].tolist() == [1, 4]
        assert algorithm.critics.reward(sample.observation, sample.action).tolist() == [1] * 16
        assert algorithm.critics.cost(sample.observation, sample.action).tolist() == [[4]] * 16


def test_entropy_enters_the_rewards_target_and_not_the_costs():
    algorithms = (build(small("sac-lag", entropy_coef=c)) for c in (0, 1))
    cold, hot = (algorithm.next_value(at_the_origin(algorithm)) for algorithm in algorithms)
    assert (hot - cold)[0].mean() > 0.5
    assert torch.equal(hot[1], cold[1])


@pytest.mark.parametrize("target", [-2, 0])
def test_the_temperature_steers_entropy_to_its_target(target):
    options = {"env": "tests.tasks:Throttle", "updates_per_step": 1, "pi_lr": 0.02, "vf_lr": 0.02}
    algorithm = trained(small("sac", **options, batch_size=64, total_steps=64 * 14, target_entropy=target), epochs=13)
    assert loop_of(algorithm).train_epoch()["Entropy"] == pytest.approx(target, abs=0.25)


@pytest.mark.parametrize(("tau", "every"), [(0.25, 1), (1, 3)])
def test_targets_follow_softly_or_by_periodic_copies(tau, every):
    algorithm = trained(small("ddpg", tau=tau, target_update_freq=every), epochs=1)
    pairs = [(algorithm.actor, algorithm.target_actor.network), (algorithm.critic, algorithm.critics.target.network)]
    for number in range(1, 7):
        before = [weights(target) for _, target in pairs]
        algorithm.update_number = number
        algorithm.update(next_sample(algorithm))
        for (online, target), old in zip(pairs, before, strict=True):
            share = 0 if number % every else tau
            torch.testing.assert_close(weights(target), (1 - share) * old + share * weights(online))


@pytest.mark.parametrize("part", ["actor", "critic", "targets"])
def test_a_frozen_part_alone_stays_as_it_was(part):
    algorithm = build(small("ddpg", freeze=part))
    networks = {"actor": algorithm.actor, "critic": algorithm.critic, "targets": algorithm.critics.target.network}
    before = {name: weights(network) for name, network in networks.items()}
    loop_of(algorithm).train_epoch()
    moved = {name for name, network in networks.items() if not torch.allclose(weights(network), before[name])}
    assert moved == networks.keys() - {part, "targets" if part == "critic" else None}


def test_huber_is_the_square_up_to_delta_and_linear_beyond():
    assert build(small("ddpg", huber_delta=2)).critic_loss(torch.tensor([1.0, -2, 3, 4])).tolist() == [1, 4, 8, 12]


def test_ou_noise_restarts_with_the_episode_and_survives_a_checkpoint():
    options = small("ddpg", noise="ou", n_step=3, max_ep_len=6, env_kwargs={"shortest": 9})
    algorithm, restored = trained(options, epochs=2), build(options)
    restore(restored, whole_state(algorithm))
    assert restored.noise.state.all()
    loop_of(algorithm).train_epoch(), loop_of(restored).train_epoch()
    assert not algorithm.noise.state.any()  # 48 steps are 8 whole episodes.
    assert leaves(whole_state(restored)) == leaves(whole_state(algorithm))


@pytest.mark.parametrize(
    ("alg", "options", "message"),
    [
        ("ddpg", {"buffer_size": 10**13}, "--buffer-size 10000000000000 needs 290,000.0 GB"),
        ("ddpg", {"warmup_steps": 256}, "before its first update"),
        ("ddpg", {"per_beta": 0.9}, "--per-beta has no effect"),
        ("ddpg", {"ou_theta": 0.9}, "--ou-theta has no effect"),
        ("ddpg", {"freeze": "actor", "pi_lr": 0.1}, "--pi-lr has no effect"),
        ("ddpg", {"env": "tests.tasks:UnboundedActions"}, "needs bounds"),
        ("ddpg", {"policy_delay": 999}, "more than the run's updates"),
        ("sac", {"target_entropy": 1.39}, "must be below 1.39"),
        ("sac", {"entropy_coef": 0.1, "target_entropy": 0}, "--target-entropy has no effect"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(alg, options, message):
    with pytest.raises(UsageError, match=message):
        build(small(alg, **options))
