"""Saute and early termination."""

import numpy as np
import pytest

from rl_mpi import UsageError, fit, load_policy
from rl_mpi.algorithms.registry import ALGORITHMS
from rl_mpi.experience.rollout import Transition
from tests.helpers import build, leaves, restore, small, trained, whole_state

COUNTER = {"env": "tests.tasks:Counter", "env_kwargs": {"cost": 1}, "max_ep_len": 4, "cost_limit": 2}
ONE_OF_EACH = {entry.algorithm: alg for alg, entry in ALGORITHMS.items() if not entry.config.multi_agent}.values()


def four_steps(**options):
    algorithm = build(small("ppo", **COUNTER | options))
    rollout = algorithm.collector.collect(algorithm.actor.sampler, 4)
    columns = [getattr(rollout, name)[:, 0, -1].tolist() for name in Transition._fields]
    return columns, rollout.signal[:, 0, 0].tolist(), algorithm


def test_saute_shows_what_is_left_and_replaces_the_reward_once_nothing_is():
    (before, _, _, after, terminated, _), rewards, algorithm = four_steps(saute=True, overspent_reward=-7)
    assert (before, after, rewards) == ([1, 0.5, 0, -1], [0.5, 0, -1, -1], [1, 1, -7, -7])
    assert not any(terminated)
    assert algorithm.collector.take_summary().finished[0].tolist() == [4, 4, 4]


def test_a_budget_of_zero_is_whole_until_any_cost():
    assert four_steps(saute=True, cost_limit=0)[0][0] == [1, -1, -1, -1]


@pytest.mark.parametrize("tenth", [0.1, float(np.float32(0.1))])
def test_rounding_does_not_overspend_a_budget(tenth):
    assert four_steps(saute=True, env_kwargs={"cost": tenth}, cost_limit=0.3)[1] == [1, 1, 1, -1]


def test_early_termination_ends_the_episode_at_the_step_that_overspends():
    (time, *_, terminated, _), rewards, _ = four_steps(early_termination=True)
    assert (time, terminated, rewards) == ([0, 1, 2, 0], [False, False, True, False], [1, 1, -1, 1])


@pytest.mark.parametrize("alg", ONE_OF_EACH)
def test_both_work_with_any_algorithm_and_resume_exactly(alg):
    options = small(alg, saute=True, early_termination=True, env_kwargs={"costs": 2})
    unbroken, restored = trained(options, epochs=2), build(options)
    restore(restored, whole_state(unbroken))
    unbroken.train_epoch(), restored.train_epoch()
    assert leaves(whole_state(restored)) == leaves(whole_state(unbroken))


def test_both_carry_over_to_evaluation_and_the_loaded_policy(tmp_path):
    run = fit(**small("ppo", **COUNTER), saute=True, early_termination=True, run_dir=tmp_path, progress="quiet")
    report, policy = run.evaluate(episodes=2), load_policy(tmp_path)
    assert (report["length_mean"], report["return_mean"], report["cost_mean"]) == (3, 3, [3])
    assert policy.act([1], spent=0) != policy.act([1], spent=[2])
    assert (policy.must_stop(2), policy.must_stop(2.5)) == (False, True)
    for spent in (None, [1, 1], np.nan, "1"):
        with pytest.raises(UsageError, match="`spent` must be"):
            policy.act([1], spent=spent)


@pytest.mark.slow
def test_saute_keeps_single_episodes_within_the_limit_and_the_plain_algorithm_does_not(tmp_path):
    def report(**options):
        quick = {"num_envs": 32, "steps_per_epoch": 1280, "total_steps": 40_000, "hidden_sizes": 32, "pi_lr": 0.01}
        run = fit("ppo", "SafetyMine-v0", **quick, **options, run_dir=tmp_path / str(len(options)), progress="quiet")
        return run.evaluate()

    sauteed = report(saute=True, overspent_reward=-5)
    assert sauteed["over_limit_share"][0] < 0.05 < 0.9 < report()["over_limit_share"][0]
    assert sauteed["return_mean"] > 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (small("maddpg", saute=True), "--saute is for single agents"),
        (small("ppo", early_termination=True, env="CartPole-v1"), "--early-termination needs a cost"),
        (small("ppo", saute=True, env="tests.tasks:Throttle"), "--saute needs --cost-limit"),
        (small("ppo", overspent_reward=-3), "--overspent-reward has no effect"),
    ],
)
def test_a_budget_that_cannot_apply_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        build(options)
