"""What masks and memory gain, and how a run fares whose simulators keep failing.

    python -m experiments.user_tasks masks | memory | failures

bench.py and endurance.py use the tasks here too.
"""

import argparse
import ctypes
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

import rl_mpi

SEEDS = (0, 1, 2)
TAXI_IS_SOLVED = 7.0
"""The best policy earns 7.9 on average. A single episode of 100 in which the taxi is lost would bring that below 6."""


def hide_velocities(env: gymnasium.Env) -> gymnasium.Env:
    """Leaves CartPole only its position and its angle."""
    return TransformObservation(env, lambda observation: observation[::2], spaces.Box(-5, 5, (2,)))


class Unreliable(gymnasium.Wrapper):
    """Each step causes a segmentation fault or a hang with the probability `rate`."""

    def __init__(self, env: gymnasium.Env, rate: float) -> None:
        super().__init__(env)
        self.rate = rate

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self.faults = np.random.default_rng([seed, 1])
        return super().reset(seed=seed, options=options)

    def step(self, action: int) -> tuple:
        draw = self.faults.random() / self.rate
        if draw < 0.5:
            ctypes.string_at(0)
        elif draw < 1:
            time.sleep(3600)
        return super().step(action)


class Busy(gymnasium.Wrapper):
    """Each step computes for 2 ms."""

    def step(self, action: int) -> tuple:
        end = time.process_time() + 0.002
        while time.process_time() < end:
            pass
        return super().step(action)


def steps_to_solve_taxi(seed: int, *, masks: bool) -> int | None:
    """Returns None if the task is not solved after 250,000 steps."""
    rows = []

    def is_over(row: dict) -> bool:
        rows.append(row)
        return row["Eval/EpRet"] >= TAXI_IS_SOLVED or row["TotalEnvSteps"] >= 250_000

    options = {"total_steps": 1e6, "eval_freq": 3, "eval_episodes": 100, "entropy_coef": 0.05, "callback": is_over}
    with tempfile.TemporaryDirectory() as directory:
        rl_mpi.fit("ppo", "Taxi-v4", run_dir=directory, seed=seed, action_masks=masks, progress="quiet", **options)
    return rows[-1]["TotalEnvSteps"] if rows[-1]["Eval/EpRet"] >= TAXI_IS_SOLVED else None


def masks() -> None:
    for has_masks in False, True:
        print(f"Masks {has_masks}:", [steps_to_solve_taxi(seed, masks=has_masks) for seed in SEEDS], flush=True)


def memory() -> None:
    for cell in "gru", "lstm", None:
        returns = []
        for seed in SEEDS:
            options = {"wrappers": "experiments.user_tasks:hide_velocities", "total_steps": 3e5, "progress": "quiet"}
            with tempfile.TemporaryDirectory() as directory:
                run = rl_mpi.fit("ppo", "CartPole-v1", run_dir=directory, seed=seed, recurrent=cell, **options)
                returns.append(round(run.evaluate(episodes=64)["return_mean"]))
        print(f"Memory {cell}:", returns, flush=True)


def failures() -> None:
    options = {"wrappers": "experiments.user_tasks:Unreliable(0.001)", "max_env_restarts": 1000, "env_timeout": 0.5}
    with tempfile.TemporaryDirectory() as directory:
        rl_mpi.fit("ppo", "CartPole-v1", run_dir=directory, total_steps=1.2e5, eval_episodes=0, **options)
        print(Counter(re.findall("died of signal|did not answer", Path(directory, "train.log").read_text())))
        policy, env, steps = rl_mpi.load_policy(directory), gymnasium.make("CartPole-v1"), 0
    for seed in range(32):
        (observation, _), ended = env.reset(seed=seed), False
        while not ended:
            observation, _, terminated, truncated, _ = env.step(policy.act(observation))
            steps, ended = steps + 1, terminated or truncated
    print("Mean return on the sound task:", steps / 32)


if __name__ == "__main__":
    experiments = {"masks": masks, "memory": memory, "failures": failures}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=experiments)
    experiments[parser.parse_args().name]()
