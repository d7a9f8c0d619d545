"""python -m rl_mpi.play"""

from rl_mpi.cli.command import run_command
from rl_mpi.cli.play import play

if __name__ == "__main__":
    raise SystemExit(run_command(play))
