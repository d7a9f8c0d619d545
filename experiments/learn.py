"""Trains and evaluates with default settings, and adds a line for each run to results.csv.

    python experiments/learn.py --env Pendulum-v1 --total-steps 3e4 --algs td3 sac [--seeds 0 1 2] [--ranks 2]

A line replaces the earlier one for the same task, algorithm, length and seed.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

RESULTS = Path(__file__).with_name("results.csv")
KEY = ("env", "alg", "total_steps", "seed")


def run(env: str, alg: str, total_steps: int, seed: int, ranks: int, parent: Path) -> dict[str, object]:
    directory = parent / f"{env.replace('/', '_')}_{alg}_{total_steps}_{seed}"
    python = ["mpirun", "-np", str(ranks), sys.executable, "-m"]
    train = ["--alg", alg, "--env", env, "--total-steps", total_steps, "--seed", seed, "--run-dir", directory]
    train += ["--eval-episodes", 128, "--progress", "quiet"]
    subprocess.run([*python, "rl_mpi.train", *map(str, train)], check=True, timeout=6 * 3600)
    report = json.loads((directory / "evaluation.json").read_text())
    *_, last = csv.DictReader((directory / "progress.csv").read_text().splitlines())
    return dict(zip(KEY, (env, alg, total_steps, seed), strict=True)) | {
        "ranks": ranks,
        "return": round(report["return_mean"], 2),
        "cost": " ".join(f"{cost:.2f}" for cost in report["cost_mean"]),
        "verdict": report["verdict"],
        "seconds": round(float(last["Time"])),
    }


def record(result: dict[str, object]) -> None:
    rows = [*csv.DictReader(RESULTS.read_text().splitlines()), result] if RESULTS.exists() else [result]
    latest = {tuple(str(row[name]) for name in KEY): row for row in rows}
    with RESULTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(result), lineterminator="\n")
        writer.writeheader()
        writer.writerows(latest[key] for key in sorted(latest))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--env", required=True)
    parser.add_argument("--algs", nargs="+", required=True)
    parser.add_argument("--total-steps", type=float, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--runs", type=Path, default=Path("runs/experiments"), help="where run directories go")
    arguments = parser.parse_args()
    for alg in arguments.algs:
        for seed in arguments.seeds:
            result = run(arguments.env, alg, int(arguments.total_steps), seed, arguments.ranks, arguments.runs)
            record(result)
            print(*result.values(), sep="\t", flush=True)


if __name__ == "__main__":
    main()
