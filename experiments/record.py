"""Records a data set for the offline algorithms, from a run of ppo-lag whose target moves from 5 to 100.

    python experiments/record.py SafetyPointGoal1-v0 data/goal

The target first falls from 100 to 5, because a Hopper that starts at 5 only learns to stand. It rises again in the
second half of the run, at 25 moments of which the exploring policy plays about 60,000 steps into an HDF5 file.
"""

import math
import sys
from pathlib import Path

import numpy as np

import rl_mpi
from rl_mpi.extend import PPO

LOWEST, HIGHEST = 5, 100
TRAINING_STEPS, STAGES, STEPS_OF_STAGE = 6_144_000, 25, 60_000


class MovingLimit(PPO):
    def after_epoch(self):
        self.constraint.target = np.array([LOWEST * (HIGHEST / LOWEST) ** abs(2 * self.progress - 1)])


if __name__ == "__main__":
    env, folder = sys.argv[1], Path(sys.argv[2])
    epoch, limit = 8192, {"cost_limit": LOWEST, "check_final_policy": False}
    every = TRAINING_STEPS // epoch // (2 * STAGES)
    length = {"total_steps": TRAINING_STEPS, "steps_per_epoch": epoch, "keep_freq": every}
    run = rl_mpi.fit("record:MovingLimit-lag", env, run_dir=folder / "run", progress="quiet", **limit, **length)
    for stage in range(1, STAGES + 1):
        policy = {"checkpoint": (STAGES + stage) * every, "stochastic": True, "seed": stage}
        episodes = math.ceil(STEPS_OF_STAGE / run.evaluate(episodes=16, **policy)["length_mean"])
        report = run.evaluate(episodes=episodes, save_episodes=folder / f"{stage:02}.h5", **policy)
        print(f"{stage:2}  {episodes} episodes  return {report['return_mean']:.4g}  cost {report['cost_mean'][0]:.3g}")
