"""Keeping the steps of played episodes, with the names that a data set gives them."""

from collections import defaultdict

import numpy as np

from rl_mpi.envs.batch import EnvBatch
from rl_mpi.envs.task import Step

Recorded = dict[str, np.ndarray]
"""One episode. Each array has a row for each step, except that `seeds` has a single one."""


class Recorder:
    """Steps a batch of environments, and keeps what the task itself was given and gave."""

    def __init__(self) -> None:
        self._running: dict[int, list[dict[str, np.ndarray]]] = defaultdict(list)
        self._ended: dict[int, Recorded] = {}
        self.episodes: list[Recorded] = []
        """The episodes that have been played, in the order of their numbers."""

    def step(self, envs: EnvBatch, actions: np.ndarray, rows: np.ndarray) -> Step:
        spec, before, returns = envs.task.spec, envs.observation[rows], envs.returns[rows, 0]
        step = envs.step(actions, rows)
        size = spec.task_observation_size
        offset = np.array(spec.observation_offset[:size]) if spec.observation_offset else np.float32(0)
        ended = step.terminated | step.truncated
        columns = {
            "observations": before[:, :size] + offset,
            "actions": spec.single_agent_actions.decode(spec.applied(actions, before)),
            "rewards": envs.returns[rows, 0] - returns if spec.budget else step.reward[:, 0],
            "costs": step.cost[:, 0] if spec.num_costs == 1 else step.cost,
            "next_observations": step.observation[:, :size] + offset,
            "terminals": envs.terminated[rows],
            "timeouts": ended & ~envs.terminated[rows],
        }
        for i, row in enumerate(rows.tolist()):
            self._running[row].append({name: np.array(column[i]) for name, column in columns.items()})
            if ended[i] and (steps := self._running.pop(row)) and not envs.failed[row]:
                episode = {name: np.array([one[name] for one in steps]) for name in columns}
                self._ended[row] = episode | {"seeds": envs.seeds[row : row + 1].copy()}
        if not self._running:
            self.episodes += [self._ended.pop(row) for row in sorted(self._ended)]
        return step
