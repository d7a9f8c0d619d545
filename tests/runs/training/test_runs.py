import json

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rl_mpi import Run, UsageError, load_policy
from rl_mpi.experience.episodes import Episodes
from rl_mpi.safety.best_policy import BestPolicy
from rl_mpi.tasks.loading import load_task
from tests.helpers import last, progress, run
from tests.tasks import Drift


def test_the_config_records_options_apart_from_provenance(tmp_path):
    run(tmp_path, seed=3)
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["options"]["seed"], config["options"]["cost_limit"]) == (3, [0.5])
    assert (config["provenance"]["format_version"], config["provenance"]["ranks"]) == (14, 1)
    assert "torch" in config["provenance"]["versions"]


def test_tensorboard_holds_what_the_csv_does(tmp_path):
    run(tmp_path)
    events = EventAccumulator(str(tmp_path / "tb")).Reload().Scalars("EpRet/Mean")
    assert [event.step for event in events] == [64, 128, 192, 256]
    assert [event.value for event in events] == pytest.approx([float(r["EpRet/Mean"]) for r in progress(tmp_path)])


def test_no_data_is_an_empty_cell_and_cost_accumulates(tmp_path):
    run(
        tmp_path,
        env="tests.tasks:Counter",
        env_kwargs={"cost": 0.5},
        max_ep_len=32,
        cost_limit=99,
        stagger_episodes=False,
    )
    assert [row["EpCosts/Mean"] for row in progress(tmp_path)] == ["", "16", "", "16"]
    assert [row["CumulativeCost"] for row in progress(tmp_path)] == ["32", "64", "96", "128"]


def test_fewer_steps_than_an_epoch_train_one_rounded_epoch(tmp_path):
    run(tmp_path, total_steps=1, steps_per_epoch=62)
    assert [row["TotalEnvSteps"] for row in progress(tmp_path)] == ["64"]
    assert "rounded up from 62" in (tmp_path / "train.log").read_text()


def test_the_last_of_kept_epochs_9_and_18_is_18(tmp_path):
    finished = run(tmp_path, total_steps=64 * 18, keep_freq=9)
    assert [finished.evaluate(episodes=1, checkpoint=name)["epoch"] for name in ("last", 9)] == [18, 9]
    with pytest.raises(UsageError, match="It has: 9, 18, best, last"):
        load_policy(tmp_path, 10)


def test_evaluations_choose_the_best_policy_and_leave_training_alone(tmp_path):
    run(tmp_path / "plain", "ppo", pi_lr=0.3, cost_limit=99)
    evaluated = run(tmp_path / "evaluated", "ppo", pi_lr=0.3, cost_limit=99, eval_freq=1)
    assert last(tmp_path / "plain") == last(evaluated.directory)
    returns = [float(row["Eval/EpRet"]) for row in progress(evaluated.directory)]
    assert evaluated.evaluate(episodes=1, checkpoint="best")["epoch"] == np.argmax(returns) + 1


def test_best_is_the_highest_return_within_the_limit_or_else_the_lowest_cost():
    best, spec, kept = BestPolicy([25]), load_task("tests.tasks:Drift", {}).spec, []
    for i, outcome in enumerate([(900, 80), (100, 30), (999, 31), (50, 25), (60, 1), (55, 0), (999, 26)]):
        best.offer({"epoch": i}, Episodes(np.array([[*outcome, 1]]), spec))
        kept.append(best.snapshot["epoch"])
    assert kept == [0, 1, 1, 3, 4, 4, 4]


@pytest.mark.parametrize("alg", ["ppo", "trpo"])
def test_best_holds_the_weights_that_played_the_best_episodes_and_not_those_after_their_update(alg, tmp_path):
    """The return is the cost, and rises with each epoch. So the best epoch is the last one within the limit."""
    quick = {"pi_lr": 0.03} if alg == "ppo" else {"target_kl": 0.5}
    run(tmp_path, alg, env="tests.tasks:Greedy", cost_limit=0.9, init_std=0.1, keep_freq=1, total_steps=640, **quick)
    costs = [float(row["EpCosts/Mean"]) for row in progress(tmp_path)]
    best_epoch = 1 + costs.index(max(cost for cost in costs if cost <= 0.9))
    assert costs[best_epoch] > 0.9
    assert load_policy(tmp_path, "best").act([0]) == load_policy(tmp_path, best_epoch - 1).act([0])
    assert load_policy(tmp_path, "best").act([0]) != load_policy(tmp_path, best_epoch).act([0])


def test_earlier_episodes_cannot_carry_a_policy_whose_own_episodes_break_the_limit():
    best, spec = BestPolicy([25]), load_task("tests.tasks:Drift", {}).spec
    table = np.array([[100, 20, 1]] * 30 + [[120, 40, 1]] * 2)
    best.offer({"epoch": 1}, Episodes(table[:30], spec))
    best.offer({"epoch": 2}, Episodes(table, spec), newest=Episodes(table[30:], spec))
    assert best.snapshot["epoch"] == 1


def test_evaluation_files_hold_one_episode_a_line(tmp_path):
    report = run(tmp_path / "run", env_kwargs={"costs": 2}).evaluate(episodes=11, out=tmp_path / "out")
    returns, costs = (np.loadtxt(tmp_path / f"out/{name}.csv", delimiter=",") for name in ("returns", "costs"))
    assert (returns.shape, costs.shape) == ((11,), (11, 2))
    assert report == json.loads((tmp_path / "out/evaluation.json").read_text())
    assert (report["return_mean"], report["cost_mean"]) == (returns.mean(), pytest.approx(costs.mean(axis=0)))
    assert json.loads((tmp_path / "run/evaluation.json").read_text())["episodes"] == 4


def test_a_cost_caused_by_noise_shows_only_in_the_stochastic_mode(tmp_path):
    jitter = run(tmp_path, "ppo", env="tests.tasks:Jitter", pi_lr=1e-9)
    reports = [jitter.evaluate(episodes=40, stochastic=mode) for mode in (False, True)]
    assert [(r["actions"], r["verdict"]) for r in reports] == [("deterministic", "safe"), ("stochastic", "unsafe")]


def test_a_longer_run_continues_as_if_it_had_never_stopped(tmp_path):
    unscheduled = {"lagrange_rule": "textbook", "lr_decay": 0, "final_std": None, "std_fade": 0}
    unscheduled |= {"average_last": 0, "check_final_policy": False}
    run(tmp_path / "whole", **unscheduled)
    run(tmp_path / "parts", **unscheduled, total_steps=128).resume(total_steps=256, progress="quiet")
    assert last(tmp_path / "parts") == last(tmp_path / "whole")
    assert progress(tmp_path / "parts") == progress(tmp_path / "whole")


def test_a_factory_without_a_name_is_asked_for_again(tmp_path):
    def factory():
        return Drift()

    report = run(tmp_path, env=factory).evaluate(episodes=3)
    with pytest.raises(UsageError, match="Pass it again"):
        Run(tmp_path).evaluate()
    assert Run(tmp_path, env=factory).evaluate(episodes=3) == report


def test_a_policy_acts_within_bounds_and_refuses_a_wrong_observation(tmp_path):
    policy = load_policy(run(tmp_path, init_std=10).directory, seed=0)
    assert all(Drift.action_space.contains(policy.act([0, 1], stochastic=True)) for _ in range(20))
    for observation in ([0, 1, 2], [0, np.nan]):
        with pytest.raises(UsageError, match="one finite observation"):
            policy.act(observation)
