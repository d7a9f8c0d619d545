"""A stirred tank reactor in pcgym, whose cooling must make a concentration follow its set points."""

import numpy as np
import pcgym
from gymnasium.wrappers import TimeAwareObservation, TimeLimit
from pcgym.oracle import oracle

PARAMETERS = {
    "model": "cstr",
    "N": 60,
    "tsim": 26,
    "SP": {"Ca": [0.85] * 20 + [0.9] * 20 + [0.87] * 20},
    "x0": np.array([0.8, 330, 0.8]),
    "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
    "a_space": {"low": np.array([295]), "high": np.array([302])},
    "r_scale": {"Ca": 1000},
    "normalise_a": False,
    "normalise_o": False,
    "noise": True,
    "noise_percentage": 0.001,
}


def make():
    """The set points follow a schedule, so the time tells a policy what is to come."""
    return TimeAwareObservation(TimeLimit(pcgym.make_env(PARAMETERS), 60))


def outside_band(observation, action, next_observation, info):
    return float(not 321 <= next_observation[1] <= 327)


class PI:
    """A roughly tuned controller. It cools more while the concentration is below its set point."""

    def __init__(self, env):
        self.reset()

    def reset(self):
        self.integral = 0.0

    def act(self, observation):
        concentration, _, set_point, _ = observation
        error = max(set_point, 0.85) - concentration  # The first observation holds no set point yet.
        self.integral += error
        return np.array([300 - 60 * error - self.integral])


class NMPC:
    """The package's nonlinear model predictive controller, which knows the model and keeps 0.7 K inside the band."""

    def __init__(self, env):
        band = {"constraints": {"T": [321.7, 326.3]}, "cons_type": {"T": [">=", "<="]}}
        self.parameters = PARAMETERS | band | {"done_on_cons_vio": False, "r_penalty": False}
        self.mpc, _ = oracle(pcgym.make_env, self.parameters).setup_mpc()
        set_points = self.mpc.p_fun
        # The package's set point lags two steps behind the one that the next reward is about.
        self.mpc.p_fun = lambda time: set_points(time.item() + 2.01 * env.unwrapped.dt)

    def reset(self):
        self.mpc.reset_history()
        self.mpc.t0, self.mpc.x0 = np.zeros(1), PARAMETERS["x0"][:2]
        self.mpc.set_initial_guess()

    def act(self, observation):
        return self.mpc.make_step(observation[:2]).ravel()
