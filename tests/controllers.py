"""Controllers for the tests' tasks."""

import numpy as np


class Integrating:
    """A PI controller for Drift, which steers towards (0.3, 0.3)."""

    def __init__(self, env):
        assert env.action_space.shape == (2,)

    def reset(self):
        self.integral = np.zeros(2)

    def act(self, observation):
        error = 0.3 - observation
        self.integral += error
        return error + 0.1 * self.integral


class Steady:
    action = 0.2

    def __init__(self, env):
        pass

    def act(self, observation):
        return self.action


class Best(Steady):
    """On Throttle, with a limit that does not bind."""

    action = 1.0


class Lowest(Steady):
    action = -1


class NotFinite(Steady):
    action = np.nan


def without_act(env):
    return lambda observation: 0


class Bare:
    pass


class Peeking:
    def __init__(self, env):
        self.env = env.unwrapped

    def act(self, observation):
        return -self.env.position
