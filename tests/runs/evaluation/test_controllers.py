"""A controller is a policy: it is scored, certified, recorded, compared and reported."""

import json

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rl_mpi import Run, UsageError, evaluate_controller, load_policy
from rl_mpi.envs.spaces import ActionCodec
from rl_mpi.studies.analysis.report import write_report
from rl_mpi.tasks.fuel import thrust_weights
from tests.controllers import Integrating
from tests.helpers import launch, run, run_cli
from tests.tasks import Drift
from tests.user_tasks import Walk


def own_loop(env, policy, seed):
    """The actions, the return and the cost of one episode."""
    (observation, _), actions, total, cost, ended = env.reset(seed=int(seed)), [], 0, 0, False
    policy.reset()
    while not ended:
        actions.append(np.clip(policy.act(observation), -1, 1).astype(np.float32))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        total, cost, ended = total + reward, cost + info["cost"].sum(), terminated or truncated
    return np.array(actions), total, cost


def test_the_command_certifies_a_controller_whose_score_is_known(tmp_path):
    words = "--controller", "tests.controllers:Steady", "--env", "SafetyFuel-v0", "--run-dir", tmp_path / "pi"
    assert run_cli("evaluate", *words, "--require-safe") == 0
    report = json.loads((tmp_path / "pi/evaluation.json").read_text())
    assert report["return_mean"] == pytest.approx(0.2 * thrust_weights(20).sum(), abs=0.02)
    assert report["cost_mean"] == pytest.approx([20 * 0.2**2])
    assert json.loads((tmp_path / "pi/certificate.json").read_text())["controller"] == "tests.controllers:Steady"
    assert Run(tmp_path / "pi").certified
    assert run_cli("evaluate", *words) == 2
    assert run_cli("evaluate", tmp_path / "pi", "--cost-limit", 0.5, "--require-safe") == 3
    assert run_cli("play", tmp_path / "pi", "--out", tmp_path / "pi.gif") == 0


@pytest.mark.parametrize("isolated", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_its_episodes_are_those_of_the_users_own_loop(tmp_path, isolated):
    options = {"episodes": 70, "save_episodes": tmp_path / "pi.h5", "isolate_envs": isolated}
    directory = evaluate_controller(Integrating, "tests.tasks:Drift", run_dir=tmp_path / "pi", **options).directory
    with h5py.File(tmp_path / "pi.h5") as file:
        saved = {name: array[:] for name, array in file.items()}
    starts = np.flatnonzero(saved["terminals"] | saved["timeouts"])[:-1] + 1
    returns = np.loadtxt(directory / "returns.csv")
    assert len(starts) + 1 == len(saved["seeds"]) == 70
    assert np.add.reduceat(saved["rewards"], [0, *starts]) == pytest.approx(returns)
    assert 0 < saved["terminals"].sum() < 70
    loaded = load_policy(directory)
    for seed, actions, total in zip(saved["seeds"], np.split(saved["actions"], starts), returns, strict=True):
        for policy in Integrating(Drift()), loaded:
            own_actions, own_total, _ = own_loop(Drift(), policy, seed)
            assert (own_actions, own_total) == (pytest.approx(actions, abs=1e-6), pytest.approx(total))


def test_saved_episodes_replay_exactly_with_held_actions_and_a_budget(tmp_path):
    trained = run(tmp_path / "run", "ppo", env="SafetyFuel-v0", action_repeat=2, saute=True, cost_limit=1e-9)
    trained.evaluate(episodes=3, save_episodes=tmp_path / "data/own.h5")
    env = gymnasium.make("SafetyFuel-v0")
    with h5py.File(tmp_path / "data/own.h5") as file:
        assert json.loads(file.attrs["policy"])["action_repeat"] == 2
        observation, _ = env.reset(seed=int(file["seeds"][2]))
        for row in range(40, 60):
            assert np.float32(observation).tolist() == file["observations"][row].tolist()
            observation, reward, terminated, _, info = env.step(file["actions"][row])
            assert np.float32(observation).tolist() == file["next_observations"][row].tolist()
            assert (reward, info["cost"]) == pytest.approx((file["rewards"][row], file["costs"][row]))
            assert terminated == file["terminals"][row]
    with pytest.raises(UsageError, match="never replaces a file"):
        trained.evaluate(episodes=3, save_episodes=tmp_path / "data/own.h5")
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["own.h5"]


def test_a_comparison_is_students_paired_test_and_both_stand_in_one_table(tmp_path, capsys):
    controller = evaluate_controller(Integrating, "tests.tasks:Drift", run_dir=tmp_path / "pi", episodes=40)
    learned = run(tmp_path / "learned")
    learned.evaluate(episodes=40)
    result = learned.compare(controller, episodes=40)
    for figures, name in (result["return"], "returns.csv"), (result["costs"][0], "costs.csv"):
        ours, theirs = (np.loadtxt(own.directory / name) for own in (learned, controller))
        assert (figures["first"], figures["second"]) == pytest.approx((ours.mean(), theirs.mean()))
        assert figures["interval"] == pytest.approx(list(stats.ttest_rel(ours, theirs).confidence_interval()))
    assert run_cli("compare", controller.directory, controller.directory, "--episodes", 4) == 0
    assert "a difference of +0  (95% interval +0 to +0)" in capsys.readouterr().out

    (table,) = write_report([tmp_path], tmp_path / "report").split("## ")[1:]
    assert "| tests.controllers:Integrating alone | 1 | 0 |" in table
    assert "| ppo-lag | 1 | 256 |" in table
    with pytest.raises(UsageError, match="different tasks: --env-kwargs"):
        learned.compare(run(tmp_path / "other", env_kwargs={"shortest": 3}))


def test_a_controller_may_choose_among_discrete_actions(tmp_path):
    options = {"episodes": 2, "save_episodes": tmp_path / "pi.h5", "run_dir": tmp_path / "pi"}
    directory = evaluate_controller("tests.controllers:Lowest", "tests.tasks:DiscreteDrift", **options).directory
    with h5py.File(tmp_path / "pi.h5") as file:
        assert set(file["actions"]) == {load_policy(directory).act([0, 0])} == {-1}


@pytest.mark.parametrize(
    ("controller", "env", "options", "message"),
    [
        ("without_act", "SafetyFuel-v0", {}, "an object with the method act"),
        ("Bare", "SafetyFuel-v0", {}, "must take the environment"),
        ("NotFinite", "SafetyFuel-v0", {}, "gave nan, which is no action"),
        ("Steady", "tests.tasks:Drift", {}, "gave 0.2, which is no action"),
        ("Steady", "tests.tasks:DiscreteDrift", {}, "gave 0.2, which is no action"),
        ("Missing", "SafetyFuel-v0", {}, "cannot import"),
        ("Steady", "tests.tasks:Team", {}, "is a team"),
        ("Steady", "tests.user_tasks:synchronous", {}, "is a vector"),
        ("Steady", "SafetyFuel-v0", {"action_noise": 0.1}, "add the noise in the task"),
        ("Steady", "SafetyFuel-v0", {"total_steps": 5}, "total-steps"),
    ],
)
def test_what_cannot_be_scored_is_refused_and_leaves_nothing(controller, env, options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        evaluate_controller(f"tests.controllers:{controller}", env, run_dir=tmp_path / "pi", **options)
    assert not list(tmp_path.glob("pi/*"))


def test_a_controller_alone_is_neither_trained_nor_exported(tmp_path, capsys):
    evaluate_controller("tests.controllers:Steady", "SafetyFuel-v0", run_dir=tmp_path / "pi", episodes=2)
    assert run_cli("export", tmp_path / "pi") == run_cli("train", "--resume", tmp_path / "pi") == 2
    errors = capsys.readouterr().err
    assert "no network to export" in errors
    assert "alone is not trained" in errors


@given(st.integers(0, 1000))
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float32([295, -np.inf, 2]), np.float32([302, 4, 2])),
        spaces.Box(-3, 1, (2, 2), np.float64),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[5, 0]),
        spaces.MultiBinary(3),
    ],
    ids=str,
)
def test_an_encoded_action_decodes_to_itself(space, seed):
    space.seed(seed)
    action, codec = space.sample(), ActionCodec(space)
    assert codec.decode(codec.encode(action)[None])[0] == pytest.approx(action, abs=1e-6, rel=1e-6)


@pytest.mark.parametrize("env", ["tests.user_tasks:Walk", "tests.user_tasks:synchronous"])
def test_termination_is_a_cost_without_any_code(env, tmp_path):
    trained = run(tmp_path / "run", env=env, cost_keys="terminated", cost_limit=0.9)
    report = trained.evaluate()
    assert 0.3 < report["cost_mean"][0] == pytest.approx(report["terminated_share"])
    assert report["certified"]


class SaysTerminated(Walk):
    def step(self, action):
        *result, info = super().step(action)
        return *result, info | {"terminated": 0.25}


def test_an_entry_called_terminated_wins_and_may_stand_beside_other_keys(tmp_path):
    own = run(tmp_path / "own", "ppo", env=SaysTerminated, cost_keys="terminated").evaluate(episodes=9)
    assert own["cost_mean"] == pytest.approx([0.25 * own["length_mean"]])
    both = run(tmp_path / "both", "ppo", env=Walk, cost_keys="crashed,terminated").evaluate(episodes=9)
    assert both["cost_mean"] == pytest.approx([1, both["terminated_share"]])


def test_a_retuned_controller_is_no_longer_the_runs_policy(tmp_path):
    source = "class Own:\n    def __init__(self, env): pass\n    def act(self, seen): return {}\n"
    (tmp_path / "own.py").write_text(source.format(0.2))
    words = "--controller", "own:Own", "--env", "SafetyFuel-v0", "--run-dir", "pi"
    assert launch("-B", "-m", "rl_mpi.evaluate", *words, cwd=tmp_path).returncode == 0
    script = """if True:
        import rl_mpi
        run = rl_mpi.Run("pi")
        for use in lambda: rl_mpi.load_policy("pi"), lambda: run.evaluate(same_code=True), lambda: run.compare(run):
            try:
                use()
            except rl_mpi.UsageError as error:
                print(error)"""
    for text, refusals in (source.format(0.2) + "class Another: pass", 0), (source.format(0.9), 3):
        (tmp_path / "own.py").write_text(text)
        job = launch("-B", "-c", script, cwd=tmp_path)
        assert (job.returncode, job.stdout.count("own:Own has changed")) == (0, refusals)


def test_a_controller_that_reads_its_environment_is_loaded_only_with_the_users(tmp_path):
    options = {"run_dir": tmp_path / "pi", "episodes": 2}
    directory = evaluate_controller("tests.controllers:Peeking", "tests.tasks:Drift", **options).directory
    with pytest.raises(UsageError, match="env=plant"):
        load_policy(directory)
    observation, _ = (env := Drift()).reset(seed=3)
    assert load_policy(directory, env=env).act(list(observation)) == pytest.approx(np.clip(-observation, -1, 1))
