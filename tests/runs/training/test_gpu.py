"""--device cuda, on a stand-in for a GPU, and on a real one where there is one."""

import re

import numpy as np
import pytest
import torch

from rl_mpi import Run, Stopped, UsageError, load_policy
from rl_mpi.extend import PPO
from rl_mpi.loops.base import Loop
from rl_mpi.optim.optimisers import Optimiser
from tests.helpers import ROOT, assert_close_states, last, leaves, loop_of, run, slow, small, trained
from tests.research_methods import EXAMPLES, SNIPPETS
from tests.stand_in_gpu import stand_in_gpu

IMAGES = "tests.envs.adapters.test_third_party:Spot"
TWO_COSTS = "SafetyMineTwoCosts-v0"
OWN_PARTS = {
    "critic_loss": "custom_parts:log_cosh",
    "replay": "custom_parts:Recent",
    "multiplier": "custom_parts:BangBang",
}


class Anywhere(PPO):
    def policy_loss(self, policy, batch):
        spread = self.mean_over_ranks(batch.ratio(policy) * torch.ones(len(batch), device=self.device))
        return super().policy_loss(policy, batch) + spread.square()


def replicated(algorithm):
    return leaves(loop_of(algorithm).state_dict()["replicated"])


@pytest.mark.slow_after(12)
@pytest.mark.parametrize(
    ("alg", "options"),
    [
        ("ppo-lag", {"final_std": None, "adv_estimation_method": "vtrace"}),
        ("ppo", {"env": IMAGES, "optimizer": "rmsprop", "pi_lr": 1e-4, "vf_lr": 1e-4}),
        ("cup", {"env": TWO_COSTS, "shared_weights": True}),
        ("p3o", {}),
        ("ppo-lag", {"env": "tests.user_tasks:Doors", "cost_limit": 1, "recurrent": "lstm"}),
        ("td3", {"env": "tests.user_tasks:Doors"}),
        ("cpo", {"env": TWO_COSTS}),
        ("npg", {"cost_penalty": 0.5}),
        ("impala-lag", {"replay_proportion": 0.5}),
        ("appo", {"kl_coef": 1}),
        ("ddpg-per-lag", {"n_step": 3, "noise": "ou"}),
        ("td3", {"env": IMAGES, "n_step": 2, "optimizer": "sgd"}),
        ("sac-lag", {}),
        ("sac", {"env": "tests.user_tasks:Doors"}),
        ("cvpo", {}),
        ("mappo-lag", {"recurrent": "gru", "share_parameters": True, "env": "tests.user_tasks:MaskedTeam"}),
        ("macpo", {}),
        ("caps", {}),
        ("bc-safe", {}),
        slow("ipo", {"critic_l2": 0.1}),
        slow("c-trpo", {}),
        slow("cvpo", {"env": "tests.user_tasks:Doors", "cost_limit": 1}),
        ("maddpg-lag", {"sub_policy_num": 1}),
        (f"{__name__}:Anywhere", {}),
        *((method, {}) for method in [*EXAMPLES, "custom_algorithm:Tethered-lag", *SNIPPETS]),
        ("td3-lag", {"optimizer": "torch.optim:AdamW", **OWN_PARTS}),
        slow("iwpg", {"optimizer": "torch.optim:AdamW"}),
        slow("focops", {"network": "custom_network:Residual", "hidden_sizes": (64, 64)}),
        ("appo", {"network": "tests.algorithms.test_extending:normed", "hidden_sizes": (64, 64)}),
        slow("pcpo", {}),
        slow("trpo-pid", {"final_std": None}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_two_epochs_on_a_gpu_end_as_on_the_cpu(gpu, alg, options):
    options = small(alg, **options)
    expected = replicated(trained(options, epochs=2))
    with gpu():
        algorithm = trained(options, epochs=2, device="cuda")
        tensors = [*algorithm.actor.parameters(), *getattr(algorithm, "critic", algorithm.actor).parameters()]
        for part in algorithm.replicated().values():
            tensors += [part.flat.gradient, part.velocity] if isinstance(part, Optimiser) else []
        if loop_of(algorithm).replay_archive:
            tensors += [loop_of(algorithm).replay._table._rows, *algorithm.critics.target.network.parameters()]
        assert {tensor.device.type for tensor in tensors} == {"cuda"}
        assert_close_states(replicated(algorithm), expected)


def test_the_guides_first_method_ends_on_a_gpu_as_on_the_cpu(gpu, tmp_path, monkeypatch):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[1]
    (tmp_path / "method_on_gpu.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    options = small("method_on_gpu:Proportional")
    expected = replicated(trained(options, epochs=2))
    with gpu():
        assert_close_states(replicated(trained(options, epochs=2, device="cuda")), expected)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("alg", ["ppo-lag", "sac", "appo"])
def test_a_run_moves_to_the_gpu_and_back(gpu, alg, tmp_path, monkeypatch):
    expected = last(run(tmp_path / "cpu", alg).directory)
    devices, train_epoch = [], Loop.train_epoch

    def note_the_device(loop):
        devices.append(next(loop.algorithm.actor.parameters()).device.type)
        return train_epoch(loop)

    monkeypatch.setattr(Loop, "train_epoch", note_the_device)
    with pytest.raises(Stopped):
        run(tmp_path / "moved", alg, max_time=1e-9)
    with gpu():
        for _ in range(2):
            with pytest.raises(Stopped):
                Run(tmp_path / "moved").resume(device="cuda", max_time=1e-9, progress="quiet")
    Run(tmp_path / "moved").resume(progress="quiet", max_time=0)
    assert devices == ["cpu", "cuda", "cuda", "cpu"]
    assert_close_states(last(tmp_path / "moved"), expected)


def test_warm_starts_evaluations_and_videos_work_on_a_gpu(gpu, tmp_path):
    options = {"env": "SafetyFuel-v0", "total_steps": 64}
    source = run(tmp_path / "source", "ppo", **options).directory
    options |= {"init_from": source, "eval_freq": 1, "video_freq": 1}
    expected = load_policy(run(tmp_path / "cpu", **options).directory).act([0, 0])
    with gpu():
        run(tmp_path / "gpu", **options, device="cuda")
    assert load_policy(tmp_path / "gpu", "best").act([0, 0]) == pytest.approx(expected, abs=1e-3)
    assert (tmp_path / "gpu/videos/epoch_1.gif").exists()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tensor: tensor + torch.ones(2),
        lambda tensor: torch.cat([tensor[:1] * 2, torch.ones(1)]),
        lambda tensor: tensor.index_select(0, torch.arange(2)),
        lambda tensor: torch.ones(2)[tensor.long()],
        lambda tensor: torch.stack([tensor[0], torch.ones(())]),
        lambda tensor: torch.zeros(()).add_(tensor.sum()),
        lambda tensor: tensor.detach().numpy(),
        lambda tensor: np.asarray(tensor.view(2, 1)),
    ],
)
def test_the_stand_in_refuses_what_a_gpu_would(mistake):
    mistake(torch.ones(2))
    with stand_in_gpu(), pytest.raises((RuntimeError, TypeError), match="device"):
        mistake(torch.ones(2).to("cuda"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_refused(tmp_path):
    with pytest.raises(UsageError, match="--device cuda needs a GPU"):
        run(tmp_path / "run", device="cuda")
    assert not list(tmp_path.iterdir())
