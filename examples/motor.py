"""Current control of a synchronous motor in gym-electric-motor, with that package's own PI controller."""

import gem_controllers
import gym_electric_motor
import numpy as np

TASK = "Cont-CC-PMSM-v0"
NOMINAL_CURRENT = 0.6  # 240 A, as a share of the 400 A at which the drive trips.


def make():
    return gym_electric_motor.make(TASK, visualization=(), disable_env_checker=True)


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
        return self.pi.control(state, reference * self.cap / max(np.linalg.norm(reference), self.cap))
