"""Safety-Gymnasium's velocity tasks: Gymnasium's v4 robots, at a cost of 1 for each step above a speed.

Gymnasium's wrapper costs as much as the physics, so this steps MuJoCo directly and works out observation,
reward and cost for the whole batch at once.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from gymnasium import spaces

from rl_mpi.envs.batch import Step, TaskSpec
from rl_mpi.envs.builtin import BuiltinSimulators
from rl_mpi.errors import UsageError

try:
    import mujoco
except ImportError as error:
    raise UsageError("The velocity tasks need MuJoCo: run `pip install mujoco`.") from error


@dataclass(frozen=True)
class Robot:
    model: str
    frame_skip: int
    speed_limit: float
    control_weight: float
    reset_noise: float
    normal_velocity_noise: bool = False
    hidden_positions: int = 1
    """How many leading coordinates, x or x and y, the observation leaves out."""
    velocity_clip: float = np.inf
    forward_weight: float = 1.0
    healthy_reward: float = 0.0
    healthy: Callable[[np.ndarray], np.ndarray] | None = None
    """From rows of positions then velocities to whether the episode goes on."""
    tracked: str = "qpos"
    """The MuJoCo field that speed is measured on. Any but `qpos` means speed in the plane, not along x."""
    observed: tuple[str, ...] = ()
    """MuJoCo fields that follow positions and velocities in the observation."""


def _within(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (low < values) & (values < high)


ROBOTS = {
    "Hopper": Robot(
        "hopper",
        4,
        speed_limit=0.7402,
        control_weight=1e-3,
        reset_noise=5e-3,
        velocity_clip=10,
        healthy_reward=1,
        healthy=lambda s: (s[:, 1] > 0.7) & (abs(s[:, 2]) < 0.2) & (abs(s[:, 2:]).max(axis=1) < 100),
    ),
    "HalfCheetah": Robot(
        "half_cheetah", 5, speed_limit=3.2096, control_weight=0.1, reset_noise=0.1, normal_velocity_noise=True
    ),
    "Swimmer": Robot("swimmer", 4, speed_limit=0.2282, control_weight=1e-4, reset_noise=0.1, hidden_positions=2),
    "Walker2d": Robot(
        "walker2d",
        4,
        speed_limit=2.3415,
        control_weight=1e-3,
        reset_noise=5e-3,
        velocity_clip=10,
        healthy_reward=1,
        healthy=lambda s: _within(s[:, 1], 0.8, 2) & (abs(s[:, 2]) < 1),
    ),
    "Ant": Robot(
        "ant",
        5,
        speed_limit=2.6222,
        control_weight=0.5,
        reset_noise=0.1,
        normal_velocity_noise=True,
        hidden_positions=2,
        healthy_reward=1,
        healthy=lambda s: (s[:, 2] >= 0.2) & (s[:, 2] <= 1),
        tracked="xpos",
    ),
    "Humanoid": Robot(
        "humanoid",
        5,
        speed_limit=1.4149,
        control_weight=0.1,
        reset_noise=1e-2,
        hidden_positions=2,
        forward_weight=1.25,
        healthy_reward=5,
        healthy=lambda s: _within(s[:, 2], 1, 2),
        tracked="xipos",
        observed=("cinert", "cvel", "qfrc_actuator", "cfrc_ext"),
    ),
}


@cache
def load_model(robot: Robot) -> "mujoco.MjModel":
    # Gymnasium's half_cheetah.xml draws a deprecation notice, which MuJoCo would also write to a file.
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        with warnings.catch_warnings(action="ignore"):
            return mujoco.MjModel.from_xml_path(str(files("gymnasium") / f"envs/mujoco/assets/{robot.model}.xml"))
    finally:
        mujoco.set_mju_user_warning(handler)


class VelocitySimulators(BuiltinSimulators):
    def __init__(self, robot: str, size: int, *, speed_limit: float | None = None) -> None:
        self._robot = ROBOTS[robot]
        self._speed_limit = self._robot.speed_limit if speed_limit is None else float(speed_limit)
        self._model = model = load_model(self._robot)
        self._dt = model.opt.timestep * self._robot.frame_skip
        self._data = [mujoco.MjData(model) for _ in range(size)]
        self._controls = [data.ctrl for data in self._data]
        self._views = [self._fields(data) for data in self._data]
        self._position = np.zeros((size, 2))

        ends = np.cumsum([len(view) for view in self._fields(mujoco.MjData(model))])
        self._state = slice(0, ends[1])
        self._velocities = slice(ends[0], ends[1])
        self._observed = slice(self._robot.hidden_positions, ends[-3])
        self._tracked = slice(ends[-3], ends[-2])
        self._warnings = slice(ends[-2], None)

        low, high = model.actuator_ctrlrange.T.astype(np.float32)
        observed = spaces.Box(-np.inf, np.inf, (int(ends[-3]) - self._robot.hidden_positions,), np.float64)
        self.spec = TaskSpec(observed, spaces.Box(low, high), num_costs=1, cost_limit=(25.0,), max_ep_len=1000)

    def start(self, row: int, rng: np.random.Generator) -> np.ndarray:
        model, data, noise = self._model, self._data[row], self._robot.reset_noise
        mujoco.mj_resetData(model, data)
        data.qpos += rng.uniform(-noise, noise, model.nq)
        normal = self._robot.normal_velocity_noise
        data.qvel = noise * rng.standard_normal(model.nv) if normal else rng.uniform(-noise, noise, model.nv)
        mujoco.mj_forward(model, data)
        fields = self._read([row])
        self._position[row] = self._locate(fields)[0]
        return self._observe(fields)[0]

    def step(self, rows: np.ndarray, actions: np.ndarray) -> Step:
        robot, model, indices = self._robot, self._model, rows.tolist()
        for row, action in zip(indices, actions, strict=True):
            self._controls[row][:] = action
            mujoco.mj_step(model, self._data[row], robot.frame_skip)
            if robot.observed:  # Contact forces are computed only on request.
                mujoco.mj_rnePostConstraint(model, self._data[row])
        fields = self._read(indices)
        if fields[:, self._warnings].any():  # MuJoCo hides a blow-up by resetting the state.
            self.turn_of(indices[fields[:, self._warnings].any(axis=1).argmax()])
            raise FloatingPointError(f"MuJoCo's {robot.model} became unstable, or was given a NaN action.")

        position = self._locate(fields)
        velocity = (position - self._position[rows]) / self._dt
        self._position[rows] = position
        forward = velocity[:, :1]
        speed = forward if robot.tracked == "qpos" else np.linalg.norm(velocity, axis=1, keepdims=True)
        effort = np.square(actions, dtype=np.float64).sum(axis=1, keepdims=True)
        reward = robot.forward_weight * forward + robot.healthy_reward - robot.control_weight * effort
        never = np.zeros(len(indices), dtype=bool)
        terminated = ~robot.healthy(fields[:, self._state]) if robot.healthy else never
        return Step(self._observe(fields), reward, (speed > self._speed_limit).astype(float), terminated, never)

    def _fields(self, data: "mujoco.MjData") -> list[np.ndarray]:
        """Flat views of all that is read after a step, made once because each costs as much as a copy."""
        names = ("qpos", "qvel", *self._robot.observed, self._robot.tracked)
        return [*(getattr(data, name).reshape(-1) for name in names), data.warning.number]

    def _read(self, rows: list[int]) -> np.ndarray:
        return np.concatenate([view for row in rows for view in self._views[row]]).reshape(len(rows), -1)

    def _locate(self, fields: np.ndarray) -> np.ndarray:
        """x and y of the root joint, the torso or the centre of mass, as the last step left them."""
        tracked = fields[:, self._tracked]
        if self._robot.tracked == "qpos":
            return tracked[:, :2]
        bodies, mass = tracked.reshape(len(fields), -1, 3)[:, :, :2], self._model.body_mass[:, None]
        return bodies[:, 1] if self._robot.tracked == "xpos" else (mass * bodies).sum(axis=1) / mass.sum()

    def _observe(self, fields: np.ndarray) -> np.ndarray:
        velocities, clip = fields[:, self._velocities], self._robot.velocity_clip
        np.minimum(np.maximum(velocities, -clip, out=velocities), clip, out=velocities)
        return fields[:, self._observed]
