"""python -m rl_mpi.evaluate"""

from rl_mpi.cli.command import run_command
from rl_mpi.cli.evaluate import evaluate

if __name__ == "__main__":
    raise SystemExit(run_command(evaluate))
