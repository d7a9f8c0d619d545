"""The distributions of layouts, of first goals, and of the goals that are placed during an episode.

Each side draws many layouts. The robot, the box and one vase are then moved to fixed places, as if an episode were
under way, and a later goal is drawn. Each layout gives a few dozen numbers, such as the distance from the robot to the
nearest hazard, and each number is compared by the two-sample Kolmogorov-Smirnov test.
"""

from argparse import Namespace
from itertools import combinations_with_replacement

import numpy as np
from scipy.stats import ks_2samp

from experiments.navigation.original import Original, original_names, short_name
from rl_mpi.tasks.builtin import builtin_simulators
from rl_mpi.tasks.navigation.world import ROBOT, object_indices

SAMPLES = 1000
SIGNIFICANCE = 0.01
"""The chance that any task is reported as different although none is."""
MOVED = {"agent": (0.5, -0.3), "push_box": (-0.4, 0.2), "vase0": (0.0, 0.6)}
NO_ROOM = (99.0, 99.0)
"""Stands for a goal for which no room was found, so that the tests also compare how often that happens."""


def draw_ours(simulators, count: int) -> dict[str, np.ndarray]:
    """Returns what `Server.draw_layouts` returns, for a built-in task."""
    world, objective, rng = simulators.world, simulators.objective, np.random.default_rng(0)
    names, goal = original_names(simulators.task), getattr(objective, "goal", ROBOT)
    drawn = {"start": [], "heading": [], "first_goal": [], "later_goal": []}
    for _ in range(count):
        simulators.start(0, rng)
        drawn["start"].append(world.placement[0, :, :2].copy())
        drawn["heading"].append(world.placement[0, ROBOT, 2])
        drawn["first_goal"].append(world.position[0, goal, :2].copy())
        for name in MOVED.keys() & names:
            world.position[0, names.index(name), :2] = MOVED[name]
        has_room = objective.next_goal(0, rng)
        drawn["later_goal"].append(world.position[0, goal, :2].copy() if has_room else NO_ROOM)
    return {name: np.array(values) for name, values in drawn.items()}


def statistics(task, drawn: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the numbers to compare, by name, each with one entry for a layout."""
    start = drawn["start"]
    groups = {"robot": start[:, :1]}
    groups |= {name: start[:, indices] for name, indices in object_indices(task).items() if name != "goal"}
    if "goal" in task.kinds:
        groups |= {name: drawn[name][:, None] for name in ("first_goal", "later_goal")}
        moved = [MOVED[name] for name in original_names(task) if name in MOVED]
        groups["moved bodies"] = np.tile(moved, (len(start), 1, 1))

    numbers = {"heading": drawn["heading"]}
    for name, points in groups.items():
        numbers[f"x of {name}"], numbers[f"y of {name}"] = points[:, 0, 0], points[:, -1, 1]
        numbers[f"spread of {name}"] = np.abs(points).max(axis=(1, 2))
    for (first, first_points), (second, second_points) in combinations_with_replacement(groups.items(), 2):
        distances = np.linalg.norm(first_points[:, :, None] - second_points[:, None], axis=-1)
        if first == second:
            distances += np.diag(np.full(distances.shape[1], np.inf))
        numbers[f"{first} to {second}"] = distances.min(axis=(1, 2))
    # Rounding keeps a number that is constant, such as the circle's position, from differing by 1e-9.
    rounded = {name: values.round(6) for name, values in numbers.items()}
    return {name: values for name, values in rounded.items() if np.isfinite(values).all()}


def smallest_p_value(task, ours: dict, original: dict) -> tuple[float, float, int]:
    """Returns the smallest p-value after Bonferroni's correction, the largest distance, and the number of tests."""
    our_numbers, original_numbers = statistics(task, ours), statistics(task, original)
    tests = [ks_2samp(our_numbers[name], values, method="asymp") for name, values in original_numbers.items()]
    corrected = min(1.0, len(tests) * min(test.pvalue for test in tests))
    return corrected, max(test.statistic for test in tests), len(tests)


def compare(options: Namespace) -> list[str]:
    """Prints the table, and returns the tasks that differ.

    The last column shows that the test can fail. It is the p-value of our task with a robot whose keep-out radius is
    0.1 larger. If there are too few samples to detect that, the task counts as differing.
    """
    print(
        "| Task | Numbers compared | Largest distance | p-value, Bonferroni-corrected | With a wrong keep-out radius |"
    )
    print("|---" * 5 + "|")
    differing = []
    for task_id in options.tasks:
        simulators = builtin_simulators(task_id)(1)
        task = simulators.task
        with Original(options.python, task_id) as original:
            original.call("reset", 0)
            drawn = original.call("draw_layouts", options.samples, original_names(task), MOVED, NO_ROOM)
        drawn = {name: np.array(values) for name, values in drawn.items()}
        p_value, distance, count = smallest_p_value(task, draw_ours(simulators, options.samples), drawn)
        wrong = builtin_simulators(task_id, start={"keepout": task.start.keepout + 0.1})(1)
        control, *_ = smallest_p_value(task, draw_ours(wrong, options.samples), drawn)
        if not control < SIGNIFICANCE / len(options.tasks) < p_value:
            differing.append(task_id)
        print(f"| {short_name(task_id)} | {count} | {distance:.3f} | {p_value:.2g} | {control:.0e} |", flush=True)
    return differing
