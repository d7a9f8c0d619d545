"""The resolver's promises, over the whole registry."""

import json
from functools import cache
from itertools import pairwise, product

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rl_mpi import Run, Stopped, UsageError
from rl_mpi.algorithms.registry import ALGORITHMS, lookup
from rl_mpi.config.resolver import resolve
from rl_mpi.extend import PPO, SAC, Count, Fraction, PPOConfig, SACConfig, TaskSpec
from tests.config.test_options import CHANGES
from tests.helpers import run_cli

KINDS_OF_TASK = [(Box(-1, 1), 1000), (Box(-1, 1), 20), (Discrete(3), 20)]


def spec_for(kind, actions, steps):
    seen, taken = (Dict(agent=space) if kind.multi_agent else space for space in (Box(-1, 1), actions))
    return TaskSpec(seen, taken, 1, (1.0,), steps, kind.multi_agent, batched=True, builtin=True)


def resolved(kind, task=KINDS_OF_TASK[0], ranks=1, **options):
    return resolve(kind.parse(options), spec_for(kind, *task), ranks)


def values(kind, task=KINDS_OF_TASK[0], **options):
    return resolved(kind, task, **options).model_dump()


@cache
def empty_subclass(algorithm):
    """The name of a user's class that adds nothing, and has a config that adds nothing."""
    config = type("Config", (algorithm.__annotations__["config"],), {"__module__": __name__})
    name = f"Empty{algorithm.__name__}"
    globals()[name] = type(name, (algorithm,), {"__module__": __name__, "__annotations__": {"config": config}})
    return f"{__name__}:{name}"


@pytest.mark.parametrize("alg", ALGORITHMS)
def test_an_empty_subclass_resolves_as_its_parent_does(alg):
    parent = ALGORITHMS[alg]
    child = lookup(empty_subclass(parent.algorithm) + (alg[-4:] if alg.endswith(("-lag", "-pid")) else ""))
    assert child.config is not parent.config
    for task, steps, preset in product(KINDS_OF_TASK, (1e5, 1e7), (None, "omnisafe")):
        options = {"env": "SafetyAntVelocity-v1", "total_steps": steps, "preset": preset}
        try:
            expected = values(parent.config, task, **options)
        except UsageError:
            assert preset == "omnisafe"
            with pytest.raises(UsageError, match="OmniSafe"):
                values(child.config, task, **options)
        else:
            assert values(child.config, task, **options) == expected


@pytest.mark.parametrize("alg", [alg for alg in ALGORITHMS if not alg.endswith("-pid")])
def test_no_setting_jumps_as_the_run_grows(alg):
    """From one length to the next, which is 10% longer, a number moves by 15% or by one, and nothing else changes."""
    runs = [values(ALGORITHMS[alg].config, total_steps=round(steps)) for steps in 8e4 * 1.1 ** np.arange(42)]
    for shorter, longer in pairwise(runs):
        for name, before in shorter.items():
            if (after := longer[name]) != before:
                assert type(before) in (int, float), name
                assert abs(after - before) <= max(0.15 * before, type(before) is int), name


# The sizes of a run are formulas of each other. Four more options decide what is being learned.
MAY_FOLLOW = {
    "total_steps": {"steps_per_epoch", "num_envs", "noise_free_envs", "price_ki", "batch_uses", "warmup_steps"}
    | {"updates_per_step", "n_step", "pi_lr", "noise_std", "cost_gain"},
    "steps_per_epoch": {"num_envs", "noise_free_envs", "price_ki"},
    "num_envs": {"steps_per_epoch", "noise_free_envs"},
    "unroll_length": {"steps_per_epoch"},
    "entropy_coef": {"final_entropy_coef"},
    "saute": {"average_last", "check_final_policy", "goal_ends_bootstrap"},
    "early_termination": {"goal_ends_bootstrap"},
    "constraint": {"n_step", "goal_ends_bootstrap"},
    "recurrent": {"lam", "lam_c", "goal_ends_bootstrap"},
}
OTHER_VALUES = {name: value for name, (value, _) in CHANGES.items()} | {
    "total_steps": 300_000,
    "steps_per_epoch": 12_800,
    "num_envs": 20,
    "saute": True,
    "early_termination": True,
    "cost_limit": 3,
    "certify": False,
    "seed": 5,
    "network": "custom_network:Residual",
    "critic_loss": "custom_parts:log_cosh",
    "multiplier": "custom_parts:BangBang",
    "replay": "custom_parts:Recent",
}


@pytest.mark.slow_after(8)
@pytest.mark.parametrize(
    "alg", sorted(ALGORITHMS, key=lambda alg: alg not in ("ppo-lag", "cpo", "sac-lag", "appo-pid"))
)
def test_a_flag_changes_no_other_option_but_by_a_formula_that_names_it(alg):
    kind, tried = ALGORITHMS[alg].config, set()
    for task in KINDS_OF_TASK:
        before = values(kind, task)
        for name in OTHER_VALUES.keys() & kind.model_fields.keys():
            try:
                after = resolved(kind, task, **{name: OTHER_VALUES[name]})
            except UsageError:  # The option needs another one, or another kind of task.
                continue
            tried.add(name)
            changed = {other for other, value in after.model_dump().items() if value != before[other]} - {name}
            assert changed <= MAY_FOLLOW.get(name, set()), name
    assert len(tried) > (15 if kind.is_offline else 25)


def test_a_gain_of_the_textbook_rule_does_not_choose_that_rule():
    with pytest.raises(UsageError, match=r"--lagrange-init has no effect.*--lagrange-rule textbook"):
        resolved(ALGORITHMS["ppo-lag"].config, lagrange_init=0.5)
    assert values(ALGORITHMS["ppo-lag"].config, lagrange_init=0) == values(ALGORITHMS["ppo-lag"].config)


class SingleStepsConfig(SACConfig):
    n_step: Count = 1


class SingleSteps(SAC):
    config: SingleStepsConfig


class FarSightedConfig(PPOConfig):
    lam: Fraction = 0.99


class FarSighted(PPO):
    config: FarSightedConfig


def test_a_default_that_a_subclass_declares_wins_over_its_parents_recipes():
    assert values(ALGORITHMS["sac-lag"].config)["n_step"] == 5
    own = values(lookup(f"{__name__}:SingleSteps-lag").config)
    assert (own["n_step"], own["num_envs"]) == (1, 32)
    own = values(lookup(f"{__name__}:FarSighted-lag").config, KINDS_OF_TASK[1])
    assert (own["lam"], own["lam_c"]) == (0.99, 0.6)


def test_none_asks_for_the_default_unless_it_is_a_value():
    assert values(ALGORITHMS["sac-lag"].config, num_envs=None)["num_envs"] == 32
    assert [values(ALGORITHMS["cpo"].config, **given)["cost_horizon"] for given in ({}, {"cost_horizon": None})] == [
        100,
        None,
    ]
    with pytest.raises(UsageError, match="--seed None"):
        resolved(PPOConfig, seed=None)


def test_each_rank_that_acts_gets_an_environment_unless_their_number_is_given():
    assert resolved(ALGORITHMS["ppo"].config, ranks=40).num_envs == 40
    assert resolved(ALGORITHMS["impala"].config, ranks=40).num_envs == 39
    with pytest.raises(UsageError, match="fewer than the 40 ranks"):
        resolved(PPOConfig, ranks=40, num_envs=16)


def test_a_dry_run_prints_the_values_and_sources_that_the_run_records(tmp_path, capsys):
    (file := tmp_path / "options.yaml").write_text("seed: 1\npi_lr: 0.01\nsteps_per_epoch: 250")
    words = ["train", "--alg", "ppo-lag", "--env", "SafetyFuel-v0", "--config", file, "--seed", 3, "--total-steps", 768]
    assert run_cli(*words, "--dry-run") == 0
    printed = {line.split()[0]: " ".join(line.split()[1:]) for line in capsys.readouterr().out.splitlines()}
    expected = {
        "seed": "3 flag",
        "pi_lr": "0.01 file",
        "steps_per_epoch": "256 rounded up from 250",
        "lam": "0.6 recipe: short episodes",
        "noise_free_envs": "1 recipe: noise-free episodes, from num_envs",
        "clip_ratio": "0.2 default",
    }
    assert {name: printed[name] for name in expected} == expected
    assert printed["cost_limit"].endswith("the task")

    assert run_cli(*words, "--run-dir", tmp_path / "run", "--max-time", 1e-9) == 75
    with pytest.raises(Stopped):
        Run(tmp_path / "run").resume(save_freq=7, progress="quiet")
    record = json.loads((tmp_path / "run/config.json").read_text())
    assert {name: f"{record['options'][name]} {record['sources'][name]}" for name in expected} == expected
    assert record["sources"]["save_freq"] == "flag"


def test_the_help_shows_the_main_options_and_the_rest_on_request(capsys):
    def flags_in_help(*words):
        assert run_cli("train", *words) == 0
        return {line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  --")}

    main, shared, of_ppo = flags_in_help("--help"), flags_in_help("--help", "all"), flags_in_help("--alg", "ppo", "-h")
    assert {"--alg", "--cost-limit", "--resume"} < main < shared < of_ppo
    assert len(main) < 25


class CautiousConfig(SACConfig):
    price_kp: Fraction = 0.75
    cost_margin: Fraction = 0.2


class Cautious(SAC):
    config: CautiousConfig


def test_a_subclass_may_declare_a_default_for_an_option_that_its_suffix_adds():
    kind = lookup(f"{__name__}:Cautious-lag").config
    assert (values(kind)["price_kp"], values(kind)["cost_margin"], values(kind)["price_ki"]) == (0.75, 0.2, 30)
    with pytest.raises(UsageError, match="--price-kp 2"):
        values(kind, price_kp=2)
