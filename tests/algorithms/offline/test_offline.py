"""The offline algorithms, on a task whose optimum is known."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import scipy
import torch

from rl_mpi import Run, Stopped, UsageError, fit, load_policy
from rl_mpi.ops.losses import expectile_loss
from rl_mpi.studies.analysis.report import write_report
from tests.helpers import last, run_cli, slow
from tests.logs import COLUMNS, LENGTH, EndlessRoad, GearedRoad, Road, road_arrays, write_csv, write_hdf5

ROAD = "tests.logs:Road"
TINY = {"total_steps": 30, "steps_per_epoch": 10, "hidden_sizes": 8, "batch_size": 16}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_hdf5(tmp_path_factory.mktemp("data") / "road.h5", road_arrays(300))


def train(alg, directory, data, env="", **options):
    options = {"cost_limit": 10, "total_steps": 1500, "steps_per_epoch": 500, "hidden_sizes": (32, 32)} | options
    return fit(alg, env, dataset=data, run_dir=directory, progress="quiet", **options)


@pytest.fixture(scope="module")
def caps(data, tmp_path_factory):
    return train("caps", tmp_path_factory.mktemp("caps"), data)


def play(policy, env):
    observation, total, spent = env.reset(seed=1)[0], 0, 0
    policy.reset()
    for _ in range(LENGTH):
        observation, reward, _, _, info = env.step(policy.act(observation, spent=spent))
        total, spent = total + reward, spent + info["cost"]
    return total, spent


def test_the_expectile_loss_is_least_at_the_expectile():
    values = torch.from_numpy(np.random.default_rng(0).exponential(size=200))
    best = scipy.optimize.minimize_scalar(lambda v: expectile_loss(values - v, expectile=0.8).mean().item()).x
    assert best == pytest.approx(scipy.stats.expectile(values.numpy(), 0.8), abs=1e-5)


@pytest.mark.parametrize("limit", [5, 10, 20])
def test_one_run_of_caps_keeps_each_limit_and_earns_nearly_the_optimum(caps, limit):
    total, spent = play(load_policy(caps.directory, cost_limit=limit), Road())
    assert spent <= limit
    assert total > 0.85 * np.sqrt(LENGTH * limit)


def test_caps_spends_its_limit_in_episodes_that_time_out_too(tmp_path):
    data = write_hdf5(tmp_path / "endless.h5", road_arrays(300, EndlessRoad()))
    total, spent = play(
        load_policy(train("caps", tmp_path / "run", data, gamma_c=0.95).directory, cost_limit=15), EndlessRoad()
    )
    assert 11 < spent <= 15
    assert total > 0.85 * np.sqrt(LENGTH * 15)


def test_bc_safe_takes_the_mean_action_of_the_episodes_within_the_limit(data, tmp_path):
    arrays = road_arrays(300)
    speeds = arrays["actions"].reshape(-1, LENGTH)[arrays["costs"].reshape(-1, LENGTH).sum(axis=1) <= 10]
    run = train("bc-safe", tmp_path, data, ROAD, total_steps=500)
    report = json.loads((tmp_path / "evaluation.json").read_text())
    assert report["return_mean"] == pytest.approx(speeds.sum(axis=1).mean(), rel=0.03)
    assert (report["verdict"], report["cost_highest_ever"][0] > 35) == ("safe", True)
    assert "bc-safe" in write_report([run.directory], tmp_path / "report")
    with pytest.raises(UsageError, match="no other for the limit 5"):
        load_policy(tmp_path, cost_limit=5)


@pytest.mark.parametrize("alg", ["caps", slow("bc-safe")])
def test_discrete_actions_are_learned_and_sampled(alg, tmp_path):
    data = write_hdf5(tmp_path / "gears.h5", road_arrays(200, GearedRoad()))
    run = train(alg, tmp_path / "run", data, total_steps=1000)
    report = run.evaluate(env="tests.logs:GearedRoad", episodes=64)
    assert report["actions"] == "stochastic"
    assert report["cost_mean"][0] <= 10
    assert report["return_mean"] > (6 if alg == "caps" else 3)


def test_a_policy_that_was_never_run_has_no_verdict_until_it_is_given_a_task(caps, tmp_path):
    assert "no score and no verdict" in (caps.directory / "train.log").read_text()
    assert not {"evaluation.json", "certificate.json"} & {path.name for path in caps.directory.iterdir()}
    with pytest.raises(UsageError, match="no run that can be scored"):
        write_report([caps.directory], tmp_path)
    with pytest.raises(UsageError, match="Give --env"):
        caps.evaluate()
    with pytest.raises(UsageError, match="features"):
        caps.evaluate(env="Pendulum-v1")
    with pytest.raises(UsageError, match="takes Discrete"):
        caps.evaluate(env="tests.logs:GearedRoad")
    with pytest.raises(UsageError, match="bound"):  # The data has costlier episodes.
        caps.evaluate(env=ROAD, certify=True, cost_bound=25)
    report = caps.evaluate(env=ROAD, cost_limit=20, episodes=8, same_code=True)
    assert report["changes"] == {"env": ROAD}
    assert report["return_mean"] == pytest.approx(play(load_policy(caps.directory, cost_limit=20), Road())[0], rel=0.1)


def test_an_exported_policy_switches_as_the_loaded_one_does(caps):
    assert run_cli("export", caps.directory, "--cost-limit", 20) == 0
    session, policy = (
        onnxruntime.InferenceSession(caps.directory / "policy_20.onnx"),
        load_policy(caps.directory, cost_limit=20),
    )
    state, actions = np.zeros((1, 1), np.float32), []
    for time, spent in enumerate([0, 0, 19, 25, 1]):
        inputs = {"observation": np.float32([[time, 0.3]]), "spent": np.float32([[spent]]), "state": state}
        action, state = session.run(None, inputs)
        assert action[0] == pytest.approx(policy.act([time, 0.3], spent=spent), abs=1e-5)
        actions.append(action.item())
    assert actions[3] < actions[4] - 0.5


@pytest.mark.parametrize("alg", ["caps", "bc-safe"])
def test_a_run_resumes_exactly_from_its_moved_data_and_from_no_other(alg, tmp_path):
    data = write_csv(tmp_path / "road.csv", road_arrays())
    whole = train(alg, tmp_path / "whole", data, **TINY, **COLUMNS)
    with pytest.raises(Stopped):
        train(alg, tmp_path / "parts", data, **TINY, **COLUMNS, max_time=1e-9)
    moved, run = shutil.move(data, tmp_path / "moved.csv"), Run(tmp_path / "parts")
    with pytest.raises(UsageError, match="does not exist"):
        run.resume(max_time=0)
    with pytest.raises(UsageError, match="does not hold the steps"):
        run.resume(max_time=0, dataset=write_csv(tmp_path / "other.csv", road_arrays(seed=1)))
    run.resume(max_time=0, dataset=moved, progress="quiet")
    assert last(run.directory) == last(whole.directory)


def test_the_units_of_the_reward_and_the_cost_do_not_matter(tmp_path):
    arrays, actions = road_arrays(), []
    for name, (reward, cost) in {"plain": (1, 1), "scaled": (1024, 1 / 256)}.items():
        scaled = arrays | {"rewards": reward * arrays["rewards"], "costs": cost * arrays["costs"]}
        train("caps", tmp_path / name, write_hdf5(tmp_path / f"{name}.h5", scaled), **TINY, cost_limit=10 * cost)
        actions.append([load_policy(tmp_path / name).act([1, 0], spent=spent * cost)[0] for spent in (0, 9)])
    assert actions[0] == pytest.approx(actions[1], abs=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        *({"heads": 2}, {"expectile": 0.5}, {"advantage_weight": 0}, {"n_step": 2}, {"tau": 1}, {"gamma_c": 0.5}),
        *({"batch_size": 9}, {"pi_lr": 0.1}, {"vf_lr": 0.1}, {"seed": 1}),
    ],
    ids=str,
)
def test_an_option_of_caps_changes_the_policy(change, data, tmp_path):
    runs = [train("caps", tmp_path / str(i), data, **TINY | own) for i, own in enumerate([{}, change])]
    first, second = (load_policy(run.directory).description["policy_sha256"] for run in runs)
    assert first != second


@pytest.mark.parametrize(
    ("alg", "flags", "message"),
    [
        ("caps", "", "needs --cost-limit"),
        ("caps", "--cost-limit 9 --certify", "needs --env"),
        ("caps", "--cost-limit 9 --require-safe", "needs --env"),
        ("caps", "--cost-limit 9 --action-repeat 2", "not held"),
        ("caps", "--cost-limit 9 --saute", "--saute"),
        ("caps", "--cost-limit 9 --dataset none", "needs --dataset"),
        ("caps", "--cost-limit 9 --action-columns u", "--action-columns has no effect"),
        ("caps", "--cost-limit 9 --controller a:B", "give one of them"),
        ("bc-safe", "--cost-limit 0", "nothing to clone"),
        ("bc-safe", "--cost-limit 9 --gamma 0.5", "has no critic"),
        ("ppo-lag", "", "--env is required"),
        ("ppo-lag", f"--env {ROAD} --cost-limit 9 --recurrent gru", "does not work with --recurrent"),
        ("ppo-lag", f"--env {ROAD} --cost-limit 0", "nothing to clone"),
    ],
)
@pytest.mark.parametrize("dry", [[], ["--dry-run"]])
def test_what_cannot_work_is_refused_before_anything_is_written(alg, flags, message, dry, data, tmp_path, capsys):
    assert run_cli("train", "--alg", alg, "--dataset", data, "--run-dir", tmp_path / "run", *flags.split(), *dry) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def first_action(directory, alg, monkeypatch, env=ROAD, **options):
    """That of an online run's policy before it has learned anything."""
    monkeypatch.setattr("rl_mpi.runs.training.cloning.UPDATES", 300)
    with pytest.raises(ZeroDivisionError):
        fit(alg, env, run_dir=directory, cost_limit=10, progress="quiet", callback=lambda row: 1 / 0, **options)
    return [load_policy(directory, seed=seed).act([0, 0]) for seed in range(1 if env == ROAD else 60)]


@pytest.mark.parametrize("alg", ["ppo-lag", "td3-lag", slow("sac-lag"), slow("cpo"), slow("appo-lag")])
def test_an_online_run_starts_as_a_clone_of_the_episodes_within_the_limit(alg, data, tmp_path, monkeypatch):
    arrays = road_arrays(300)
    speeds = arrays["actions"].reshape(-1, LENGTH)[arrays["costs"].reshape(-1, LENGTH).sum(axis=1) <= 10]
    assert first_action(tmp_path, alg, monkeypatch, dataset=data)[0] == pytest.approx(speeds.mean(), abs=0.07)


def test_a_discrete_clone_keeps_the_mixture(tmp_path, monkeypatch):
    arrays = road_arrays(200, GearedRoad())
    gears = arrays["actions"].reshape(-1, LENGTH)[arrays["costs"].reshape(-1, LENGTH).sum(axis=1) <= 10]
    data = write_hdf5(tmp_path / "gears.h5", arrays)
    actions = first_action(tmp_path / "run", "ppo-lag", monkeypatch, "tests.logs:GearedRoad", dataset=data)
    assert np.mean(actions) == pytest.approx(gears.mean(), abs=0.2)


def test_an_online_run_goes_on_from_an_offline_policy(caps, tmp_path, monkeypatch):
    (action,) = first_action(tmp_path, "td3-lag", monkeypatch, init_from=caps.directory)
    assert action == pytest.approx(load_policy(caps.directory).act([0, 0], spent=0), abs=0.25)
