"""python -m rl_mpi"""

from rl_mpi.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
