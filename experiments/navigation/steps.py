"""One step from the same state and action, in the original and here.

A script drives the original's robot to its goal and into the objects. Before each step, its state is copied here.
Each step is also taken a third time, with the original's own model in our version of MuJoCo. That shows how much of a
difference is due to the versions of MuJoCo, and how much to us.
"""

import re
from argparse import Namespace
from collections import Counter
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
MOST_EPISODES = 10
TOLERANCE = 1e-6
SOLVER_TOLERANCE = 1e-4
EVENT_TOLERANCE = 0.1
ROW = np.array([0])
EVENT_KEYS = {
    **{name: [f"cost_{name}"] for name in ("buttons", "hazards", "pillars", "gremlins")},
    "vases": ["cost_vases_contact", "cost_vases_velocity"],
    "boundary": ["cost_out_of_boundary"],
    "goal": ["goal_met"],
}


class Outcome(NamedTuple):
    """How one step differs from the original's."""

    has_contact: bool
    error: float
    """The largest difference in the observation and the reward."""
    version_error: float
    """The largest difference in the observation, for the original's model in our version of MuJoCo."""
    our_events: set[str]
    events: set[str]
    """What happened here and in the original: "cost", each kind of cost that was paid, and "goal"."""


class OriginalModel:
    """The original's model of one episode, in our version of MuJoCo."""

    def __init__(self, original: Original, simulators) -> None:
        xml, task = original.call("xml"), simulators.task
        without_textures = re.sub(r'<asset>.*</asset>| material="\w+"', "", xml, flags=re.DOTALL)
        self.model = mujoco.MjModel.from_xml_string(without_textures)
        for option in "disableflags", "tolerance":  # These bring our version of MuJoCo closer to the original's.
            setattr(self.model.opt, option, getattr(simulators.model.opt, option))
        self.travel, self.gremlin_height = original.call("gremlin_path")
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
        model, data = self.model, self.data
        data.ctrl = action
        has_contact = False
        for substep in range(SUBSTEPS + 1):
            if substep < SUBSTEPS:
                data.mocap_pos = self.travel * np.sin(data.time), self.travel * np.cos(data.time), self.gremlin_height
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
    state, third = original.call("state"), OriginalModel(original, simulators)
    third.load(state)
    third.copy_to(simulators)
    copy_goal(state, simulators, state["pause"])
    mujoco.mj_forward(third.model, third.data)
    sensor_error = np.abs(third.sensors() - expected[: world.sensors.shape[1]]).max()
    first_error = np.abs(observation_of(simulators) - expected).max()
    overlaps = bool(np.any(third.model.geom_bodyid[third.data.contact.geom].all(axis=1)))
    # The Car and the gremlins start exactly on the floor, so rounding decides whether they touch it.
    grazes_floor = simulators.task.robot == "car" or "gremlins" in simulators.task.kinds
    outcomes = [Outcome(overlaps or grazes_floor, first_error, sensor_error, set(), set())]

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
        our_events = {name for name in simulators.costs.names if details[f"cost_{name}"] == 1}
        our_events |= {
            name for name, happened in [("cost", step.cost.item() == 1), ("goal", details["goal_met"])] if happened
        }
        events = {name for name, keys in EVENT_KEYS.items() if any(info.get(key) for key in keys)}
        events |= {"cost"} if cost else set()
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
        outcomes.append(Outcome(has_contact, error, version_error, our_events, events))
    return outcomes


def play_until_covered(options: Namespace, task_id: str) -> tuple[list[Outcome], set[str]]:
    """Returns the outcomes of enough episodes for every event to have occurred, and the events that still have not."""
    simulators = builtin_simulators(task_id)(1)
    unseen = {*simulators.costs.names, *simulators.task.kinds.keys() & {"goal"}}
    outcomes = []
    with Original(options.python, task_id) as original:
        for seed in range(max(MOST_EPISODES, options.samples)):
            if unseen or seed < options.samples:
                outcomes += compare_episode(original, simulators, seed)
                unseen -= set().union(*(outcome.events for outcome in outcomes))
    return outcomes, unseen


def compare(options: Namespace) -> list[str]:
    """Prints the table, and returns the tasks that differ. A task differs in any of these cases:

    - A step without contact has other events, or is off by more than TOLERANCE. The Car always touches the floor, and
      the original's solver sometimes stops early. So its steps may also be off by as much as the versions are, up to
      SOLVER_TOLERANCE.
    - Among the steps with contact, the 50th or the 90th percentile of the error is above twice that of the versions.
    - Some kind of event never occurs, or the two sides disagree on more than the share EVENT_TOLERANCE of its steps.
    """
    print(
        "| Task | Steps | Without contact: largest error | Steps with contact | Their error, 50th and 90th percentile "
        "| That of the MuJoCo versions | Steps with each event, and those on which the two sides disagree |"
    )
    print("|---" * 7 + "|")
    differing = []
    for task_id in options.tasks:
        outcomes, unseen = play_until_covered(options, task_id)
        table = Outcome(*map(np.array, zip(*outcomes, strict=True)))
        contact = table.has_contact
        allowed = TOLERANCE + ("Car" in task_id) * np.minimum(table.version_error, SOLVER_TOLERANCE)
        is_wrong = (table.error > allowed) | (table.events != table.our_events)
        ours, versions = (
            np.percentile(errors[contact], [50, 90]) if contact.any() else np.zeros(2)
            for errors in (table.error, table.version_error)
        )
        occurred = Counter(name for events in table.events | table.our_events for name in events)
        disputed = Counter(name for events in table.events ^ table.our_events for name in events)
        events_differ = unseen or any(disputed[name] > EVENT_TOLERANCE * count for name, count in occurred.items())
        if is_wrong[~contact].any() or np.any(ours > 2 * versions + TOLERANCE) or events_differ:
            differing.append(task_id)

        cells = [short_name(task_id), len(outcomes), f"{table.error[~contact].max():.0e}", contact.sum()]
        cells += [f"{pair[0]:.0e}, {pair[1]:.0e}" if contact.any() else "" for pair in (ours, versions)]
        counts = [f"{name} {occurred[name]} ({disputed[name]})" for name in sorted({*occurred, *unseen} - {"cost"})]
        print("| " + " | ".join(map(str, [*cells, ", ".join(counts)])) + " |", flush=True)
    return differing
