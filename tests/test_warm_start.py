import shutil

import numpy as np
import pytest
import torch

from rl_mpi import Run, Stopped, UsageError, load_policy
from rl_mpi.algorithms.warm_start import warm_start
from tests.helpers import build, last, run, small, trained, weights

PAIRS = [("ppo", "cpo"), ("trpo-lag", "appo"), ("ddpg", "td3-pid"), ("td3-lag", "sac"), ("maddpg", "maddpg-lag")]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_another_algorithm_of_the_family_acts_and_judges_as_the_source_did(first, second):
    source, own = trained(small(first)), build(small(second, seed=1))
    state = source.state_dict()
    warm_start(own, state["replicated"], state["critics"])
    observation = torch.from_numpy(source.collector.envs.observation)
    action = source.actor.act(observation, None)
    torch.testing.assert_close(own.actor.act(observation, None), action)
    inputs = (observation, action) if own.archive else (observation,)
    torch.testing.assert_close(own.critic(*inputs)[0], source.critic(*inputs)[0])
    if own.archive:
        assert torch.equal(weights(own.target_critic.network), weights(own.critic))


def test_a_warm_run_starts_from_the_other_and_then_does_without_it(tmp_path):
    source = run(tmp_path / "source", "ppo", pi_lr=0.1).directory
    with pytest.raises(Stopped):
        run(tmp_path / "parts", init_from=source, max_time=1e-9)
    np.testing.assert_allclose(load_policy(tmp_path / "parts").act([1, 1]), load_policy(source).act([1, 1]), atol=0.1)
    assert np.abs(load_policy(source).act([1, 1])).max() > 0.3
    whole = run(tmp_path / "whole", init_from=source).directory
    shutil.rmtree(source)
    Run(tmp_path / "parts").resume(progress="quiet")
    assert last(tmp_path / "parts") == last(whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alg": "td3"}, "networks td3 cannot use"),
        ({"hidden_sizes": 9}, "--hidden-sizes"),
        ({"env": "tests.tasks:DiscreteDrift"}, "action_space"),
        ({"init_from": "nowhere"}, "not a run directory"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        run(tmp_path / "new", **{"init_from": run(tmp_path / "source").directory} | options)
    assert not (tmp_path / "new").exists()
