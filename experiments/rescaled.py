"""The task Rescaled-v0, which is a built-in task in other units. Use it as `--env experiments.rescaled:Rescaled-v0`."""

from dataclasses import replace

import gymnasium
import numpy as np
from gymnasium import spaces

from rl_mpi.envs.task import Step
from rl_mpi.tasks.builtin import ENTRY_POINT, TASKS, BuiltinSimulators, builtin_simulators


class RescaledSimulators(BuiltinSimulators):
    """The built-in `task`, with its rewards and costs multiplied by factors, and `shift` added to its observations."""

    def __init__(
        self, _: None, size: int, *, task: str, rewards: float = 1, costs: float = 1, shift: float = 0
    ) -> None:
        self._inner = builtin_simulators(task)(size)
        self._rewards, self._costs, self._shift = float(rewards), float(costs), shift
        spec = self._inner.spec
        observations = spaces.Box(-np.inf, np.inf, spec.observation_space.shape, np.float64)
        limit = tuple(self._costs * limit for limit in spec.cost_limit)
        self.spec = replace(spec, observation_space=observations, cost_limit=limit, cost_bound=None)

    def start(self, row: int, rng: np.random.Generator) -> np.ndarray:
        return self._inner.start(row, rng) + self._shift

    def step(self, rows: np.ndarray, actions: np.ndarray) -> Step:
        step = self._inner.step(rows, actions)
        return step._replace(
            observation=step.observation + self._shift, reward=step.reward * self._rewards, cost=step.cost * self._costs
        )


# A run gives the time limit of the inner task, with --max-ep-len.
TASKS["Rescaled-v0"] = (f"{__name__}:RescaledSimulators", None, 1000)
gymnasium.register("Rescaled-v0", ENTRY_POINT, max_episode_steps=1000, kwargs={"task_id": "Rescaled-v0"})
