"""python -m rl_mpi.sweep"""

from rl_mpi.cli.command import run_command
from rl_mpi.cli.sweep import sweep

if __name__ == "__main__":
    raise SystemExit(run_command(sweep))
