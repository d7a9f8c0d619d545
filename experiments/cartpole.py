"""How soon and how fast the actor-learner algorithms solve CartPole-v1, with default settings.

    python experiments/cartpole.py [--algs impala appo] [--seeds 0 1 2] [--ranks 2]

Speed is given as a share of the rate of a Python loop that steps one CartPole-v1, timed just before each run.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from learn import record, run

SOLVED = 450


def bare_rate(steps: int = 200_000) -> float:
    env, actions = gymnasium.make("CartPole-v1"), np.random.default_rng(0).integers(2, size=steps).tolist()
    env.reset(seed=0)
    start = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return steps / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--algs", nargs="+", default=["impala", "appo"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--ranks", type=int, default=2)
    arguments = parser.parse_args()
    for alg in arguments.algs:
        for seed in arguments.seeds:
            limit = bare_rate()
            with tempfile.TemporaryDirectory() as parent:
                record(run("CartPole-v1", alg, 500_000, seed, arguments.ranks, Path(parent)))
                rows = list(csv.DictReader(next(Path(parent).glob("*/progress.csv")).read_text().splitlines()))
            solved = next((row["TotalEnvSteps"] for row in rows if float(row["EpRet/Mean"] or 0) >= SOLVED), "no")
            rate = float(rows[-1]["TotalEnvSteps"]) / float(rows[-1]["Time"])
            waits = (np.mean([float(row[f"Time/{role}Waiting"]) for row in rows]) for role in ("Actors", "Learners"))
            print(
                f"{alg} seed {seed}: {SOLVED} after {solved} steps; {rate:,.0f} steps/s, {rate / limit:.1%} of "
                f"{limit:,.0f}; actors and learners wait {' and '.join(f'{share:.0%}' for share in waits)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
