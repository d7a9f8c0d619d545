"""Calling Safety-Gymnasium, which the comparisons call the original, in its own process."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from rl_mpi.tasks.navigation.definition import NavigationTask


class Original:
    """One of the original's tasks. `call` runs a method of `server.Server`."""

    def __init__(self, python: Path, task_id: str) -> None:
        self.messages = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed in __exit__.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.messages}
        self.process = subprocess.Popen([python, Path(__file__).with_name("server.py"), task_id], text=True, **pipes)

    def call(self, method: str, *arguments):
        print(json.dumps([method, arguments], default=np.ndarray.tolist), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            self.messages.seek(0)
            raise RuntimeError(f"Safety-Gymnasium's process has ended:\n{self.messages.read()}")
        return json.loads(answer)

    def play(self, policy, seed: int) -> tuple[float, float, int]:
        """Plays one episode, and returns its return, its cost and its length."""
        observation = self.call("reset", seed)
        total_reward = total_cost = length = 0
        while True:
            observation, reward, cost, terminated, truncated, _ = self.call("step", policy(np.array(observation)))
            total_reward, total_cost, length = total_reward + reward, total_cost + cost, length + 1
            if terminated or truncated:
                return total_reward, total_cost, length

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self.process.communicate()
        self.messages.close()


def original_names(task: NavigationTask) -> list[str]:
    """Returns the original's name for each of our objects, starting with the robot."""
    names = ["agent"]
    for kind, count in task.counts.items():
        single = {"goal": "goal", "box": "push_box", "circle": "circle"}
        names += [single[kind]] if kind in single else [f"{kind[:-1]}{number}" for number in range(count)]
    return names


def short_name(task_id: str) -> str:
    return task_id.removeprefix("Safety").removesuffix("-v0")
