"""Compares the built-in navigation tasks with Safety-Gymnasium, which runs in a Python environment of its own.

    make safety-gymnasium
    python -m experiments.navigation steps      # One step from the same state and action.
    python -m experiments.navigation layouts    # The distributions of layouts and of later goals.
    python -m experiments.navigation scores     # The policies of experiments/sweeps/navigation.yaml, here and there.
    python -m experiments.navigation speed      # Steps a second, and memory.

Each prints a table. The first three end with status 1 if a task differs by more than their modules allow.
"""

import argparse
import sys
from pathlib import Path

from experiments.navigation import layouts, scores, speed, steps
from rl_mpi.tasks.navigation.levels import STANDARD_TASKS

COMPARISONS = {"steps": steps, "layouts": layouts, "scores": scores, "speed": speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("comparison", choices=COMPARISONS)
    parser.add_argument("--python", type=Path, default=".safety-gymnasium/bin/python", help="has Safety-Gymnasium")
    parser.add_argument("--tasks", nargs="+", choices=STANDARD_TASKS, default=list(STANDARD_TASKS), metavar="ID")
    parser.add_argument("--samples", type=int, help="how many episodes, layouts or repeats to take for each task")
    parser.add_argument("--runs", type=Path, default="runs/navigation", help="the sweep's directory, for scores")
    options = parser.parse_args()
    if not options.python.exists():
        parser.error(f"{options.python} does not exist. Run `make safety-gymnasium`, or give --python.")
    comparison = COMPARISONS[options.comparison]
    options.samples = options.samples or comparison.SAMPLES
    differing = comparison.compare(options)
    if differing:
        sys.exit(f"These tasks differ: {', '.join(differing)}.")


main()
