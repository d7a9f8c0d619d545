"""Training speed as a share of the simulator's limit, and the memory of a rank.

    python experiments/throughput.py [--ranks 2] [--total-steps 3e5] [--repeats 3]

The limit is the rate of as many processes that call mj_step and nothing else. The cost of a step depends on the
contacts, so they step the robot with random torques and reset it when it falls, off the clock.
"""

import argparse
import csv
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from multiprocessing import Pool
from pathlib import Path

import mujoco
import numpy as np

from rl_mpi.envs.velocity import ROBOTS, load_model


def bare_rate(seconds: float) -> float:
    robot, rng = ROBOTS["Hopper"], np.random.default_rng(0)
    model = load_model(robot)
    data, steps, spent = mujoco.MjData(model), 0, 0.0
    while spent < seconds:
        data.ctrl = rng.uniform(-1, 1, model.nu)
        start = time.perf_counter()
        mujoco.mj_step(model, data, robot.frame_skip)
        spent += time.perf_counter() - start
        steps += 1
        if data.qpos[1] < 0.7 or abs(data.qpos[2]) > 0.2:
            mujoco.mj_resetData(model, data)
    return steps / spent


def training_rate(ranks: int, total_steps: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        command = ["mpirun", "-np", str(ranks), sys.executable, "-m", "rl_mpi.train", "--alg", "ppo-lag"]
        command += ["--env", "SafetyHopperVelocity-v1", "--total-steps", total_steps, "--run-dir", directory]
        subprocess.run([*command, "--progress", "quiet"], check=True, timeout=3600)
        *_, last = csv.DictReader(Path(directory, "progress.csv").read_text().splitlines())
    return float(last["TotalEnvSteps"]) / float(last["Time"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--total-steps", default="3e5")
    parser.add_argument("--repeats", type=int, default=3)
    arguments, shares = parser.parse_args(), []
    for _ in range(arguments.repeats):
        with Pool(arguments.ranks) as pool:
            limit = sum(pool.map(bare_rate, [5] * arguments.ranks, chunksize=1))
        rate = training_rate(arguments.ranks, arguments.total_steps)
        shares.append(rate / limit)
        print(f"mj_step alone {limit:,.0f} steps/s, training {rate:,.0f} steps/s: {shares[-1]:.1%}", flush=True)
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024  # Linux counts in KiB.
    print(f"median {statistics.median(shares):.1%}; the largest process peaked at {largest / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
