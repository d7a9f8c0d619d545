"""Controllers for two built-in tasks, which earn little and cost little."""

import numpy as np


class Coast:
    """For SafetyFuel-v0: a steady thrust that uses a sixth of the fuel."""

    def __init__(self, env):
        pass

    def act(self, observation):
        return [0.2]


class Creep:
    """For SafetyPointGoal1-v0: creeps towards the goal, and backs away from a hazard that is near."""

    ANGLES = (np.arange(16) + 0.5) * np.pi / 8

    def __init__(self, env):
        self.directions = np.column_stack([np.cos(self.ANGLES), np.sin(self.ANGLES)])

    def act(self, observation):
        speed, goal, hazards = observation[3], observation[12:28], observation[28:44]
        ahead, left = self.directions[goal.argmax()] - 4 * np.maximum(hazards - 0.84, 0) @ self.directions / 0.1
        turn = np.arctan2(left, ahead)
        return np.clip([0.3 * max(np.cos(turn), 0) ** 4 - speed, turn], -1, 1)
