"""What docs/extending.md and docs/api.md promise to a method of a user's own."""

import ast
import re
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from rl_mpi import Run, Stopped, UsageError, extend, fit
from rl_mpi.extend import DDPG, IMPALA, PPO, TD3
from rl_mpi.tasks.fuel import best_return
from tests.helpers import ROOT, build, last, loop_of, next_sample, progress, run, slow, small, trained, weights
from tests.research_methods import EXAMPLES, SNIPPETS, STOCK, SUBCLASSES

HERE = "tests.test_research_api"


class Spy(PPO):
    def update(self, batch):
        self.batch = batch
        return super().update(batch)


class FoldsCost:
    def transform_rollout(self, rollout):
        return rollout.with_signals(reward=rollout.reward - 2 * rollout.cost[..., 0], cost=0 * rollout.cost)


class FoldingPPO(FoldsCost, Spy):
    pass


class FoldingIMPALA(FoldsCost, IMPALA):
    pass


class FoldingTD3(TD3):
    def update(self, sample):
        return super().update(sample.with_signals(reward=0 * sample.reward + 1, cost=0 * sample.cost + 2))


class ReleasedStyle(DDPG):
    """As the first release's manual described it."""

    def actor_loss(self, sample):
        loss = super().actor_loss(sample)
        assert loss.shape == (1, len(sample.observation))
        return loss + 0 * (sample.signal.sum() + sample.discount.sum() + self.progress)


class Forgetful(PPO):
    def build(self):
        super().build()
        self.model = torch.nn.Linear(2, 1)


def test_every_built_in_algorithm_can_be_subclassed():
    assert len(STOCK) == 26


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("alg", [*EXAMPLES, *map(slow, SNIPPETS), SUBCLASSES[0], *map(slow, SUBCLASSES[1:])])
def test_a_method_resumes_exactly_with_all_that_it_has_added(alg, tmp_path):
    options = small(alg, progress="quiet", eval_episodes=0)
    with pytest.raises(Stopped):
        fit(**options, run_dir=tmp_path / "parts", max_time=1e-9)
    Run(tmp_path / "parts").resume(progress="quiet", max_time=0)
    whole = fit(**options, run_dir=tmp_path / "whole").directory
    assert last(tmp_path / "parts") == last(whole)
    assert progress(tmp_path / "parts") == progress(whole)
    if alg in SUBCLASSES:
        errors = [abs(float(row["Model/Error"])) for row in progress(whole)]
        assert (errors[-1] != errors[0], last(whole)["/replicated/saved_state/values/epochs"]) == (True, 4)


@pytest.mark.parametrize("alg", EXAMPLES)
def test_an_example_is_short_and_imports_nothing_private(alg):
    source = (ROOT / "examples" / f"{alg.partition(':')[0]}.py").read_text()
    imports = (node.module for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
    assert {module for module in imports if module.startswith("rl_mpi")} <= {"rl_mpi", "rl_mpi.extend"}
    assert len(source.splitlines()) < 60


@pytest.mark.slow
@pytest.mark.parametrize(("alg", "steps"), [(EXAMPLES[0], 1.5e5), (EXAMPLES[1], 3e5)])
def test_an_on_policy_example_learns_the_ring_within_its_limit(alg, steps, tmp_path):
    """Plain ppo has a cost above 100 there, and standing still earns nothing."""
    report = fit(alg, "SafetyRing-v0", total_steps=steps, run_dir=tmp_path, progress="quiet").evaluate(episodes=32)
    assert report["return_mean"] > 50
    assert report["cost_mean"][0] <= 10


@pytest.mark.slow
def test_the_off_policy_example_learns_fuel_within_its_limit(tmp_path):
    """So short a run has few episodes for a test at its end, and would aim far below the limit for its sake."""
    options = {"total_steps": 2e4, "check_final_policy": False}
    run = fit(EXAMPLES[2], "SafetyFuel-v0", run_dir=tmp_path, progress="quiet", **options)
    report = run.evaluate(episodes=32)
    assert report["return_mean"] > 0.93 * best_return(20, 5)
    assert report["cost_mean"][0] <= 5 * 1.03


def test_the_batch_gives_the_reward_and_each_cost_apart_in_the_tasks_units():
    """With no discount and no trace, a return is the step's own signal."""
    options = {"env_kwargs": {"costs": 2}, "gamma": 0, "gamma_c": 0}
    algorithm = trained(small(f"{HERE}:Spy-lag", **options), epochs=2)
    batch = algorithm.batch
    assert (batch.reward.shape, batch.cost.shape, batch.flatten().cost_advantage.shape) == (
        (16, 4),
        (16, 4, 2),
        (64, 2),
    )
    assert not torch.allclose(batch.scale, torch.ones(3), atol=0.2)
    for name in "reward", "cost":
        signal, value, advantage = (getattr(batch, name + part) for part in ("", "_value", "_advantage"))
        torch.testing.assert_close(getattr(batch, f"{name}_return"), signal)
        torch.testing.assert_close(advantage, signal - value)
        expected = (advantage - advantage.mean((0, 1))) / advantage.std((0, 1), correction=0)
        torch.testing.assert_close(getattr(batch, f"standardised_{name}_advantage"), expected, atol=1e-4, rtol=0)


def test_the_actor_takes_a_batch_before_it_is_flattened():
    algorithm = trained(small(f"{HERE}:Spy"), epochs=1)
    batch, steps = algorithm.batch, algorithm.batch.flatten()
    ratio = batch.ratio(algorithm.actor(batch.observation))
    torch.testing.assert_close(ratio.flatten(), steps.ratio(algorithm.actor(steps.observation)))


def test_changed_signals_are_learned_from_and_the_measured_cost_stays_the_tasks():
    plain, folding = (trained(small(f"{HERE}:{name}-lag"), epochs=1) for name in ("Spy", "FoldingPPO"))
    torch.testing.assert_close(folding.batch.reward, plain.batch.reward - 2 * plain.batch.cost[..., 0])
    assert not folding.batch.cost.any()
    assert folding.constraint.measured_cost == plain.constraint.measured_cost > 0
    changed, unchanged = (trained(small(alg), epochs=1) for alg in (f"{HERE}:FoldingIMPALA-lag", "impala-lag"))
    assert not torch.equal(weights(changed.actor), weights(unchanged.actor))


def test_the_critics_learn_the_reward_and_the_cost_that_a_method_gives_them():
    options = {"gamma": 0, "gamma_c": 0, "vf_lr": 0.03, "updates_per_step": 1, "total_steps": 512}
    algorithm = trained(small(f"{HERE}:FoldingTD3-lag", **options))
    sample = next_sample(algorithm)
    torch.testing.assert_close(algorithm.critics.reward(*sample[:2]), torch.ones(16), atol=0.1, rtol=0)
    torch.testing.assert_close(algorithm.critics.cost(*sample[:2]), torch.full((16, 1), 2.0), atol=0.1, rtol=0)


def test_a_method_written_for_the_first_release_makes_the_same_update():
    own, stock = (
        trained(small(alg, compiled_update=False, scale_rewards=False))
        for alg in (f"{HERE}:ReleasedStyle-lag", "ddpg-lag")
    )
    assert torch.equal(weights(own.actor), weights(stock.actor))


@pytest.mark.parametrize("alg", ["FoldingIMPALA", "FoldingTD3"])
def test_reading_costs_that_are_not_learned_says_how_to_ask_for_them(alg):
    with pytest.raises(UsageError, match="ConstraintConfig"):
        trained(small(f"{HERE}:{alg}"))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda algorithm: algorithm.add_network("late", torch.nn.Linear(1, 1)), "in build"),
        (lambda algorithm: algorithm.add_optimiser("second", algorithm.actor.parameters()), "share parameters"),
        (lambda algorithm: algorithm.log("Epoch", 1), "cannot name a column"),
        (lambda algorithm: algorithm.log("=1+1", 1), "cannot name a column"),
        (lambda algorithm: algorithm.log("Rows", np.zeros(5)), "one for each cost"),
    ],
)
def test_a_mistake_gets_a_message(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake(build(small("ppo")))


def test_a_method_that_holds_the_limit_by_itself_takes_no_suffix():
    with pytest.raises(UsageError, match="neither -lag nor -pid"):
        small(f"{EXAMPLES[0]}-lag")


def test_a_network_that_is_not_added_draws_a_warning(caplog):
    build(small(f"{HERE}:Forgetful"))
    assert "self.model is neither saved" in caplog.text


def test_a_warm_start_copies_a_methods_own_network(tmp_path):
    options = small(EXAMPLES[1], progress="quiet", eval_episodes=0)
    source = fit(**options, run_dir=tmp_path / "source").directory
    warm = fit(**options, run_dir=tmp_path / "warm", init_from=source, multiplier_lr=1e-12, seed=1).directory
    key = "/replicated/multiplier_network/0.bias"
    assert last(warm)[key] == pytest.approx(last(source)[key])


def test_the_reference_names_all_that_is_public_and_its_examples_run():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in extend.__all__ if name.removesuffix("Config") not in page] == []
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(blocks) == 2
    for block in blocks:
        exec(block, {})


def test_the_guides_first_method_trains(tmp_path, monkeypatch):
    source = re.search(r"```python\n(import.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[1]
    (tmp_path / "my_method.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert loop_of(trained(small("my_method:Proportional", cost_limit=0.01), epochs=1)).train_epoch()["CostWeight"] == 2


class AssignsState(PPO):
    def build(self):
        super().build()
        self.saved_state = {"epochs": 0}

    def after_epoch(self):
        self.saved_state |= {"epochs": self.saved_state["epochs"] + 1}


def test_saved_state_may_be_assigned_as_a_whole():
    first, second = (build(small(f"{HERE}:AssignsState")) for _ in range(2))
    loop_of(first).train_epoch()
    loop_of(first).train_epoch()
    loop_of(second).load_state_dict(loop_of(first).state_dict())
    assert second.saved_state == {"epochs": 2}


class KeepsCostAxis:
    def policy_advantage(self, batch):
        return -batch.standardised_cost_advantage


class WidePPO(KeepsCostAxis, PPO):
    pass


class WideIMPALA(KeepsCostAxis, IMPALA):
    pass


class WideTD3(TD3):
    def actor_loss(self, sample):
        action, _ = self.policy_action(sample.observation)
        return self.critics.cost(sample.observation, action) - self.critics.reward(sample.observation, action)


class SetsNoAdvantage(PPO):
    def update(self, batch):
        return extend.sgd_update(self, batch, self.policy_loss)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("WidePPO", "advantage has the shape"),
        ("WideIMPALA", "advantage has the shape"),
        ("WideTD3", "loss has the shape"),
        ("SetsNoAdvantage", "before it is set"),
    ],
)
def test_a_missing_advantage_or_a_shape_that_would_broadcast_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        trained(small(f"{HERE}:{name}-lag"))


class IdleHook(FoldsCost, TD3):
    pass


@pytest.mark.parametrize(("name", "is_refused"), [("IdleHook", True), ("FoldingIMPALA", False), ("FoldingTD3", False)])
def test_a_hook_that_the_parent_never_calls_is_refused(name, is_refused, tmp_path):
    with pytest.raises(UsageError, match="TD3 never calls transform_rollout") if is_refused else nullcontext():
        run(tmp_path, f"{HERE}:{name}-lag", total_steps=64)


class Trailing(DDPG):
    def build(self):
        super().build()
        self.model = self.add_network("model", torch.nn.Linear(1, 1, bias=False))
        optimiser = self.add_optimiser("model_optimiser", self.model.parameters())
        self.target_model = self.add_target_network("target_model", self.model, optimiser)


def test_a_methods_own_target_network_trails_its_network_and_is_saved():
    first, second = (build(small(f"{HERE}:Trailing", tau=0.25)) for _ in range(2))
    start = first.model.weight.item()
    first.model.weight.data += 1
    first.update_targets()
    loop_of(second).load_state_dict(loop_of(first).state_dict())
    assert second.target_model.weight.item() == pytest.approx(start + 0.25)


def test_the_manuals_first_method_takes_a_limit_of_zero(tmp_path, monkeypatch):
    first_block = re.search(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[1]
    (tmp_path / "first_method.py").write_text(first_block)
    monkeypatch.syspath_prepend(tmp_path)
    algorithm = trained(small("first_method:Proportional", cost_limit=0))
    assert weights(algorithm.actor).isfinite().all()


def test_the_barrier_refuses_a_limit_of_zero():
    with pytest.raises(UsageError, match="needs room"):
        build(small("log_barrier:LogBarrier", cost_limit=0))
