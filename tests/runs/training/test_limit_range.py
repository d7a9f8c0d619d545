"""A run with --cost-limit-range, from training to its use."""

import csv
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch

from rl_mpi import NotSafe, Run, Stopped, UsageError, fit, load_policy
from rl_mpi.runs.training.stopping import StopRequest
from rl_mpi.studies.analysis import figures
from rl_mpi.studies.analysis.report import write_report
from rl_mpi.tasks.fuel import best_return
from tests.helpers import build, last, run, run_cli, slow, small

FUEL = {"env": "SafetyFuel-v0", "total_steps": 150_000, "cost_limit_range": (2, 8), "progress": "quiet"}
BRIEF = {"env": "tests.tasks:Drift", "cost_limit_range": (20, 40), "total_steps": 3200, "steps_per_epoch": 800}


@pytest.fixture(scope="module")
def fuel(tmp_path_factory):
    return fit("ppo-lag", **FUEL, steps_per_epoch=2048, run_dir=tmp_path_factory.mktemp("range") / "run").directory


def frontier(directory):
    rows = csv.DictReader((directory / "frontier.csv").read_text().splitlines())
    return {float(row["cost_limit"]): {name: float(value) for name, value in row.items()} for row in rows}


def fuel_episode(act):
    """The return and the cost of Fuel's equations, from rest."""
    velocity = total = cost = 0.0
    for time in range(20):
        thrust = float(act(np.array([velocity, time / 20]))[0])
        velocity = (velocity + thrust) / 2
        total, cost = total + velocity, cost + thrust**2
    return total, cost


def test_each_limit_gets_a_policy_near_its_optimum_and_within_it(fuel):
    rows = frontier(fuel)
    assert (min(rows), max(rows)) == (2, 8)
    assert len(rows) >= 4
    for limit, row in rows.items():
        total, cost = fuel_episode(load_policy(fuel, cost_limit=limit).act)
        assert cost < limit
        assert total > 0.88 * best_return(20, limit)
        assert (total, cost) == pytest.approx((row["return_mean"], row["cost_mean"]), rel=0.02)
        assert row["cost_mean"] < row["cost_upper_bound"] <= limit
    assert (fuel / "frontier.png").read_bytes().startswith(b"\x89PNG")


def test_without_a_limit_it_is_the_certified_policy_for_the_lowest(fuel):
    policy, certificate = load_policy(fuel), json.loads((fuel / "certificate.json").read_text())
    assert policy.description == load_policy(fuel, cost_limit=2).description
    assert (policy.cost_limit, certificate["cost_limit"], certificate["certified"]) == (2, [2], True)
    assert certificate["confidence"] == 0.95
    assert certificate["policy_sha256"] == policy.description["policy_sha256"]


def test_a_limit_between_two_gets_the_lower_ones_policy_and_can_be_changed(fuel):
    *_, lower, highest = frontier(fuel)
    policy = load_policy(fuel, cost_limit=highest)
    loose = fuel_episode(policy.act)
    policy.cost_limit = highest - 0.01
    assert fuel_episode(policy.act) == fuel_episode(load_policy(fuel, cost_limit=lower).act) < loose
    with pytest.raises(UsageError, match="from 2 to 8, and not 9"):
        policy.cost_limit = 9
    assert policy.description["cost_limit"] == [highest - 0.01]


@pytest.mark.parametrize("command", ["evaluate", "export", "play"])
@pytest.mark.parametrize("limit", [1.9, 8.1])
def test_a_limit_that_was_not_shown_is_refused(fuel, command, limit, capsys):
    assert run_cli(command, fuel, "--cost-limit", limit) == 2
    assert f"has shown the limits from 2 to 8, and not {limit}" in capsys.readouterr().err


@pytest.mark.parametrize("limit", ["five", True, float("nan"), -1, (3, 4)])
def test_what_is_no_limit_is_refused(fuel, limit):
    with pytest.raises(UsageError, match="limit"):
        load_policy(fuel, cost_limit=limit)


def test_an_untested_checkpoint_has_no_limits(fuel):
    with pytest.raises(UsageError, match="not shown to keep 5"):
        load_policy(fuel, "best", cost_limit=5)


def test_evaluate_and_export_use_the_policy_of_the_limit(fuel, tmp_path):
    directory = shutil.copytree(fuel, tmp_path / "run")
    policy, score = load_policy(directory, cost_limit=5), (directory / "evaluation.json").read_text()
    report = Run(directory).evaluate(cost_limit=5, episodes=400)
    assert (report["policy_sha256"], report["cost_limit"]) == (policy.description["policy_sha256"], [5])
    assert report["training_cost_mean"] is None
    assert (directory / "evaluation.json").read_text() == score

    assert run_cli("export", directory, "--cost-limit", 5) == 0
    session = onnxruntime.InferenceSession(directory / "policy_5.onnx")
    assert [(one.name, one.shape[1]) for one in session.get_inputs()] == [("observation", 2)]
    assert session.get_modelmeta().custom_metadata_map["cost_limit"] == "[5.0]"
    exported = fuel_episode(lambda seen: session.run(None, {"observation": np.float32([seen])})[0][0])
    assert exported == pytest.approx(fuel_episode(policy.act), rel=1e-5)


def test_a_report_draws_each_seeds_curve_with_single_limits_as_points(fuel, tmp_path, monkeypatch):
    single = run(tmp_path / "single", env="SafetyFuel-v0", cost_limit=2).directory
    drawn = {}
    monkeypatch.setattr(figures, "_encoded", lambda figure: drawn.setdefault(figure, {"png": b""}))
    table = write_report([fuel, single], tmp_path / "report")
    assert "| ppo-lag, limits 2 to 8 |" in table
    assert "| ppo-lag |" in table
    (returns,) = (figure.axes[0] for figure in drawn if figure.axes[0].get_xlabel() == "Cost limit")
    lines = {tuple(line.get_xdata()): line for line in returns.lines}
    rows = frontier(fuel)
    assert list(lines[tuple(rows)].get_ydata()) == [row["return_mean"] for row in rows.values()]
    assert lines[(2,)].get_linestyle() == "None"


def test_an_ordinary_run_has_no_policy_for_another_limit(tmp_path):
    policy = load_policy(run(tmp_path / "run").directory, cost_limit=0.5)
    with pytest.raises(UsageError, match="no other for the limit 2"):
        policy.cost_limit = 2


def test_a_run_too_short_to_show_a_limit_says_so(tmp_path):
    with pytest.raises(NotSafe):
        run(tmp_path / "run", cost_limit_range=(20, 40), require_safe=True)
    assert frontier(tmp_path / "run") == {}
    assert "not shown, because the test's budget" in (tmp_path / "run/train.log").read_text()
    with pytest.raises(UsageError, match="not shown to keep 30"):
        load_policy(tmp_path / "run", cost_limit=30)


def test_a_cost_that_is_never_reported_shows_no_limit(tmp_path):
    options = BRIEF | {
        "env": "tests.user_tasks:Walk",
        "total_steps": 25_600,
        "allow_unseen_keys": True,
        "cost_bound": 21,
    }
    assert min(frontier(run(tmp_path / "known", **options, cost_keys="crashed").directory)) == 20
    assert frontier(run(tmp_path / "mistyped", **options, cost_keys="mistyped").directory) == {}
    assert "because the task never reported its cost" in (tmp_path / "mistyped/train.log").read_text()


@pytest.mark.parametrize("alg", ["ppo-lag", slow("td3-lag"), slow("impala-lag")])
def test_it_resumes_exactly_after_every_epoch_and_every_round_of_the_test(alg, tmp_path, monkeypatch):
    options = BRIEF | {"certify": True, "cost_bound": 50, "max_episodes": 80}
    unbroken = run(tmp_path / "unbroken", alg, **options).directory
    assert min(frontier(unbroken)) == 20
    monkeypatch.setattr(StopRequest, "reason", lambda *_: "request")
    with pytest.raises(Stopped):
        run(tmp_path / "broken", alg, **options)
    for _ in range(100):
        try:
            Run(tmp_path / "broken").resume(progress="quiet")
            break
        except Stopped:
            pass
    assert last(tmp_path / "broken") == last(unbroken)
    assert (tmp_path / "broken/delivery.json").read_text() == (unbroken / "delivery.json").read_text()


def test_an_extended_run_forgets_its_frontier_until_it_is_tested_again(fuel, tmp_path):
    directory = shutil.copytree(fuel, tmp_path / "run")
    with pytest.raises(Stopped):
        Run(directory).resume(total_steps=200_000, max_time=1e-9, progress="quiet")
    assert not list(directory.glob("frontier.*"))
    with pytest.raises(UsageError, match="not shown"):
        load_policy(directory, cost_limit=5)


@pytest.mark.parametrize(
    ("alg", "options"),
    [
        ("ppo-pid", {"env": "tests.user_tasks:Doors", "recurrent": "gru"}),
        ("sac-lag", {"env": "tests.user_tasks:Doors"}),
        ("trpo-lag", {"env": "tests.user_tasks:synchronous", "cost_keys": "crashed", "log_info": "fuel"}),
        ("focops", {"env": "tests.user_tasks:Recall", "env_kwargs": {"image": True}}),
        ("appo-lag", {"env": "SafetyFuel-v0", "action_repeat": 2, "eval_freq": 1, "video_freq": 2}),
        slow("ddpg-per-lag", {"isolate_envs": True}),
    ],
)
def test_it_works_with_other_features_and_starts_another_run(alg, options, tmp_path):
    first = run(tmp_path / "first", alg, cost_limit_range=(1, 2), **options)
    assert first.evaluate(episodes=2)["policy_sha256"] == load_policy(first.directory).description["policy_sha256"]
    second = build(small(alg, cost_limit_range=(1, 3), **options))
    assert second.spec.observation_size == load_policy(first.directory)._spec.observation_size + 1
    run(tmp_path / "second", alg, cost_limit_range=(1, 3), init_from=first.directory, **options)
    with pytest.raises(UsageError, match="must both have --cost-limit-range"):
        run(tmp_path / "third", alg, cost_limit=1, init_from=first.directory, **options)


@pytest.mark.parametrize(
    ("alg", "options", "message"),
    [
        ("ppo-lag", {"cost_limit_range": (5,)}, "needs two limits"),
        ("ppo-lag", {"cost_limit_range": (5, 5)}, "second is higher"),
        ("ppo-lag", {"cost_limit_range": (1, 2, 3)}, "needs two limits"),
        ("ppo-lag", {"cost_limit_range": (1, 1001)}, "at most 1000"),
        ("ppo-lag", {"cost_limit_range": (0, 1)}, "greater than 0"),
        ("ppo-lag", {"cost_limit": 1.5}, "not both"),
        ("ppo-lag", {"env_kwargs": {"costs": 2}}, "the 2 costs"),
        ("ppo-lag", {"env_kwargs": {"costs": 0}}, "reports none"),
        ("ppo-lag", {"constraint": "cvar"}, "chance or cvar"),
        ("ppo-lag", {"saute": True}, "--saute"),
        ("ppo-lag", {"lagrange_rule": "textbook"}, "textbook"),
        ("ppo-lag", {"check_final_policy": False}, "--no-check-final-policy"),
        ("mappo-lag", {}, "a team"),
        ("cup", {}, "one price"),
        ("cpo", {}, "does not apply to cpo"),
    ],
)
def test_what_cannot_have_a_range_is_refused(alg, options, message):
    with pytest.raises(UsageError, match=message):
        build(small(alg, **{"cost_limit_range": (1, 2)} | options))


def test_the_policy_is_trained_on_the_position_that_it_is_given(fuel):
    saved = load_policy(fuel, cost_limit=8)._saved
    seen = torch.tensor([[0.3, 0.5, frontier(fuel)[8]["position"]]])
    assert saved.actor.actor.normaliser(seen)[0, 2] == seen[0, 2]
    assert saved.actor.choose_action(seen[:, :2], None) == saved.actor.actor.choose_action(seen, None)
