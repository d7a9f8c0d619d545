"""Whole jobs, started as a user starts them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rl_mpi import fit
from tests.helpers import flags, small


def launch(*arguments, ranks=None, **variables):
    launcher = ["mpirun", "-np", str(ranks)] if ranks else []
    command = ["timeout", "120", *launcher, sys.executable, *map(str, arguments)]
    root = Path(__file__).parents[1]
    return subprocess.run(command, capture_output=True, text=True, cwd=root, env=os.environ | variables)


def test_bad_input_gets_one_message_from_one_rank(tmp_path):
    job = launch("-m", "rl_mpi.train", *flags(small("ppo", num_envs=1, run_dir=tmp_path / "run")), ranks=2)
    assert (job.returncode, job.stderr.count("fewer than the 2 ranks")) == (2, 1)
    assert "Traceback" not in job.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("alg", "ranks"), [("ppo", 2), ("impala", 3)])
def test_an_exception_on_one_rank_ends_the_job(alg, ranks, tmp_path):
    options = small(alg, env="tests.tasks:CrashesOnRankOne", total_steps=1e9, run_dir=tmp_path)
    job = launch("-m", "rl_mpi.train", *flags(options), ranks=ranks)
    assert job.returncode not in (0, 124)
    assert job.stderr.count("RuntimeError: the simulator crashed") == job.stderr.count(f"Rank 1 of {ranks} failed") == 1


def test_a_launcher_of_another_mpi_is_refused(tmp_path):
    job = launch("-m", "rl_mpi.train", *flags(small("ppo", run_dir=tmp_path / "run")), MV2_COMM_WORLD_SIZE="2")
    assert job.returncode == 2
    assert "each would train alone" in job.stderr


def test_one_process_needs_no_mpi(tmp_path):
    fit(**small("ppo"), run_dir=tmp_path, progress="quiet")
    program = f"import sys; sys.modules['mpi4py'] = None; import rl_mpi; rl_mpi.Run({str(tmp_path)!r}).resume(epochs=5)"
    job = launch("-c", program + f"; print(rl_mpi.load_policy({str(tmp_path)!r}).act([0, 0]).shape)")
    assert job.stdout.endswith("(2,)\n"), job.stderr
