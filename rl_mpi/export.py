"""python -m rl_mpi.export"""

from rl_mpi.cli.command import run_command
from rl_mpi.cli.export import export

if __name__ == "__main__":
    raise SystemExit(run_command(export))
