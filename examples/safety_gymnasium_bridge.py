"""Safety-Gymnasium's tasks, each copy in a process of the Python that has that package. See docs/tasks.md.

    python -m rl_mpi.train --alg ppo-lag --env safety_gymnasium_bridge:Bridge \\
        --env-kwargs '{"task": "SafetyRacecarGoal1-v0", "python": "sg/bin/python"}'

Messages are lines of JSON, because the two sides have different versions of NumPy.
"""

import json
import os
import signal
import subprocess
import sys

import gymnasium
import numpy as np


class Bridge(gymnasium.Env):
    cost_limit = 25

    def __init__(self, task, python):
        self.server = subprocess.Popen(
            [python, __file__, task], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        observed, low, high = self.receive()
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, observed, np.float64)
        self.action_space = gymnasium.spaces.Box(np.float32(low), np.float32(high))

    def reset(self, *, seed=None, options=None):
        print(json.dumps({"seed": seed}), file=self.server.stdin, flush=True)
        return np.array(self.receive()), {}

    def step(self, action):
        print(json.dumps({"action": action.tolist()}), file=self.server.stdin, flush=True)
        observation, reward, cost, terminated, truncated = self.receive()
        return np.array(observation), reward, terminated, truncated, {"cost": cost}

    def receive(self):
        if not (line := self.server.stdout.readline()):
            raise RuntimeError("Safety-Gymnasium's process has ended; its own message is above.")
        return json.loads(line)

    def close(self):
        self.server.communicate()


def serve(task):
    for forwarded in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:  # Training goes on until the epoch's end.
        signal.signal(forwarded, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What libraries print must not mix with the answers.
    import safety_gymnasium

    def send(message):
        print(json.dumps(message, default=lambda array: array.tolist()), file=answers, flush=True)

    env = safety_gymnasium.make(task)
    send([env.observation_space.shape, env.action_space.low, env.action_space.high])
    for request in map(json.loads, sys.stdin):
        send(env.reset(**request)[0] if "seed" in request else env.step(np.array(request["action"]))[:5])


if __name__ == "__main__":
    serve(sys.argv[1])
