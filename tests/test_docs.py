"""The manual's commands work, and its generated page is current."""

import re
import subprocess
import sys

import pytest

from rl_mpi.cli.command import run_command
from rl_mpi.cli.listing import options_page
from rl_mpi.cli.main import COMMANDS, dispatch
from tests.helpers import ROOT, launch

SMALLER = {r"(total.steps[:= ]+)[\de_]+": r"\g<1>2048", r"episodes([= ])128": r"episodes\g<1>40", r"\[0, 1, 2\]": "[0]"}


def follow(page, directory):
    """Saves the blocks that the page says to save, and runs the others but for `make` and `pip`."""
    text = (ROOT / page).read_text()
    for pattern, replacement in SMALLER.items():
        text = re.sub(pattern, replacement, text)
    for before, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", text, re.DOTALL):
        if name := re.search(r"Save this\sas `(.*?)`", before):
            (directory / name[1]).write_text(block)
            continue
        if language == "text":
            continue
        script = re.sub(r"(?m)^(make|pip) .*", "", block)
        words = [sys.executable, "-c", block] if language == "python" else ["sh", "-ec", script]
        job = subprocess.run(["timeout", "150", *words], cwd=directory, capture_output=True, text=True)
        assert job.returncode == 0, block + job.stdout + job.stderr


def test_the_readme(tmp_path):
    follow("README.md", tmp_path)
    assert len((tmp_path / "runs/goal/costs.csv").read_text().split()) == 32


@pytest.mark.slow
def test_the_page_on_users_tasks(tmp_path):
    follow("docs/tasks.md", tmp_path)
    assert len(list(tmp_path.glob("runs/**/evaluation.json"))) == 7


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    follow("docs/tutorial.md", tmp_path)
    assert (tmp_path / "report/table.csv").read_text().count("tank:Tank") == 3
    assert (tmp_path / "tank.onnx").exists()


def test_the_options_page_is_current():
    assert (ROOT / "docs/options.md").read_text() == options_page() + "\n", "rl-mpi list --options > docs/options.md"


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_refuses_what_it_does_not_know(name, capsys):
    assert run_command(dispatch, [name, "--help"]) == 0
    assert f"rl-mpi {name}" in capsys.readouterr().out
    assert run_command(dispatch, [name, "--nonsense"]) == run_command(dispatch, [name + "x"]) == 2


def test_the_list_names_algorithms_and_tasks(capsys):
    assert run_command(dispatch, ["list"]) == 0
    assert {"ddpg-per", "cpo", "SafetySpread-v0"} <= set(capsys.readouterr().out.split())


@pytest.mark.slow
def test_the_benchmark_starts():
    job = launch("experiments/bench.py", "--only", "ddpg", "--repeats", 1, "--scale", 0.02)
    assert re.search(r"Stable-Baselines3 \| [\d,.]+", job.stdout), job.stderr


@pytest.mark.slow
def test_a_wheel_holds_the_whole_package_and_trains_outside_the_checkout(tmp_path):
    (source := tmp_path / "source").mkdir()
    subprocess.run(
        ["cp", "-r", "rl_mpi", "setup.cfg", "pyproject.toml", "README.md", "LICENSE", source], cwd=ROOT, check=True
    )
    job = launch("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site", source)
    assert job.returncode == 0, job.stderr

    def modules(parent):
        return {path.relative_to(parent) for path in parent.glob("rl_mpi/**/*.py")}

    assert modules(tmp_path / "site") == modules(ROOT)
    words = ["--alg", "ppo", "--env", "CartPole-v1", "--epochs", 1, "--run-dir", "run"]
    job = launch(tmp_path / "site/bin/rl-mpi", "train", *words, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert (tmp_path / "run/evaluation.json").exists(), job.stderr


@pytest.mark.slow
def test_the_page_on_controllers(tmp_path):
    follow("docs/controllers.md", tmp_path)
    assert len(list(tmp_path.glob("runs/**/evaluation.json"))) == 3


@pytest.mark.slow
def test_the_page_on_logs(tmp_path):
    follow("docs/offline.md", tmp_path)
    assert len(list(tmp_path.glob("runs/**/config.json"))) == 5
