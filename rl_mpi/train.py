"""python -m rl_mpi.train"""

from rl_mpi.cli.command import run_command
from rl_mpi.cli.train import train

if __name__ == "__main__":
    raise SystemExit(run_command(train))
