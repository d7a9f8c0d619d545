"""Runs of each format version, stopped after 2 of 3 epochs. Never write them anew: every release must open them."""

import json
import shutil
from collections.abc import Mapping
from itertools import product

import numpy as np
import pytest
import torch

from rl_mpi import Run, Stopped, fit, load_policy, trust
from rl_mpi.algorithms.registry import parse_config
from rl_mpi.config.resolver import STORED
from rl_mpi.core.files import read_state
from rl_mpi.experience.replay_archive import ReplayArchive
from rl_mpi.loops.building import build_loop
from rl_mpi.mpi_tools import Group
from rl_mpi.runs.storage.checkpoints import Checkpoints
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.migrations import FORMAT_VERSION, migrate_config
from rl_mpi.studies.analysis.records import RunRecord
from rl_mpi.studies.analysis.report import write_report
from rl_mpi.tasks.loading import load_task
from tests.helpers import ROOT, last, progress, run, run_cli, slow
from tests.stored_actions import flat_actions

FAMILIES = ["on_policy", "actor_learner", "off_policy", "multi_agent"]
RUNS = {1: FAMILIES, 2: [*FAMILIES, "return_window"], 3: [*FAMILIES, "images"], 4: [*FAMILIES, "tail"]}
RUNS[5] = [*FAMILIES, "memory_and_masks", "vector_with_keys", "isolated"]
RUNS[6] = [*FAMILIES, "on_policy_team", "macpo", "cvpo", "c_trpo", "discrete_sac_with_simmer", "omnisafe"]
RUNS[7] = [*RUNS[6], "sampled", "offset_and_budget"]
RUNS[6] += ["named_and_tracked", "first_defaults", "pdo", "lag_trpo", "additive_pid", "spread_by_path"]
RUNS[6] += ["users_class", "users_subclass", "users_multiplier"]
RUNS[9] = RUNS[8] = RUNS[7]
RUNS[10] = [*FAMILIES, "held_with_head", "held_with_fading_noise"]
RUNS[11] = [*FAMILIES, "both_twins"]
RUNS[12] = [*FAMILIES, "limit_range"]
RUNS[13] = [*FAMILIES, "shielded"]
RUNS[14] = [*RUNS[13], "caps", "bc_safe"]
every_format = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def fixture(version, family):
    """Some of the runs name tasks in tests/, which another user has trained on."""
    trust(directory := ROOT / f"tests/format_{version}" / family)
    return directory


def config_of(directory):
    return json.loads((directory / "config.json").read_text())


def moved_data(version, family):
    """The option that says where an offline run's data set lies now."""
    return {"dataset": ROOT / f"tests/format_{version}/road.csv"} if family in ("caps", "bc_safe") else {}


def stored_runs():
    """The quick tests resume every run of the released format, and one or two of each other format."""
    for version, names in RUNS.items():
        for name in names:
            is_quick = (
                version == 6
                or name == FAMILIES[version % 4]
                or (version, name) in ((1, "on_policy"), (13, "shielded"), (14, "caps"))
            )
            yield (version, name) if is_quick else slow(version, name)


@pytest.mark.parametrize(("version", "family"), list(stored_runs()))
def test_it_evaluates_as_it_did_and_resumes(version, family, tmp_path, capsys):
    directory = shutil.copytree(fixture(version, family), tmp_path / "run")
    assert config_of(directory)["provenance"]["format_version"] == version
    then, rows = json.loads((directory / "evaluation.json").read_text()), progress(directory)
    now = Run(directory).evaluate(episodes=then["episodes"])
    if (version, family) == (5, "isolated"):
        # Its cost function saw one action for every two steps of a wrapper, and so counted half of the fuel.
        then["cost_mean"][1] *= 2
    assert [now["return_mean"], *now["cost_mean"]] == pytest.approx([then["return_mean"], *then["cost_mean"]], rel=1e-3)
    assert load_policy(directory).description["actions"] == then["actions"]
    assert Run(directory).evaluate(episodes=1, checkpoint="best")["epoch"] <= 2
    Run(directory).resume(progress="quiet", max_time=0, **moved_data(version, family))
    assert [{name: row[name] for name in rows[0]} for row in progress(directory)[:-1]] == rows
    assert ("under today's rules" in (directory / "train.log").read_text()) == (version < FORMAT_VERSION)
    assert "epochs 3 to 3" in (directory / "train.log").read_text()
    assert "damaged" not in capsys.readouterr().err


@pytest.mark.parametrize(("version", "family"), [(version, name) for version in range(1, 7) for name in RUNS[version]])
def test_a_loaded_policy_acts_as_it_did_in_the_release(version, family):
    then = json.loads((ROOT / "tests/stored_actions.json").read_text())[f"format_{version}/{family}"]
    assert flat_actions(fixture(version, family)) == pytest.approx(then, abs=1e-5)


def test_a_finished_run_of_format_8_goes_on_with_its_test_and_can_be_extended(tmp_path):
    directory = shutil.copytree(ROOT / "tests/format_8_finished", tmp_path / "run")
    then = json.loads((directory / "evaluation.json").read_text())
    assert "safe" in write_report([directory], tmp_path / "report").lower()
    assert load_policy(directory, "certified").description["policy_sha256"] == then["policy_sha256"]
    assert Run(directory).evaluate()["test"]["earlier_episodes"] == then["episodes"]

    # Without these files, it is a run that was stopped after the last round of its test.
    for name in "finished", "evaluation.json":
        (directory / name).unlink()
    Run(directory).resume(progress="quiet")
    now = json.loads((directory / "evaluation.json").read_text())
    assert (now["policy_sha256"], now["return_mean"]) == (then["policy_sha256"], then["return_mean"])
    Run(directory).resume(total_steps=6600, progress="quiet")
    assert len(progress(directory)) == 11


def test_a_finished_run_of_format_12_keeps_its_frontier(tmp_path):
    directory = shutil.copytree(ROOT / "tests/format_12_finished", tmp_path / "run")
    actions = [load_policy(directory, cost_limit=limit).act([0.2, 0.5])[0] for limit in (5, 7, 10)]
    assert actions == pytest.approx([0.437384, 0.485262, 0.648184], abs=1e-5)
    then = (directory / "frontier.csv").read_text()
    for name in "finished", "evaluation.json", "frontier.csv":
        (directory / name).unlink()
    Run(directory).resume(progress="quiet")
    now, then = (
        np.loadtxt(text.splitlines()[1:], delimiter=",") for text in ((directory / "frontier.csv").read_text(), then)
    )
    assert now == pytest.approx(then)


def test_a_finished_run_of_format_14_acts_without_its_data_and_without_a_task():
    actions = [
        load_policy(ROOT / "tests/format_14_finished", cost_limit=limit).act([1, 0.5], spent=3) for limit in (0, 1000)
    ]
    assert np.ravel(actions) == pytest.approx([0.955761, 0.939524], abs=1e-5)


def test_a_run_that_chose_margin_errors_opens_without_that_option(tmp_path):
    directory = shutil.copytree(fixture(7, "on_policy"), tmp_path / "run")
    config = config_of(directory)
    config["options"]["margin_errors"] = config["chosen"]["margin_errors"] = 3.0
    (directory / "config.json").write_text(json.dumps(config))
    assert run_cli("train", "--config", directory / "config.json", "--seed", 1, "--dry-run") == 0
    Run(directory).resume(progress="quiet", max_time=0)
    assert "margin_errors" not in config_of(directory)["options"] | config_of(directory)["chosen"]


@pytest.mark.slow_after(1)
@every_format
def test_they_make_a_report(version, tmp_path):
    report = write_report([ROOT / f"tests/format_{version}"], tmp_path)
    kinds = "1 unfinished", "Its limit is on the tail", "None of its episodes has ended"
    assert sum(map(report.count, kinds)) == len(RUNS[version])


@pytest.mark.slow_after(3)
@pytest.mark.parametrize(
    ("version", "family"), [(6, "first_defaults"), (6, "lag_trpo"), *product(range(1, FORMAT_VERSION), FAMILIES)]
)
def test_its_config_file_starts_a_new_run_alone_or_with_other_flags(version, family):
    for flags in (), ("--gamma", 0.9):
        assert run_cli("train", "--config", fixture(version, family) / "config.json", *flags, "--dry-run") == 0


def test_a_new_run_from_a_config_file_says_that_its_rule_is_gone(caplog):
    assert run_cli("train", "--config", fixture(6, "additive_pid") / "config.json", "--dry-run") == 0
    assert "--lagrange-rule additive, which no longer exists" in caplog.text


def test_a_run_of_the_preset_tuned_resumes_with_the_values_that_it_had(tmp_path):
    directory = shutil.copytree(fixture(9, "on_policy"), tmp_path / "run")
    config = config_of(directory)
    config["options"]["preset"] = config["chosen"]["preset"] = "tuned"
    (directory / "config.json").write_text(json.dumps(config))
    Run(directory).resume(progress="quiet", max_time=0)
    now = config_of(directory)
    assert now["retired"] == {"preset": "tuned"}
    assert now["options"].items() >= (config["options"] | {"preset": None}).items()


def test_a_chosen_option_that_is_gone_does_not_carry_over_to_a_new_run(tmp_path, capsys):
    directory = shutil.copytree(fixture(8, "on_policy"), tmp_path / "run")
    config = config_of(directory)
    config["chosen"] |= {"lagrange_damping": 0.3, "return_scaling": "window"}
    (directory / "config.json").write_text(json.dumps(config))
    assert RunDirectory(directory).edited_options() == []
    assert run_cli("train", "--config", directory / "config.json", "--gamma", 0.9, "--dry-run") == 0
    assert "lagrange_damping" not in capsys.readouterr().out


def restored(directory):
    """The algorithm of a stored run, as it is when it resumes."""
    run_directory = RunDirectory(directory)
    options, checkpoints = run_directory.read_options(), Checkpoints(run_directory)
    config = parse_config(options, dict.fromkeys(options, STORED))
    loop = build_loop(config, load_task(config.env, config.env_kwargs, config.max_ep_len), Group())
    loop.load_state_dict(checkpoints.load("last")["algorithm"])
    return loop.algorithm


def stored_parts(directory):
    return read_state(directory / "checkpoints/state_2.pt")["algorithm"]["replicated"]


def test_an_additive_multiplier_becomes_the_price_with_which_the_actor_has_the_same_loss():
    """Off-policy, the release weighed a cost's value by λ x the reward's standard deviation over the cost's."""
    parts = stored_parts(directory := fixture(6, "additive_pid"))
    reward_std, cost_std = parts["signal_scale"]["variance"].sqrt().tolist()
    weight = parts["multiplier"]["value"].item() * reward_std / cost_std
    algorithm = restored(directory)
    algorithm.begin_epoch()
    assert weight > 0
    assert algorithm.multiplier.price.item() == pytest.approx(weight)
    assert algorithm.lagrangian(torch.tensor([2.0, 1.0]).view(2, 1, 1)).item() == pytest.approx(2 - weight)


@pytest.mark.parametrize("family", ["pdo", "users_multiplier"])
def test_a_multiplier_that_is_no_price_keeps_its_value(family):
    then = stored_parts(directory := fixture(6, family))["multiplier"]["value"].item()
    assert restored(directory).multiplier.value.item() == then > 0


def test_reports_keep_the_name_of_a_rule_that_is_gone_even_after_a_resume(tmp_path):
    old = shutil.copytree(fixture(6, "first_defaults"), tmp_path / "runs/old")
    Run(old).resume(progress="quiet", max_time=0)
    assert config_of(old)["options"]["lagrange_rule"] == "price"
    options = RunRecord.read(RunDirectory(old)).options
    assert (options["lagrange_rule"], options["preset"]) == ("additive", "release-1")


def test_format_1_gets_the_highest_cost_of_the_episodes_that_it_remembers():
    costs = stored_parts(directory := fixture(1, "on_policy"))["history"]["table"][:, 1].tolist()
    history = restored(directory).history
    assert history.highest_cost.item() == max(costs)
    assert history.episodes_since_high_cost.item() == [cost >= max(costs) / 2 for cost in costs[::-1]].index(True)
    assert history.remembered().costs[:, 0].tolist() == costs


@pytest.mark.parametrize(
    ("version", "stored", "expected"),
    [
        (1, {"alg": "ppo-lag", "standardize_advantages": True, "entropy_coef": None}, {"entropy_coef": 0}),
        (3, {"alg": "sac", "buffer_size": 9, "entropy_coef": None}, {"entropy_coef": None, "scale_rewards": False}),
        (3, {"alg": "td3-lag", "multiplier": "own:Rule", "lagrange_init": 0.7}, {"lagrange_init": 0.7}),
        (4, {"alg": "ppo"}, {"action_masks": False}),
        (5, {"alg": "cpo"}, {"cost_horizon": None}),
        (6, {"alg": "cpo", "cost_horizon": 100}, {"cost_horizon": 100}),
    ],
)
def test_an_option_that_came_later_gets_the_value_that_the_run_trained_with(version, stored, expected):
    record = {"options": stored, "provenance": {"format_version": version}, "chosen": None}
    migrate_config(record | {"checksums": {}, "retired": {}})
    assert {name: stored[name] for name in expected} == expected


def test_images_that_format_2_saved_as_plain_rows_resume_exactly(tmp_path, monkeypatch):
    options = {"alg": "td3", "env": "tests.tasks:Glimpse"}
    with monkeypatch.context() as patch, pytest.raises(Stopped):  # noqa: PT012
        patch.setattr(ReplayArchive, "packed", lambda _, table: {"table": torch.from_numpy(table)})
        run(tmp_path / "old", **options, max_time=1e-9)
    with pytest.raises(Stopped):
        Run(tmp_path / "old").resume(progress="quiet", max_time=1e-9)
    Run(tmp_path / "old").resume(progress="quiet", max_time=0)
    assert last(tmp_path / "old") == last(run(tmp_path / "unbroken", **options).directory)


def keys(state, path=""):
    """The path of every entry of nested dicts, also of those within lists."""
    if isinstance(state, list | tuple):
        return {key for part in state for key in keys(part, f"{path}/[]")}
    entries = state.items() if isinstance(state, Mapping) else ()
    return {path} | {key for name, part in entries for key in keys(part, f"{path}/{name}")}


def checkpoint_keys(directory):
    return {key for file in directory.glob("checkpoints/*.pt") for key in keys(read_state(file), file.name)}


@pytest.mark.parametrize("family", RUNS[FORMAT_VERSION])
def test_todays_checkpoints_have_exactly_the_keys_of_the_newest_format(family, tmp_path):
    """A change of the keys needs a new format version, with fixtures of its own."""
    newest = fixture(FORMAT_VERSION, family)
    with pytest.raises(Stopped):
        fit(
            **config_of(newest)["options"] | moved_data(FORMAT_VERSION, family),
            run_dir=tmp_path,
            progress="quiet",
            max_time=1e-9,
        )
    with pytest.raises(Stopped):
        Run(tmp_path).resume(progress="quiet", max_time=1e-9)
    assert "state_2.pt/algorithm/replicated/actor" in checkpoint_keys(newest)
    assert checkpoint_keys(tmp_path) == checkpoint_keys(newest)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_run_of_format_3_resumes_without_the_recipes_that_came_later(family, tmp_path):
    directory = shutil.copytree(fixture(3, family), tmp_path / "run")
    Run(directory).resume(progress="quiet", max_time=0)
    options = config_of(directory)["options"]
    parts = "stagger_episodes", "noise_free_envs", "average_last", "check_final_policy", "init_min_std", "std_fade"
    assert not any(map(options.get, parts))
    assert options["scale_rewards"] == (family in ("on_policy", "actor_learner"))
