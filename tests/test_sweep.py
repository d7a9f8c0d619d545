import json
import os
import signal
import subprocess
import time

import pytest
import yaml

from experiments.kills import family_of
from rl_mpi.cli.command import run_command
from rl_mpi.cli.sweep import sweep
from rl_mpi.sweeps.plan import read_sweep
from tests.helpers import ROOT, command, progress, small


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)

    def write(**block):
        (tmp_path / "é sweep.yaml").write_text(yaml.safe_dump(small("ppo", hidden_sizes=8, out=str(tmp_path)) | block))
        return tmp_path / "é sweep.yaml"

    return write


def test_cells_are_each_case_with_each_point_of_the_grid(write):
    cases = [{"alg": "ppo-lag", "epochs": 2, "grid": {"pi-lr": ["1e-3", 0.01]}}, {"hidden_sizes": [4, 4], "ranks": 2}]
    cells = read_sweep(write(grid={"seed": [3, 4]}, cases=cases), None)
    methods = ["ppo-lag,epochs=2,pi_lr=0.001", "ppo-lag,epochs=2,pi_lr=0.01", "ppo,hidden_sizes=4x4"]
    assert [cell.name.parts[1:] for cell in cells] == [(m, f"seed_{seed}") for m in methods for seed in (3, 4)]
    assert [cell.job.ranks for cell in cells] == [1, 1, 1, 1, 2, 2]


def test_keyword_arguments_are_merged_and_a_dry_run_tries_the_task(write, capsys):
    path = write(env_kwargs={"costs": 2}, grid={"env_kwargs": [{"shortst": 3}]})
    assert read_sweep(path, None)[0].options["env_kwargs"] == {"costs": 2, "shortst": 3}
    assert run_command(sweep, [str(path), "--dry-run"]) == 2
    assert "shortst" in capsys.readouterr().err


def test_a_value_cannot_lead_a_run_out_of_the_sweep_or_into_anothers_directory(write, tmp_path):
    values = [{"a": text} for text in ("../../x", "__/__/x", "$(x)", "x" * 500, "x" * 501)]
    cells = read_sweep(write(env="..", grid={"env_kwargs": values}), None)
    assert all(cell.directory.resolve().parents[2] == tmp_path for cell in cells)
    assert all(len(part) < 200 for cell in cells for part in cell.name.parts)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"grid": {"seed": 3}}, "option: [value, value]"),
        ({"grid": {"seed": []}}, "option: [value, value]"),
        ({"grid": {"seed": [1, 1]}}, "twice"),
        ({"gird": {"seed": [1]}}, "Did you mean grid?"),
        ({"grid": {"sed": [1]}}, "Did you mean --seed?"),
        ({"grid": {"alg": ["ppo", "td3"]}}, "does not apply to td3"),
        ({"grid": {"seed": [1]}, "cases": [{"seed": 2}]}, "both"),
        ({"grid": {name: list(range(1, 999)) for name in ("seed", "save_freq", "keep_freq")}}, "more than 10000"),
        ({"cases": {"alg": "ppo"}}, "list of blocks"),
        ({"seed": [1, 2]}, "--seed"),
        ({"ranks": 4096}, "raise --cores"),
    ],
)
def test_a_wrong_file_starts_nothing(block, message, write, tmp_path, capsys):
    assert run_command(sweep, [str(path := write(**block))]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/sweeps/*.yaml")), ids=lambda path: path.name)
def test_the_projects_own_sweeps_are_valid(path):
    assert len(read_sweep(path, None)) >= 3


def test_a_failure_spares_the_rest_and_a_second_start_does_only_what_is_left(write, tmp_path, capsys):
    kwargs = {"fault": "raises", "marker": str(tmp_path / "marker"), "rank": 0}
    cases = [{"env": "tests.tasks:Faulty", "env_kwargs": kwargs, "epochs": 12}, {"ranks": 2}]
    path = write(save_freq=1, cases=cases)
    broken, sound = (cell.directory for cell in read_sweep(path, None))
    assert run_command(sweep, [str(path), "--cores", "3"]) == 1
    assert "the simulator crashed" in capsys.readouterr().out
    assert json.loads((sound / "config.json").read_text())["provenance"]["ranks"] == 2

    assert run_command(sweep, [str(path), "--dry-run"]) == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == ["unfinished", "finished"]
    untouched = (sound / "train.log").read_text()
    assert run_command(sweep, [str(path), "--index", "1"]) == run_command(sweep, [str(path), "--cores", "2"]) == 0
    assert (sound / "train.log").read_text() == untouched
    assert "epochs 10 to 12" in (broken / "train.log").read_text()
    assert len(progress(broken)) == 12

    assert run_command(sweep, [str(write(save_freq=1, cases=cases, gamma=0.5)), "--cores", "2"]) == 2
    assert "another --gamma" in capsys.readouterr().err
    assert run_command(sweep, [str(path), "--index", "2"]) == 2


def test_an_interrupt_saves_what_runs_and_the_core_budget_holds(write):
    path = write(total_steps=10**9, save_freq=0, grid={"seed": [0, 1]})
    first, second = (cell.directory for cell in read_sweep(path, None))
    with subprocess.Popen(command("-m", "rl_mpi.sweep", path, "--cores", 1)) as job:
        while job.poll() is None and not ((first / "progress.csv").exists() and progress(first)):
            time.sleep(0.05)
        os.kill(family_of(job.pid)[1], signal.SIGINT)
    assert job.returncode == 75
    assert (first / f"checkpoints/state_{len(progress(first))}.pt").exists()
    assert not second.exists()
