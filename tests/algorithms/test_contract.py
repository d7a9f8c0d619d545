"""What every algorithm promises. Registering one puts it under these tests."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rl_mpi import UsageError, fit, load_policy
from rl_mpi.runs.logs.progress import as_row
from tests.helpers import (
    ONLINE_ALGORITHMS,
    actions_of,
    build,
    leaves,
    loop_of,
    progress,
    restore,
    slow,
    small,
    trained,
    weights,
    whole_state,
)

ONE_OF_EACH_CLASS = {entry.algorithm: alg for alg, entry in ONLINE_ALGORITHMS.items()}.values()
ONE_OF_EACH_FAMILY = "ppo-lag", "cpo", "impala", "sac-lag", "maddpg-pid", "mappo"


def algorithms(quick):
    return pytest.mark.parametrize("alg", [alg if alg in quick else slow(alg) for alg in ONLINE_ALGORITHMS])


every_algorithm = algorithms(quick=ONE_OF_EACH_CLASS)
CONSTRAINED = [alg for alg, entry in ONLINE_ALGORITHMS.items() if "cost_penalty" not in entry.config.model_fields]


@pytest.mark.slow_after(6)
@every_algorithm
def test_a_seed_repeats_bit_for_bit_and_another_does_not(alg):
    first = trained(small(alg), epochs=2)
    torch.rand(3), np.random.rand(3)
    assert leaves(loop_of(first).state_dict()) == leaves(loop_of(trained(small(alg), epochs=2)).state_dict())
    assert not torch.equal(weights(first.actor), weights(trained(small(alg, seed=1), epochs=2).actor))


@every_algorithm
def test_saved_state_continues_exactly(alg):
    unbroken, restored = trained(small(alg), epochs=2), build(small(alg))
    restore(restored, whole_state(unbroken))
    for _ in range(2):
        loop_of(unbroken).train_epoch(), loop_of(restored).train_epoch()
    assert leaves(whole_state(restored)) == leaves(whole_state(unbroken))


@pytest.mark.slow_after(2)
@algorithms(quick=ONE_OF_EACH_FAMILY)
def test_a_run_saves_the_policy_that_it_trained(alg, tmp_path):
    options = small(alg)
    fit(**options, run_dir=tmp_path, progress="quiet")
    algorithm = trained(options)
    spec, rows = algorithm.spec, loop_of(algorithm).collector.envs.observation[:1]
    with torch.inference_mode():  # As a loaded policy acts. The kernels of learning round differently.
        expected = spec.actions.decode(actions_of(algorithm.actor, torch.from_numpy(rows)).numpy())[0]
    observation = spaces.unflatten(spec.observation_space, rows[0, : spaces.flatdim(spec.observation_space)])
    np.testing.assert_equal(load_policy(tmp_path).act(observation), expected)
    rows = progress(tmp_path, times=True)
    assert [row["TotalEnvSteps"] for row in rows] == ["64", "128", "192", "256"]
    assert {"Epoch", "EpRet/Mean", "EpCosts/Mean", "EpLen/Mean", "Time", "FPS", "CumulativeCost"} <= rows[0].keys()


@every_algorithm
def test_discrete_actions_and_two_costs_train(alg):
    discrete = {} if ONLINE_ALGORITHMS[alg].config.multi_agent else {"env": "tests.tasks:DiscreteDrift"}
    algorithm = build(small(alg, **discrete, env_kwargs={"costs": 2}))
    before = weights(algorithm.actor)
    rows = [as_row(loop_of(algorithm).train_epoch()) for _ in range(3)]
    assert rows[0].keys() == rows[-1].keys()
    assert np.isfinite(list(rows[-1].values())).all()
    assert "EpCosts/Mean/1" in rows[-1]
    assert not torch.equal(before, weights(algorithm.actor))


@every_algorithm
def test_an_epoch_in_which_no_episode_ends_leaves_the_multiplier_waiting(alg):
    algorithm = build(small(alg, env_kwargs={"shortest": 999}))
    before = algorithm.multiplier and algorithm.multiplier.value.tolist()
    assert np.isnan([loop_of(algorithm).train_epoch()["EpRet/Mean"] for _ in range(3)]).all()
    assert before == (algorithm.multiplier and algorithm.multiplier.value.tolist())
    assert weights(algorithm.actor).isfinite().all()


@pytest.mark.parametrize("alg", CONSTRAINED)
def test_a_constrained_algorithm_refuses_a_task_without_cost(alg):
    with pytest.raises(UsageError, match=r'info\["cost"\]'):
        build(small(alg, env_kwargs={"costs": 0}))
