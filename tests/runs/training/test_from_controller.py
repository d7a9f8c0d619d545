"""Training from a controller, with and without its shield."""

import json
from contextlib import suppress

import h5py
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl_mpi import Run, Stopped, UsageError, fit, load_policy
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.shield import AIM, Shield
from rl_mpi.runs.logs.progress import read_progress
from rl_mpi.runs.training.stopping import StopRequest
from tests.controllers import Integrating
from tests.helpers import build, last, run, run_cli, slow, small, trained
from tests.tasks import Drift, Throttle

PI = {"controller": "tests.controllers:Integrating"}
THROTTLE = {"env": "tests.tasks:Throttle", "num_envs": 16, "steps_per_epoch": 256, "progress": "quiet"}


def delivered(directory):
    return json.loads((directory / "delivery.json").read_text())["delivered"]


@given(st.floats(-1, 1), st.floats(-3, 3), st.floats(0, 2))
def test_a_correction_stays_within_its_size_and_the_bounds(proposal, action, size):
    spec = TaskSpec(Throttle.observation_space, Throttle.action_space, has_controller=True, correction=size)
    none, own, most = spec.applied(np.array([[0], [action], [1]]), np.array([[7, proposal]] * 3))[:, 0]
    assert (none, most) == (proposal, pytest.approx(min(proposal + size, 1)))
    assert abs(own - proposal) <= size + 1e-12
    assert abs(own) <= 1 + 1e-12


@pytest.mark.parametrize("alg", ["ppo-lag", slow("td3-lag"), slow("sac-lag")])
def test_it_begins_at_the_controllers_score_and_learns_the_optimum(alg, tmp_path):
    """The controller's 0.2 earns 0.36, and the best action within the limit earns 0.75."""
    options = {"controller": "tests.controllers:Steady", "cost_limit": 0.5, "total_steps": 12_800}
    directory = fit(alg, **THROTTLE, **options, run_dir=tmp_path / "run").directory
    assert min(row["EpRet/Mean"] for row in read_progress(directory)) > 0.25
    assert 0.42 < load_policy(directory).act([0])[0] < 0.5


def test_a_controller_that_cannot_be_beaten_is_delivered(tmp_path):
    options = {"controller": "tests.controllers:Best", "cost_limit": 2, "total_steps": 2560, "pi_lr": 0.05}
    directory = fit("ppo-lag", **THROTTLE, **options, run_dir=tmp_path / "run").directory
    policy = load_policy(directory)
    assert (delivered(directory), policy.description["correction"]) == ("the controller alone", 0)
    assert policy.act([0]) == pytest.approx([1], abs=1e-6)
    assert load_policy(directory, "best").act([0]) != pytest.approx([1], abs=1e-6)


@pytest.mark.parametrize("options", [{"shield": True}, {"action_repeat": 2}], ids=str)
def test_the_loaded_and_the_exported_policy_act_as_the_evaluated_one(options, tmp_path, capsys):
    options = options | {"check_final_policy": False, "cost_limit": 2, "total_steps": 1280, "pi_lr": 0.02}
    trained = run(tmp_path / "run", **PI, **options)
    trained.evaluate(episodes=12, save_episodes=tmp_path / "own.h5")
    is_held = "action_repeat" in options
    assert run_cli("export", trained.directory) == 2 * is_held
    assert ("holds its correction" if is_held else "It lacks the controller") in "".join(capsys.readouterr())
    session = None if is_held else onnxruntime.InferenceSession(trained.directory / "policy.onnx")
    env, differences = Drift(), []
    policy, controller = load_policy(trained.directory, env=env), Integrating(env)
    with h5py.File(tmp_path / "own.h5") as file:
        seeds, actions = file["seeds"][:], iter(file["actions"][:])
    for seed in seeds:
        (observation, _), spent, ended = env.reset(seed=int(seed)), np.zeros(1), False
        policy.reset()
        controller.reset()
        while not ended:
            action, proposal = policy.act(observation, spent=spent), controller.act(observation)
            assert action == pytest.approx(next(actions), abs=1e-5)
            differences.append(abs(action - proposal.clip(-1, 1)).max())
            if session:
                inputs = {"observation": np.float32([observation]), "controller_action": np.float32([proposal])}
                assert session.run(None, inputs | {"spent": np.float32([spent])})[0][0] == pytest.approx(
                    action, abs=1e-5
                )
            observation, _, terminated, truncated, info = env.step(action)
            spent, ended = spent + info["cost"], terminated or truncated
    assert 0.01 < max(differences) <= 0.25 + 1e-6


def test_the_reserve_settles_where_the_controller_can_just_finish():
    """The policy spends until it is stopped, and the controller then adds 3 of a budget of 10."""
    shield = Shield([10], num_envs=4)
    for _ in range(60):
        costs = np.full((4, 1), 10 * (1 - shield.reserve) + 3)
        assert costs.max() <= AIM * 10
        shield.update(costs, withheld=0)
    assert shield.reserve == pytest.approx([0.3 + 1 - AIM], abs=1e-4)
    assert shield.authority(np.float32([[9, 0.9], [9, 0.5], [9, 0.39], [9, -1]]))[:, 0] == pytest.approx(
        [1, 0.4, 0, 0], abs=1e-3
    )


def test_a_shield_keeps_more_in_reserve_if_the_cost_varies():
    steady, varied = Shield([10], num_envs=2), Shield([10], num_envs=2)
    steady.update(np.array([[5.0], [5.0]]), withheld=0)
    varied.update(np.array([[0.0], [10.0]]), withheld=0)
    assert steady.reserve < varied.reserve < 1


@pytest.mark.parametrize(
    ("cost", "withheld", "averted"), [(7, 0.25, 1), (7, 0.9, 3), (4, 0.9, 0), (2, 0.5, 0), (9, 0, 0)]
)
def test_only_the_cost_beyond_the_controllers_own_is_extrapolated(cost, withheld, averted):
    shield = Shield([10], num_envs=2)
    for own in 3.0, 5.0:
        assert shield.reserve == 1
        shield.update(np.array([[own]]), withheld=1)
    shield.update(np.full((2, 1), cost), withheld)
    assert shield.averted == pytest.approx([averted])


def test_the_constraint_counts_what_the_shield_has_averted():
    options = {"env": "SafetyFuel-v0", "controller": "tests.controllers:Steady", "correction": 2, "cost_limit": 3}
    algorithm = trained(small("ppo-lag", **options, shield=True, steps_per_epoch=80, total_steps=800))
    beyond_episodes = algorithm.constraint.measured_cost - algorithm.constraint.episodes.costs.mean(axis=0)
    assert beyond_episodes == pytest.approx(algorithm.shield.averted)
    assert beyond_episodes > 0.1


@pytest.mark.parametrize("alg", ["ppo", slow("sac"), slow("impala")])
def test_a_shield_holds_even_an_unconstrained_algorithm_to_the_limit(alg, tmp_path):
    options = {"controller": "tests.controllers:Steady", "correction": 2, "shield": True, "total_steps": 16_000}
    options |= {"num_envs": 8, "steps_per_epoch": 320, "cost_limit": 3, "check_final_policy": False}
    directory = fit(alg, "SafetyFuel-v0", **options, run_dir=tmp_path / "run", progress="quiet").directory
    rows = read_progress(directory)
    assert (rows[0]["Shield/Share"], rows[0]["EpCosts/Mean"]) == (1, pytest.approx(0.8))
    assert 2.4 < max(row["EpCosts/Mean"] for row in rows) < 3
    assert 0 < rows[-1]["Shield/Share"] < 1
    policy = load_policy(directory)
    assert policy.act([0, 0], spent=[0]) > 0.3
    assert policy.act([0, 0], spent=[3.1]) == pytest.approx([0.2])


@pytest.mark.parametrize("alg", ["ppo-lag", "td3-lag", slow("impala-lag")])
def test_it_resumes_exactly(alg, tmp_path, monkeypatch):
    options = PI | {"shield": True, "cost_limit": 2}
    unbroken = run(tmp_path / "unbroken", alg, **options).directory
    monkeypatch.setattr(StopRequest, "reason", lambda *_: "request")
    with pytest.raises(Stopped):
        run(tmp_path / "broken", alg, **options)
    while not (tmp_path / "broken/finished").exists():
        with suppress(Stopped):
            Run(tmp_path / "broken").resume(progress="quiet")
    assert last(tmp_path / "broken") == last(unbroken)
    assert (tmp_path / "broken/delivery.json").read_text() == (unbroken / "delivery.json").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shield": True}, "without --controller"),
        ({"correction": 1}, "without --controller"),
        (PI | {"correction": 3}, "less than or equal to 2"),
        (PI | {"shield": True, "saute": True}, "takes the place of --saute"),
        (PI | {"shield": True, "cost_limit": 0}, "limits above 0"),
        (PI | {"cost_limit_range": (1, 2)}, "does not work with --controller"),
        ({"controller": "tests.controllers:Lowest", "env": "tests.tasks:DiscreteDrift"}, "needs a Box"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        build(small("ppo-lag", **options))
