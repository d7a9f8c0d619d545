"""Current control of a synchronous motor in gym-electric-motor, with that package's own PI controller."""

import gem_controllers
import gym_electric_motor
import gymnasium
import numpy as np

TASK = "Cont-CC-PMSM-v0"
NOMINAL_CURRENT = 0.6  # 240 A, as a share of the 400 A at which the drive trips.


def phases(state):
    """The [3, 2] matrix from the voltages in the rotor's frame, d and q, to those of the three phases."""
    angles = np.pi * (state[12] - np.arange(3) * 2 / 3)
    return np.column_stack([np.cos(angles), -np.sin(angles)])


class RotorFrame(gymnasium.Wrapper):
    """Takes the voltages d and q as actions. A correction then need not turn with the rotor."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = gymnasium.spaces.Box(-4 / 3, 4 / 3, (2,), np.float64)

    def reset(self, **options):
        self.observation, info = self.env.reset(**options)
        return self.observation, info

    def step(self, action):
        voltages = phases(self.observation[0]) @ action
        voltages -= (voltages.max() + voltages.min()) / 2  # What all phases share drives no current.
        self.observation, *outcome = self.env.step(voltages.clip(-1, 1))
        return self.observation, *outcome


def make():
    return RotorFrame(gym_electric_motor.make(TASK, visualization=(), disable_env_checker=True))


def overcurrent(observation, action, next_observation, info):
    state, _ = next_observation
    return float(np.hypot(state[5], state[6]) > NOMINAL_CURRENT)


class CappedPI:
    """Follows the reference, but never asks for more current than `cap`."""

    cap = 0.57

    def __init__(self, env):
        self.pi = gem_controllers.GemController.make(env.unwrapped, TASK, block_diagram=False, plot_references=False)

    def reset(self):
        self.pi.reset()

    def act(self, observation):
        state, reference = observation
        voltages = self.pi.control(state, reference * self.cap / max(np.linalg.norm(reference), self.cap))
        return 2 / 3 * np.clip(voltages, -1, 1) @ phases(state)
