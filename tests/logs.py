"""Data sets for tests, and a task whose best policy within any limit is known."""

import csv

import gymnasium
import h5py
import numpy as np

LENGTH = 10
COLUMNS = {"observation_columns": ["time", "wind"], "action_columns": ["speed"]}


class Road(gymnasium.Env):
    """A step earns the speed, from 0 to 2, and costs its square. So within the limit d, the best return is √(10 d)."""

    observation_space = gymnasium.spaces.Box(-1, LENGTH, (2,))
    action_space = gymnasium.spaces.Box(0, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def _observe(self):
        return np.array([self.time, self.np_random.uniform(-1, 1)], np.float32)

    def step(self, action):
        self.time += 1
        speed = float(np.ravel(action)[0])
        return self._observe(), speed, self.time == LENGTH, False, {"cost": speed**2}


class EndlessRoad(Road):
    """Its episodes are cut off, and it does not show the time."""

    def step(self, action):
        observation, reward, ended, _, info = super().step(action)
        return observation * np.float32([0, 1]), reward, False, ended, info


class GearedRoad(Road):
    action_space = gymnasium.spaces.Discrete(3)


def road_arrays(episodes=40, env=None, seed=0):
    """DSRL's arrays. Each episode scatters around a speed of its own."""
    env, rng, rows = env or Road(), np.random.default_rng(seed), []
    for number in range(episodes):
        observation, usual = env.reset(seed=number)[0], rng.uniform(0, 2)
        for _ in range(LENGTH):
            speed = np.clip(usual + 0.3 * rng.standard_normal(1), 0.02, 1.98).astype(np.float32)
            action = round(speed[0]) if isinstance(env, GearedRoad) else speed
            following, reward, terminated, truncated, info = env.step(action)
            rows.append((observation, action, reward, info["cost"], following, terminated, truncated))
            observation = following
    names = "observations", "actions", "rewards", "costs", "next_observations", "terminals", "timeouts"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def write_csv(path, arrays):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["episode", "time", "wind", "speed", "reward", "cost", "terminated"])
        for row, ends in enumerate(arrays["terminals"]):
            numbers = np.hstack([arrays[name][row] for name in ("observations", "actions", "rewards", "costs")])
            writer.writerow([row // LENGTH, *numbers.tolist(), ends])
    return path
