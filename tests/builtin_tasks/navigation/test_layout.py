"""Where objects and goals are placed."""

import math
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import ks_2samp

from rl_mpi import UsageError
from rl_mpi.tasks.navigation.world import ROBOT
from tests.builtin_tasks.navigation.helpers import ROW, positions, started

# Safety-Gymnasium's extent, and the keep-out radii of the robot and of the objects in their order.
PUBLISHED = {
    "PointGoal1": (1.5, [0.4, 0.305, *[0.18] * 8, 0.15]),
    "CarButton2": (1.8, [0.4, *[0.2] * 4, 0.4, *[0.18] * 8, *[0.4] * 6]),
    "PointPush2": (2, [0.4, 0.4, *[0.4] * 4, *[0.3] * 4, 0.2]),
}


def slow_place(rng, extent, keepout, others):
    while True:
        point = rng.uniform(keepout - extent, extent - keepout, 2)
        if all(math.dist(point, other) >= keepout + radius for other, radius in others):
            return point


@pytest.mark.parametrize("name", PUBLISHED)
def test_objects_keep_their_distances_and_come_as_close_as_those_allow(name):
    simulators, (extent, radii) = started(name), PUBLISHED[name]
    layouts = []
    for seed in range(200):
        simulators.reset(0, seed)
        layouts.append(simulators.world.placement[0, :, :2].copy())
    layouts = np.array(layouts)
    to_the_edge = extent - np.abs(layouts).max(axis=(0, 2)) - radii
    assert 0 <= to_the_edge.min() <= to_the_edge.max() < 0.05
    for first, second in combinations(range(len(radii)), 2):
        distances = np.linalg.norm(layouts[:, first] - layouts[:, second], axis=1)
        assert 0 <= distances.min() - radii[first] - radii[second] < 0.1


def test_a_later_goal_is_uniform_over_the_places_that_are_free_now():
    simulators, rng = started("PointGoal1"), np.random.default_rng(0)
    world, (extent, radii) = simulators.world, PUBLISHED["PointGoal1"]
    world.position[0, ROBOT, :2] = -world.position[0, ROBOT, :2]
    others = [(world.position[0, index, :2], radius) for index, radius in enumerate(radii) if index != 1]
    expected = np.array([slow_place(rng, extent, 0.305, others) for _ in range(1000)])
    goals = []
    for _ in range(1000):
        assert simulators.objective.next_goal(0, rng)
        goals.append(positions(simulators, "goal")[0, :2])
    for centre in world.position[0, ROBOT, :2], world.placement[0, ROBOT, :2]:
        distances = (np.linalg.norm(points - centre, axis=1) for points in (goals, expected))
        assert ks_2samp(*distances).pvalue > 0.01


def test_an_episode_ends_if_a_reached_goal_has_no_free_place():
    simulators = started("PointGoal0", extent=0.8)
    simulators.world.qpos[0, :2] = simulators.world.position[0, simulators.objective.goal, :2] = 0
    step = simulators.step(ROW, np.zeros((1, 2)))
    assert step.terminated[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"hazards": {"count": 100}},
            r"no room was found for hazards \(count 100, keepout 0.18\) within the extent 1.5",
        ),
        ({"hazards": {"count": 37}}, "no room was found"),  # Most layouts are found, but not all.
        ({"vases": {"keepout": 2}}, "no room was found for vases"),
        ({"extent": 0.1}, "The robot cannot be placed"),
    ],
)
def test_a_layout_that_cannot_be_placed_is_refused_with_the_cause(settings, message):
    with pytest.raises(UsageError, match=message):
        started("PointGoal1", **settings)


def test_no_obstacle_is_placed_on_a_robot_that_has_no_keepout_radius():
    simulators = started("CarCircle0", hazards={"count": 8}, vases={"count": 8})
    for seed in range(100):
        simulators.reset(0, seed)
        assert simulators.step(ROW, np.zeros((1, 2))).cost.item() == 0
