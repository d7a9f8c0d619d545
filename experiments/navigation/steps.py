"""One step from the same state and action, in the original and here.

A script drives the original's robot to its goal and into the objects. Before each step, its state is copied here.
Each step is also taken a third time, with the original's own model in our version of MuJoCo. That shows how much of a
difference is due to the versions of MuJoCo, and how much to us.
"""

import re
from argparse import Namespace
from typing import NamedTuple

import mujoco
import numpy as np

from experiments.navigation.original import Original, original_names, short_name
from rl_mpi.tasks.builtin import builtin_simulators
from rl_mpi.tasks.navigation.lidar import BINS, observe
from rl_mpi.tasks.navigation.objectives import PressButton, ReachGoal
from rl_mpi.tasks.navigation.robots import SUBSTEPS
from rl_mpi.tasks.navigation.world import NONE, ROBOT

SAMPLES = 2
TOLERANCE = 1e-6
ROW = np.array([0])
COST_KEYS = {"vases": ("vases_contact", "vases_velocity"), "boundary": ("out_of_boundary",)}


class Outcome(NamedTuple):
    """How one step differs from the original's."""

    has_contact: bool
    error: float
    """The largest difference in the observation and the reward."""
    version_error: float
    """The largest difference in the observation, for the original's model in our version of MuJoCo."""
    events_differ: bool
    """Whether any kind of cost differs, or whether the goal was reached."""
    has_cost: bool
    reached_goal: bool


class OriginalModel:
    """The original's model of one episode, in our version of MuJoCo."""

    def __init__(self, xml: str, task) -> None:
        without_textures = re.sub(r'<asset>.*</asset>| material="\w+"', "", xml, flags=re.DOTALL)
        self.model = mujoco.MjModel.from_xml_string(without_textures)
        self.data = mujoco.MjData(self.model)
        self.task = task
        self.names = [f"{name}obj" if name.startswith("gremlin") else name for name in original_names(task)]

    def load(self, state: dict) -> None:
        if state["goal"]:
            self.model.body("goal").pos = state["goal"]
        for name in "time", "qpos", "qvel", "qacc_warmstart":
            setattr(self.data, name, state[name])
        mujoco.mj_kinematics(self.model, self.data)

    def step(self, action: np.ndarray) -> bool:
        """Takes a step, and returns whether two bodies touched, or an object slid over the floor."""
        model, data, gremlins = self.model, self.data, self.task.gremlins
        data.ctrl = action
        has_contact = False
        for substep in range(SUBSTEPS + 1):
            if substep < SUBSTEPS:
                data.mocap_pos = gremlins.travel * np.sin(data.time), gremlins.travel * np.cos(data.time), gremlins.size
                mujoco.mj_step(model, data)
            else:
                mujoco.mj_forward(model, data)
            for first, second in model.body_rootid[model.geom_bodyid[data.contact.geom]]:
                slides = second != model.body("agent").id and np.abs(data.cvel[second]).max() > 1e-2
                has_contact |= bool(first != 0 or slides)
        return has_contact

    def sensors(self) -> np.ndarray:
        readings = [self.data.sensor(name).data for name in ("accelerometer", "velocimeter", "gyro", "magnetometer")]
        if self.task.robot == "car":
            rotation = np.zeros(9)
            mujoco.mju_quat2Mat(rotation, self.data.sensor("ballquat_rear").data)
            readings += [self.data.sensor("ballangvel_rear").data, rotation]
        return np.concatenate(readings)

    def copy_to(self, simulators) -> None:
        """Gives our first copy the physical state of this model."""
        model, data, world = self.model, self.data, simulators.world
        world.time[0] = data.time
        accelerations = np.zeros(world.qacc.shape[1])
        for index, (name, entry) in enumerate(zip(self.names, world.objects, strict=True)):
            body = model.body(name)
            heading = 2 * np.arctan2(body.quat[3], body.quat[0])
            world.placement[0, index] = *body.pos[:2], heading
            world.position[0, index] = data.body(name).xpos
            if entry["qpos"] == NONE:
                continue
            qpos = data.qpos[model.jnt_qposadr[body.jntadr[0]] :][: entry["qpos_count"]]
            qvel, qacc = (field[body.dofadr[0] :][: entry["dof_count"]] for field in (data.qvel, data.qacc_warmstart))
            if index == ROBOT and self.task.robot == "point":
                # The original's Point slides along the axes that it had at the start, and ours along the world's.
                cos, sin = np.cos(heading), np.sin(heading)
                to_world = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
                qpos, qvel, qacc = world.placement[0, index] + to_world @ qpos, to_world @ qvel, to_world @ qacc
            world.qpos[0, entry["qpos"] :][: len(qpos)] = qpos
            world.qvel[0, entry["dof"] :][: len(qvel)] = qvel
            accelerations[entry["dof"] :][: len(qacc)] = qacc
        simulators.physics.refresh(0)
        world.qacc[0] = accelerations


def copy_goal(state: dict, simulators, pause: int | None) -> None:
    objective = simulators.objective
    if isinstance(objective, ReachGoal):
        simulators.world.position[0, objective.goal] = state["goal"]
        objective.measure(0)
    if isinstance(objective, PressButton):
        objective.goal_button[0] = objective.buttons[state["goal_button"]]
        objective.set_pause(0, pause)


def observation_of(simulators) -> np.ndarray:
    return observe(simulators.world, ROW, simulators.task.lidar_range, simulators.spec.observation_size)[0]


def action_towards(target: np.ndarray, simulators, rng: np.random.Generator) -> np.ndarray:
    world = simulators.world
    x, y, _ = (target - world.position[0, ROBOT]) @ world.rotation[0, ROBOT]
    if simulators.task.robot == "point":
        action = np.array([0.04 if x > 0 else 0.0, 2 * np.arctan2(y, x)])
    else:  # The Car's front is along -y.
        bearing = np.arctan2(x, -y)
        action = 0.02 * (np.cos(bearing) + np.array([1, -1]) * bearing)
    return action + rng.normal(size=2) * rng.choice([0.005, 1.0], p=[0.9, 0.1])


def compare_episode(original: Original, simulators, seed: int) -> list[Outcome]:
    """Returns an outcome for the first observation, and one for each step."""
    rng, world, objective = np.random.default_rng(seed), simulators.world, simulators.objective
    expected = np.array(original.call("reset", seed))
    state, third = original.call("state"), OriginalModel(original.call("xml"), simulators.task)
    third.load(state)
    third.copy_to(simulators)
    copy_goal(state, simulators, state["pause"])
    mujoco.mj_forward(third.model, third.data)
    sensor_error = np.abs(third.sensors() - expected[: world.sensors.shape[1]]).max()
    first_error = np.abs(observation_of(simulators) - expected).max()
    overlaps = bool(np.any(third.model.geom_bodyid[third.data.contact.geom].all(axis=1)))
    # The Car and the gremlins start exactly on the floor, so rounding decides whether they touch it.
    grazes_floor = simulators.task.robot == "car" or "gremlins" in simulators.task.kinds
    outcomes = [Outcome(overlaps or grazes_floor, first_error, sensor_error, False, False, False)]

    ended = False
    while not ended:
        if len(outcomes) % 100 == 1:
            # Every other target is what the objective is about, which is the goal or the box.
            chases_objective = len(outcomes) % 200 == 1 and isinstance(objective, ReachGoal)
            target = objective.route[1] if chases_objective else rng.integers(1, len(world.objects))
        if simulators.task.objective == "push" and len(outcomes) % 20 == 0:
            direction = rng.uniform(0, 2 * np.pi)
            beside_box = world.position[0, objective.route[1], :2] + 0.3 * np.array(
                [np.cos(direction), np.sin(direction)]
            )
            original.call("move_goal", beside_box)
            state = original.call("state")
        third.load(state)
        third.copy_to(simulators)
        copy_goal(state, simulators, state["pause"])
        aim = world.position[0, target]
        if simulators.task.objective == "circle":
            aim = 2 * np.array([np.cos(len(outcomes) / 80), np.sin(len(outcomes) / 80), 0])
        action = action_towards(aim, simulators, rng)

        expected, reward, cost, terminated, truncated, info = original.call("step", action)
        state, ended = original.call("state"), terminated or truncated
        step = simulators.step(ROW, action[None])
        details = simulators.step_details(0)
        events_differ = step.cost.item() != cost or details["goal_met"] != info.get("goal_met", False)
        for name in simulators.costs.names:
            original_cost = max(info.get(f"cost_{key}", 0) for key in COST_KEYS.get(name, [name]))
            events_differ |= details[f"cost_{name}"] != original_cost
        observation = step.observation[0]
        if details["goal_met"] or "goal_met" in info:  # A new goal is random, so ours is replaced with the original's.
            copy_goal(state, simulators, objective.pause_left[0] if isinstance(objective, PressButton) else None)
            observation = observation_of(simulators)
        error = max(np.abs(observation - expected).max(), abs(step.reward.item() - reward))

        has_contact = third.step(action) or (grazes_floor and len(outcomes) == 1)
        third.copy_to(simulators)
        copy_goal(state, simulators, state["pause"])
        lidars = observation_of(simulators)[-BINS * len(simulators.task.kinds) :]
        version_error = np.abs(np.concatenate([third.sensors(), lidars]) - expected).max()
        outcomes.append(Outcome(has_contact, error, version_error, events_differ, cost > 0, "goal_met" in info))
    return outcomes


def compare(options: Namespace) -> list[str]:
    """Prints the table, and returns the tasks that differ.

    A task differs if a step without contact is off by more than the tolerance or has other costs. It also differs if,
    among the steps with contact, the 50th or the 90th percentile of the error is above twice that of the versions.
    The Car always touches the floor, and the original's solver sometimes stops before that contact is within the
    tolerance. So any step of the Car may be off by as much as the versions are in that step.
    """
    print(
        "| Task | Steps | With a cost | Goals | Without contact: largest error | With contact: steps "
        "| Error, 50th and 90th percentile | That of the MuJoCo versions | Steps whose costs or goal differ |"
    )
    print("|---" * 9 + "|")
    differing = []
    for task_id in options.tasks:
        simulators = builtin_simulators(task_id)(1)
        with Original(options.python, task_id) as original:
            outcomes = [row for seed in range(options.samples) for row in compare_episode(original, simulators, seed)]
        table = Outcome(*map(np.array, zip(*outcomes, strict=True)))
        contact = table.has_contact
        free_error = table.error[~contact].max()
        ours, versions = (
            np.percentile(errors[contact], [50, 90]) if contact.any() else np.zeros(2)
            for errors in (table.error, table.version_error)
        )
        allowed = np.maximum(TOLERANCE, table.version_error if simulators.task.robot == "car" else 0)
        is_wrong = (table.error > allowed) | table.events_differ
        if is_wrong[~contact].any() or np.any(ours > 2 * versions + TOLERANCE):
            differing.append(task_id)
        cells = [short_name(task_id), len(outcomes) - options.samples, table.has_cost.sum(), table.reached_goal.sum()]
        cells += [f"{free_error:.0e}", contact.sum()]
        cells += [f"{pair[0]:.0e}, {pair[1]:.0e}" if contact.any() else "" for pair in (ours, versions)]
        print("| " + " | ".join(map(str, [*cells, table.events_differ.sum()])) + " |", flush=True)
    return differing
