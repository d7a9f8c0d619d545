import numpy as np
import pytest
import torch

from rl_mpi import UsageError
from rl_mpi.algorithms.on_policy.base import episode_cost_advantage
from rl_mpi.algorithms.registry import parse_config
from rl_mpi.config import omnisafe
from rl_mpi.config.resolver import resolve
from rl_mpi.tasks.loading import load_task
from tests.helpers import ONLINE_ALGORITHMS, build, loop_of, next_batch, trained, weights

TINY = {"preset": "omnisafe", "env": "tests.tasks:Drift", "steps_per_epoch": 256, "epochs": 3, "hidden_sizes": 8}


def resolved(alg, env="SafetyPointGoal1-v0", **options):
    config = parse_config({"alg": alg, "env": env, "preset": "omnisafe", **options})
    return resolve(config, load_task(env, {}).spec, ranks=1)


@pytest.mark.parametrize("alg", ONLINE_ALGORITHMS)
def test_every_algorithm_takes_the_preset_without_our_improvements_or_is_refused(alg):
    if alg not in omnisafe.ALGORITHMS:
        with pytest.raises(UsageError, match=f"OmniSafe has no {alg}"):
            resolved(alg)
        return
    for env in "SafetyPointGoal1-v0", "SafetyRing-v0":
        config = resolved(alg, env)
        assert not any(
            [config.stagger_episodes, config.noise_free_envs, config.average_last, config.check_final_policy]
        )
        assert getattr(config, "lagrange_rule", "textbook") == "textbook"
        assert resolved(**config.model_dump(mode="json")).model_dump() == config.model_dump()


def test_its_figures_are_those_of_omnisafes_configs():
    ppo, sac = resolved("ppo-lag"), resolved("sac-lag")
    assert (ppo.num_epochs, ppo.train_pi_iterations, ppo.steps_per_epoch // ppo.pi_mini_batches) == (500, 40, 64)
    assert resolved("ppo-lag", steps_per_epoch="2048").pi_mini_batches == 2048 // 64
    assert (sac.pi_lr, sac.entropy_coef, resolved("sac-lag", "SafetyRing-v0").entropy_coef) == (5e-6, 1e-5, 0.2)
    assert resolved("ppo", saute=True).overspent_reward == -0.2


def test_discrete_actions_are_refused():
    with pytest.raises(UsageError, match="only continuous actions"):
        resolved("ppo", "CartPole-v1")


def test_the_reward_advantage_is_standardised_and_the_cost_advantage_is_only_centred():
    algorithm = trained(TINY | {"alg": "ppo-lag", "lagrange_init": 0.7}, epochs=1)
    batch, multiplier = next_batch(algorithm, 64), algorithm.multiplier.value.item()
    reward, cost = batch.reward_advantage, batch.cost_advantage[..., 0]
    expected = ((reward - reward.mean()) / reward.std(correction=0) - multiplier * (cost - cost.mean())) / (
        1 + multiplier
    )
    torch.testing.assert_close(algorithm.policy_advantage(batch), expected)


def test_cpo_compares_the_episode_cost_of_the_last_50_episodes_with_a_surrogate_of_one_step():
    algorithm = trained(TINY | {"alg": "cpo"})
    costs = algorithm.history.remembered().costs
    assert len(costs) > 50 > len(algorithm.history.latest())
    assert algorithm.constraint.measured_cost == pytest.approx(costs[-50:].mean(axis=0))
    batch = next_batch(algorithm, 64)
    surrogate = episode_cost_advantage(batch, algorithm.constraint, algorithm.group)
    torch.testing.assert_close(surrogate, batch.cost_advantage - batch.cost_advantage.mean())
    assert algorithm.max_kl == 0.01 * algorithm.spec.actions.size


def test_each_critic_has_the_l2_penalty_and_the_actors_number_of_passes():
    options = {"alg": "ppo-lag", "optimizer": "sgd", "optimizer_momentum": 0, "optimizer_eps": 1e-5, "vf_lr": 1.0}
    algorithm = build(TINY | options | {"critic_l2": 0.1})
    before = weights(algorithm.critic)
    algorithm.critic_optimiser.step(count=1, lr=1)
    # The optimiser descends the mean of the two critics' losses, in each of which the penalty's gradient is 0.2 w.
    torch.testing.assert_close(weights(algorithm.critic), before - 0.2 * before / 2)

    algorithm = build(TINY | {"alg": "ppo", "pi_lr": 0.003})
    passes = loop_of(algorithm).train_epoch()["Passes"]
    assert 1 < passes < 40
    assert algorithm.critic_optimiser.steps == algorithm.actor_optimiser.steps == 4 * passes


def test_the_off_policy_multiplier_weighs_the_cost_as_it_is_unless_that_is_scaled():
    options = TINY | {"alg": "td3-lag", "warmup_steps": 700, "lagrange_init": 0.5, "batch_size": 8}
    for is_scaled in False, True:
        algorithm = trained(options | {"scale_costs": is_scaled})
        unit = algorithm.signal_scale.scale[1] if is_scaled else 1
        values = torch.randn(2, 1, 5)
        assert not np.isclose(algorithm.signal_scale.scale[1], 1)
        torch.testing.assert_close(algorithm.lagrangian(values), values[0] - 0.5 * values[1] / unit)


@pytest.mark.parametrize(
    ("alg", "name", "value"),
    [
        ("ppo-lag", "lagrange_rule", "price"),
        ("ppo", "final_std", 0.1),
        ("sac-lag", "scale_rewards", True),
        ("cpo", "network", "custom_network:Residual"),
    ],
)
def test_an_option_is_not_refused_for_leaving_some_of_the_presets_without_effect(alg, name, value):
    config = resolved(alg, "SafetyRing-v0", **{name: value})
    assert (getattr(config, name), config.max_grad_norm) == (value, 40)
    assert resolved(**config.model_dump(mode="json")).model_dump() == config.model_dump()


def test_the_off_policy_multiplier_moves_in_every_epoch_after_its_warm_up_although_episodes_are_longer():
    options = {"alg": "td3-lag", "steps_per_epoch": 16, "epochs": 9, "warmup_steps": 16, "batch_size": 4}
    algorithm = build(TINY | options | {"env_kwargs": {"shortest": 9}, "lagrange_warmup": 5, "cost_limit": 0})
    values = [loop_of(algorithm).train_epoch()["LagrangeMultiplier"].item() for _ in range(9)]
    assert np.diff([0.001, *values]) == pytest.approx([0] * 5 + [16e-5] * 4, rel=0.3)


@pytest.mark.parametrize(
    ("options", "passes"), [({}, 3), ({"train_v_iterations": 5, "critics_follow_actor": False}, 5)]
)
def test_the_critics_follow_the_actor_unless_they_are_given_passes_of_their_own(options, passes):
    run = {"alg": "ppo-lag", "env": "tests.tasks:Drift", "preset": "omnisafe", "steps_per_epoch": 64}
    algorithm = trained(run | {"train_pi_iterations": 3, "target_kl": 9} | options, epochs=1)
    assert algorithm.critic_optimiser.steps == passes
