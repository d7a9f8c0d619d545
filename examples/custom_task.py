"""A constrained task: keep a tank as full as its rim allows.

rl-mpi train --alg ppo-lag --env custom_task:Tank --total-steps 1e5
"""

import gymnasium
import numpy as np


class Tank(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 2, (1,))
    action_space = gymnasium.spaces.Box(0, 0.2, (1,))
    cost_limit = 2  # The default for --cost-limit.

    def __init__(self, leak=0.1):
        self.leak = leak

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = self.np_random.uniform(0, 0.5), 0
        return np.float32([self.level]), {}

    def step(self, action):
        self.level = min((1 - self.leak) * self.level + float(action[0]), 2)
        self.time += 1
        spilt = max(self.level - 1, 0)
        return np.float32([self.level]), self.level, False, self.time == 50, {"cost": spilt}
