"""python -m rl_mpi.report"""

from rl_mpi.cli.command import run_command
from rl_mpi.cli.report import report

if __name__ == "__main__":
    raise SystemExit(run_command(report))
