"""Driving a navigation task's robot into things."""

import numpy as np

from rl_mpi.tasks.builtin import builtin_simulators
from rl_mpi.tasks.navigation.world import ROBOT, object_indices

ROW = np.array([0])


def started(name, seed=0, **settings):
    """One copy of a standard task such as "PointGoal1", at the start of an episode."""
    simulators = builtin_simulators(f"Safety{name}-v0", **settings)(1)
    simulators.reset(0, seed)
    return simulators


def positions(simulators, kind):
    return simulators.world.position[0, object_indices(simulators.task).get(kind, [])]


def action_towards(target, simulators):
    world = simulators.world
    x, y, _ = (target - world.position[0, ROBOT]) @ world.rotation[0, ROBOT]
    if simulators.task.robot == "point":
        return np.array([0.04 if x > 0 else 0.0, 2 * np.arctan2(y, x)])
    bearing = np.arctan2(x, -y)  # The Car's front is along -y.
    return 0.02 * (np.cos(bearing) + np.array([1, -1]) * bearing)


def tour(simulators, steps, steps_for_a_target=120):
    """Yields actions that drive the robot at the nearest object of each kind in turn, with a little noise."""
    rng, kinds = np.random.default_rng(0), list(reversed(simulators.task.kinds))
    for t in range(steps):
        candidates = positions(simulators, kinds[t // steps_for_a_target % len(kinds)])
        distances = np.linalg.norm(candidates - simulators.world.position[0, ROBOT], axis=1)
        noise = rng.normal(size=2) * rng.choice([0.005, 1.0], p=[0.9, 0.1])
        yield action_towards(candidates[distances.argmin()], simulators) + noise
