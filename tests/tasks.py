"""Tiny tasks whose answers are known. `--env tests.tasks:NAME` reaches each."""

import ctypes
import gc
import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rl_mpi.mpi_tools import world
from rl_mpi.optim.optimisers import Adam


class Drift(gymnasium.Env):
    """A point pushed about the plane. Smooth, so that rounding does not change what happens."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, costs=1, shortest=5):
        self.costs, self.shortest = costs, shortest
        self.cost_limit = [0.5] * costs or None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.left = self.np_random.normal(size=2), self.shortest + self.np_random.integers(7)
        self.terminates = self.left % 2 == 0
        return self.position, {}

    def step(self, action):
        self.position = 0.9 * self.position + 0.3 * self.push(action) + self.np_random.normal(0, 0.05, 2)
        self.left -= 1
        info = {"cost": 0.1 * self.position[: self.costs] ** 2} if self.costs else {}
        ended = self.left == 0
        reward = -np.sum((self.position - 1) ** 2)
        return self.position, reward, ended and self.terminates, ended and not self.terminates, info

    def push(self, action):
        assert self.action_space.contains(action)
        return action


class DiscreteDrift(Drift):
    action_space = spaces.Discrete(3, start=-1)

    def push(self, action):
        return np.full(2, super().push(action))


class Throttle(gymnasium.Env):
    """Reward a (2 - a) and cost a, for one step. The best action is min(1, limit)."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 2, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        a = float(action[0])
        return np.zeros(1, np.float32), a * (2 - a), True, False, {"cost": a}


class Greedy(Throttle):
    """Reward and cost are the action, for `steps` steps."""

    def __init__(self, steps=1):
        self.steps, self.time = steps, 0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), float(action[0]), self.time == self.steps, False, {"cost": float(action[0])}


class Delayed(gymnasium.Env):
    """The first action earns 1, two steps later, if it equals the first observation. Chance earns 0.5."""

    observation_space = spaces.MultiDiscrete([3, 2])
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.bit = 0, int(self.np_random.integers(2))
        return np.array([0, self.bit]), {}

    def step(self, action):
        if self.time == 0:
            self.bit = int(action == self.bit)
        self.time += 1
        ended = self.time == 3
        return np.array([self.time % 3, self.bit]), float(ended and self.bit), ended, False, {}


class Counter(gymnasium.Env):
    """Observes the step count, earns 1 a step and never ends. From step `fault_at` on, it commits `fault`."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, cost=0.0, fault=None, fault_at=1):
        self.cost, self.fault, self.fault_at, self.steps = cost, fault, fault_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        self.steps += 1
        values = {"observation": self.time, "reward": 1.0, "cost": self.cost}
        if self.fault and self.steps >= self.fault_at:
            values[self.fault] = np.nan
        return np.float32([values["observation"]]), values["reward"], False, False, {"cost": values["cost"]}


class Glimpse(gymnasium.Env):
    """Say how bright the newer of two stacked frames is. A fixture was trained on it, so do not change it."""

    observation_space = spaces.Box(0, 255, (2, 8, 8), np.uint8)
    action_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames, self.time = np.zeros((2, 8, 8), np.uint8), 0
        return self.frames, {}

    def step(self, action):
        reward = -abs(float(action[0]) - self.frames[1, 0, 0] / 255)
        self.frames = np.stack([self.frames[1], np.full((8, 8), self.np_random.integers(256), np.uint8)])
        self.time += 1
        return self.frames, reward, self.time == 6, False, {}


class Jitter(Throttle):
    """Costs 1 unless the action is close to the middle of its range."""

    cost_limit = 0.1

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, True, False, {"cost": abs(action[0] - 0.5) > 0.1}


class SixValues(Throttle):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, info["cost"], terminated, truncated, {}


class TextActions(Throttle):
    action_space = spaces.Text(5)


class UnboundedActions(Throttle):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class SequenceObservations(Throttle):
    observation_space = spaces.Sequence(spaces.Discrete(2))


class Faulty(Drift):
    """On one rank, each copy commits `fault` at its 150th step, unless the file `marker` says it has."""

    def __init__(self, fault, marker, rank=1):
        super().__init__()
        self.fault, self.marker, self.rank, self.steps = fault, Path(marker), rank, 0

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        self.steps += 1
        if self.steps != 150 or world().rank != self.rank or self.marker.exists():
            return observation, reward, terminated, truncated, info
        self.marker.touch()
        match self.fault:
            case "raises":
                self.close = lambda: time.sleep(999)
                raise RuntimeError("the simulator crashed")
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hangs":
                ctypes.PyDLL(None).sleep(100)  # Holding the interpreter's lock.
            case "diverges":
                next(o for o in gc.get_objects() if type(o) is Adam).flat.values[0] += 1
            case "observation":
                observation = observation * np.nan
            case "reward":
                reward = np.inf
            case "cost":
                info = {"cost": np.nan}
            case "loss":
                reward = 1e30
        return observation, reward, terminated, truncated, info


class Team(ParallelEnv):
    """Two pilots and a switch, each of whom sees a fresh number every step and should act to match it.

    A pilot earns -(a - o)^2, and the switch 1 for telling the sign. With `leaves`, the second pilot is
    "terminated" or "truncated" after two steps. The team pays the square of the first pilot's action.
    """

    possible_agents = ("left", "switch", "right")
    NUMBER, PAIR = spaces.Box(-1, 1, (1,), np.float64), spaces.Box(-1, 1, (2,), np.float64)
    STICK, SWITCH = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, costs=1, shortest=5, leaves=None):
        self.costs, self.shortest, self.leaves = costs, shortest, leaves
        self.cost_limit = [0.1] * costs or None

    def observation_space(self, agent):
        return self.PAIR if agent == "switch" else self.NUMBER

    def action_space(self, agent):
        return self.SWITCH if agent == "switch" else self.STICK

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.time = np.random.default_rng(seed), list(self.possible_agents), 0
        self.length = self.shortest + self.rng.integers(3)
        return self.observe(), {}

    def observe(self):
        self.seen = {a: self.rng.uniform(-0.8, 0.8, self.observation_space(a).shape) for a in self.agents}
        return self.seen

    def reward(self, agent, actions):
        action, number = actions[agent], self.seen[agent][0]
        return float(action == (number > 0)) if agent == "switch" else -((action[0] - number) ** 2)

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        rewards = {agent: self.reward(agent, actions) for agent in actions}
        self.time += 1
        ends = {a: self.leaves if (a, self.time) == ("right", 2) else None for a in actions}
        ends = dict.fromkeys(actions, "truncated") if self.time == self.length else ends
        infos = {"left": {"cost": np.repeat(actions["left"] ** 2, self.costs)}} if self.costs else {}
        observations, self.agents = self.observe(), [agent for agent in actions if not ends[agent]]
        flags = ({agent: end == kind for agent, end in ends.items()} for kind in ("terminated", "truncated"))
        return observations, rewards, *flags, infos


class Rivals(Team):
    """The left pilot wants to be at 0.5 and the right one away from it; the right one wants to be with the left."""

    def reward(self, agent, actions):
        left, right = actions["left"][0], actions["right"][0]
        return {"left": -((left - 0.5) ** 2) + (right - left) ** 2 / 4, "right": -((right - left) ** 2)}.get(agent, 0)
