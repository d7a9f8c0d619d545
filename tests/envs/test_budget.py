"""Saute and early termination."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rl_mpi import UsageError, fit, load_policy
from rl_mpi.experience.rollout import Transition
from tests.helpers import ONLINE_ALGORITHMS, build, leaves, loop_of, restore, small, trained, whole_state

COUNTER = {"env": "tests.tasks:Counter", "env_kwargs": {"cost": 1}, "max_ep_len": 4, "cost_limit": 2}
ONE_OF_EACH = {
    entry.algorithm: alg for alg, entry in ONLINE_ALGORITHMS.items() if not entry.config.multi_agent
}.values()


def four_steps(**options):
    algorithm = build(small("ppo", **COUNTER | options))
    rollout = loop_of(algorithm).collector.collect(algorithm.actor.sampler, 4)
    columns = [getattr(rollout, name)[:, 0, -1].tolist() for name in Transition._fields]
    return columns, rollout.signal[:, 0, 0].tolist(), algorithm


def test_saute_shows_what_is_left_and_replaces_the_reward_once_nothing_is():
    (before, _, _, after, terminated, _), rewards, algorithm = four_steps(saute=True, overspent_reward=-7)
    assert (before, after, rewards) == ([1, 0.5, 0, -1], [0.5, 0, -1, -1], [1, 1, -7, -7])
    assert not any(terminated)
    assert loop_of(algorithm).collector.take_summary().finished[0].tolist() == [4, 4, 0, 4]


def test_a_budget_of_zero_is_whole_until_any_cost():
    assert four_steps(saute=True, cost_limit=0)[0][0] == [1, -1, -1, -1]


@pytest.mark.parametrize("tenth", [0.1, float(np.float32(0.1))])
def test_rounding_does_not_overspend_a_budget(tenth):
    assert four_steps(saute=True, env_kwargs={"cost": tenth}, cost_limit=0.3)[1] == [1, 1, 1, -1]


def test_early_termination_ends_the_episode_at_the_step_that_overspends():
    (time, *_, terminated, _), rewards, _ = four_steps(early_termination=True)
    assert (time, terminated, rewards) == ([0, 1, 2, 0], [False, False, True, False], [1, 1, -1, 1])


@pytest.mark.slow_after(8)
@pytest.mark.parametrize("alg", ONE_OF_EACH)
def test_both_work_with_any_algorithm_and_resume_exactly(alg):
    options = small(alg, saute=True, early_termination=True, env_kwargs={"costs": 2})
    unbroken, restored = trained(options, epochs=2), build(options)
    restore(restored, whole_state(unbroken))
    loop_of(unbroken).train_epoch(), loop_of(restored).train_epoch()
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


class Toll(gymnasium.Env):
    """Each step pays 5, less its action, which is also its cost. With `hurry`, the actions' sum ends the episode."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,))

    def __init__(self, hurry=False):
        self.hurry = hurry

    def reset(self, *, seed=None, options=None):
        self.time = self.distance = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, self.distance = self.time + 1, self.distance + action.item()
        has_arrived = self.hurry and self.distance > 4.5
        return np.float32([self.time / 10]), action.item() - 5, has_arrived, False, {"cost": action.item()}


@pytest.mark.parametrize("hurry", [False, True])
@pytest.mark.parametrize("method", ["saute", "early_termination"])
def test_with_negative_rewards_every_overspent_episode_is_worth_less_than_doing_nothing(method, hurry):
    options = {"env": f"{__name__}:Toll", "env_kwargs": {"hurry": hurry}, "max_ep_len": 10, "cost_limit": 4}
    algorithm = build(small("ppo", **options, **{method: True}, num_envs=64, steps_per_epoch=128))
    actions = np.random.default_rng(0).uniform(-1, 2, (10, 64, 1)).astype(np.float32)
    rollout = loop_of(algorithm).collector.collect(lambda _: lambda _, state, time: (actions[time], state), 10)
    in_first_episode = (rollout.ended.cumsum(0) - rollout.ended.int()) == 0
    returns, costs = (rollout.signal * in_first_episode).sum(0).T
    assert (costs > 4).sum() > 50
    assert (returns[costs > 4] < -50).all()


def test_an_early_end_does_not_escape_a_penalty_that_is_still_to_come():
    """Episodes of 100 steps earn -50, all in one step, so sparing any step could spare that one."""
    spec = build(small("ppo", env=f"{__name__}:Toll", max_ep_len=100, cost_limit=4, early_termination=True)).spec
    yes = np.ones(1, bool)
    reward, _ = spec.budget.for_learning(np.zeros((1, 1)), yes, yes, ~yes, np.array([-0.5]))
    assert reward.item() < -50


@pytest.mark.slow
@pytest.mark.parametrize("method", ["early_termination", "saute"])
def test_so_the_policy_learns_to_keep_its_budget(method, tmp_path):
    options = {"max_ep_len": 10, "cost_limit": 4, "total_steps": 20_000, "steps_per_epoch": 1024, method: True}
    report = fit("ppo", Toll, run_dir=tmp_path, progress="quiet", **options).evaluate(episodes=1)
    assert (report["length_mean"], report["over_limit_share"]) == (10, [0])
