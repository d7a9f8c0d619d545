"""The rank count changes the speed, not the experiment."""

import os
import time

import h5py
import numpy as np
import pytest
import torch

from rl_mpi import Stopped, evaluate_controller, fit, load_policy
from rl_mpi.algorithms.off_policy.base import OffPolicyAlgorithm
from rl_mpi.algorithms.on_policy.base import OnPolicyAlgorithm
from rl_mpi.mpi_tools import Group, ReplicaError, job
from rl_mpi.policies.saved import snapshot
from rl_mpi.runs.evaluation.evaluate import evaluate_run
from rl_mpi.runs.evaluation.options import EvaluationConfig
from rl_mpi.runs.logs.progress import as_row
from rl_mpi.runs.storage.config_file import Start
from rl_mpi.runs.training import launch
from rl_mpi.runs.training.job import JobOptions
from rl_mpi.safety.ladder_delivery import LadderDelivery
from tests.helpers import assert_close_states, build, family, leaves, loop_of, progress, slow, small, trained, weights
from tests.logs import COLUMNS, road_arrays, write_hdf5

VARIATIONS = [
    {"controller": "tests.controllers:Integrating", "shield": True, "cost_limit": 2},
    {"controller": "tests.controllers:Integrating"},
    {"cost_limit_range": (0.2, 1)},
    {"cost_limit_range": (0.2, 1), "env": "tests.tasks:DiscreteDrift"},
    {"constraint": "cvar", "risk": 0.3},
    {"env": "SafetyRing-v0", "max_ep_len": 20},
    {"env": "tests.tasks:DiscreteDrift"},
    {"env_kwargs": {"costs": 2}, "adv_estimation_method": "vtrace", "shared_weights": True},
    {"env_kwargs": {"shortest": 14}, "num_envs": 3, "steps_per_epoch": 48},
    {"env": "tests.user_tasks:synchronous", "env_kwargs": {"task": "Doors"}, "cost_limit": 1, "recurrent": "lstm"},
    {"env": "tests.user_tasks:Walk", "cost_keys": "crashed", "log_info": "fuel", "cost_limit": 1, "isolate_envs": True},
]
ON_POLICY = [small(alg) for alg in family(OnPolicyAlgorithm)] + [small("ppo-pid", **v) for v in VARIATIONS]
ON_POLICY += [
    small("mappo-lag", env="tests.user_tasks:MaskedTeam", env_kwargs={"leaves": "truncated"}, recurrent="gru"),
    small("macpo", env_kwargs={"leaves": "terminated", "costs": 2}),
    small(
        "ppo-lag",
        lagrange_rule="textbook",
        cost_window=5,
        critic_l2=0.1,
        critics_follow_actor=True,
        train_v_iterations=3,
    ),
]
UNIFORM_REPLAY = [
    small("td3-lag", cost_limit_range=(0.2, 1)),
    small("sac-lag", cost_limit_range=(0.2, 1), compiled_update=False),
    small("sac-lag", env="tests.user_tasks:Doors", cost_limit=1),
    *(small(alg) for alg in family(OffPolicyAlgorithm) if "-per" not in alg),
    small("td3-lag", env="tests.tasks:DiscreteDrift", env_kwargs={"costs": 2}),
    small("ddpg-lag", num_envs=5, n_step=3, noise="ou"),
    small("maddpg-lag", env_kwargs={"leaves": "terminated"}, sub_policy_num=1),
]
# A batch of one row leaves every rank but one without any.
ONE_ROW = [
    options | {"batch_size": 1}
    for options in (small("td3-lag"), small("sac-lag"), small("cvpo"), small("maddpg"), *UNIFORM_REPLAY[-3:])
]


CASES = ON_POLICY + UNIFORM_REPLAY + ONE_ROW


@pytest.mark.parametrize("options", [*CASES[::2], *map(slow, CASES[1::2])], ids=str)
def test_any_number_of_ranks_makes_the_same_update(group, options):
    options = options | {"check_freq": 1}
    together, alone = build(options, group), build(options)
    start = weights(alone.actor)
    for _ in range(3):
        expected = as_row(loop_of(alone).train_epoch())
        assert as_row(loop_of(together).train_epoch()) == pytest.approx(expected, abs=1e-4, rel=1e-4, nan_ok=True)
    assert (weights(alone.actor) - start).abs().max() > 1e-3
    torch.testing.assert_close(weights(together.actor), weights(alone.actor), atol=1e-4, rtol=0)
    torch.testing.assert_close(weights(together.critic), weights(alone.critic), atol=1e-4, rtol=0)


def test_a_seed_repeats_bit_for_bit(group):
    first, second = (leaves(loop_of(trained(small("ppo-pid"), group)).state_dict()) for _ in range(2))
    assert first == second


def test_state_moves_between_rank_counts(group):
    alone, together = trained(small("ppo-lag"), epochs=2), build(small("ppo-lag"), group)
    loop_of(together).load_state_dict(loop_of(alone).state_dict() if group.is_root else {})
    assert group.broadcast(leaves(loop_of(together).state_dict())) == leaves(loop_of(alone).state_dict())


@pytest.mark.parametrize("part", ["multiplier.level", "normaliser", "critic.weight0"])
def test_the_replica_check_covers_more_than_the_actor(group, part):
    algorithm = trained(small("ppo-lag"), group, epochs=1)
    arrays = {
        "multiplier.level": algorithm.multiplier.level,
        "normaliser": algorithm.actor.normaliser.moments.mean,
        "critic.weight0": algorithm.critic.weight0.detach(),
    }
    arrays[part] += 1e-3 * (group.rank == 1)
    with pytest.raises(ReplicaError, match=part):
        loop_of(algorithm).check_replicas()


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("episodes", "stochastic"), [(128, False), (2, False), (21, True)])
def test_evaluation_files_are_the_same_bytes(group, shared_path, episodes, stochastic):
    run = fit(**small("ppo-lag", hidden_sizes=(64, 64)), run_dir=shared_path / "run", progress="quiet")
    run.evaluate(episodes=episodes, stochastic=stochastic, out=shared_path / "together")
    alone = shared_path / f"alone{group.rank}"
    evaluate_run(run.directory, EvaluationConfig(episodes=episodes, stochastic=stochastic, out=alone), Group())
    for name in ("returns.csv", "costs.csv", "lengths.csv", "evaluation.json"):
        assert (shared_path / "together" / name).read_bytes() == (alone / name).read_bytes()
    assert len(np.unique(np.loadtxt(alone / "returns.csv"))) == episodes


def test_a_stop_waits_for_a_slow_disk(group, shared_path, monkeypatch):
    monkeypatch.setattr(job, "_GRACE_SECONDS", 0.1)
    monkeypatch.setattr(os, "fsync", lambda _: time.sleep(0.25))
    with pytest.raises(Stopped):
        fit(**small("ppo"), run_dir=shared_path, progress="quiet", max_time=1e-9)
    assert (shared_path / "checkpoints/state_1.pt").exists()


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("alg", ["cpo", "sac-lag", "tests.runs.training.test_gpu:Anywhere"])
def test_ranks_on_gpus_make_the_update_of_one_rank_on_the_cpu(group, gpu, alg):
    options = small(alg, check_freq=1)
    expected = leaves(loop_of(trained(options, epochs=2)).state_dict()["replicated"])
    with gpu():
        together = trained(options, group, epochs=2, device="cuda")
        assert_close_states(leaves(loop_of(together).state_dict()["replicated"]), expected)


def test_a_certificate_is_the_same_on_any_number_of_ranks(group, shared_path):
    options = small("ppo-lag", env="SafetyFuel-v0", cost_limit=2, certify=True)
    assert fit(**options, run_dir=shared_path / "run", progress="quiet").certified
    asked = EvaluationConfig(certify=True, checkpoint="certified", out=shared_path / "together")
    together = evaluate_run(shared_path / "run", asked, group).report
    alone = asked.model_copy(update={"out": shared_path / f"alone_{group.rank}"})
    assert together == evaluate_run(shared_path / "run", alone, Group()).report


def test_a_controllers_saved_episodes_are_the_same_on_any_number_of_ranks(group, shared_path):
    options = {"episodes": 90, "save_episodes": shared_path / "together.h5", "run_dir": shared_path / "run"}
    run = evaluate_controller("tests.controllers:Integrating", "tests.tasks:Drift", **options)
    own = shared_path / f"alone_{group.rank}"
    evaluate_run(run.directory, EvaluationConfig(episodes=90, save_episodes=own / "alone.h5", out=own), Group())
    group.sum(0)
    with h5py.File(shared_path / "together.h5") as together, h5py.File(own / "alone.h5") as alone:
        assert len(together) == 8
        assert all(np.array_equal(together[name], alone[name]) for name in together)
    assert run.compare(run, episodes=9)["return"]["difference"] == 0


def test_a_frontier_is_the_same_on_any_number_of_ranks(group, shared_path):
    options = small("ppo-lag", env="SafetyFuel-v0", cost_limit_range=(5, 10), certify=True, max_episodes=100)
    loop, alone = loop_of(build(options, group)), loop_of(build(options))
    records = []
    for own in loop, alone:
        delivery = LadderDelivery(own, {"untrained": snapshot(own.algorithm)}, copies=8)
        assert list(delivery.rounds())
        records.append(delivery.record(delivery.result()[1]))
    assert records[0] == records[1]
    assert records[0]["passed"]
    assert fit(**options, run_dir=shared_path / "run", progress="quiet").certified


@pytest.mark.parametrize(
    "options",
    [
        {"alg": "impala-lag", "env": "tests.user_tasks:opaque", "recurrent": "gru"},
        {"alg": "appo", "env": "tests.user_tasks:Fragile", "max_env_restarts": 200},
        {"alg": "td3-lag", "env": "tests.user_tasks:Fragile", "max_env_restarts": 200},
    ],
    ids=str,
)
def test_environments_that_sit_out_steps_keep_the_ranks_in_step(group, shared_path, options):
    fit(**small(**options, cost_limit=9, check_freq=1, total_steps=128), run_dir=shared_path, progress="quiet")
    rows = progress(shared_path)
    assert [row["TotalEnvSteps"] for row in rows] == ["64", "128"]
    if "max_env_restarts" in options:
        group.sum(0)
        assert f"Restart {rows[-1]['EnvRestarts']} of 200" in (shared_path / "train.log").read_text()


@pytest.mark.parametrize("alg", ["caps", "bc-safe", slow("td3-lag")])
def test_a_data_set_gives_the_same_policy_on_any_number_of_ranks(alg, group, shared_path, monkeypatch):
    monkeypatch.setattr("rl_mpi.runs.training.cloning.UPDATES", 20)
    data = group.on_root(lambda: write_hdf5(shared_path / "road.h5", road_arrays()))
    options = small(alg, env="tests.logs:Road", dataset=data, cost_limit=10, total_steps=64, steps_per_epoch=32)
    options = {name: value for name, value in options.items() if name not in COLUMNS}

    def weights_after(group, name):
        run = launch.start(Start(options, options), JobOptions(progress="quiet"), group, run_dir=shared_path / name)
        return weights(load_policy(run)._actor)

    together = weights_after(group, "together")
    assert torch.allclose(together, weights_after(Group(), f"alone_{group.rank}"), atol=1e-4)
