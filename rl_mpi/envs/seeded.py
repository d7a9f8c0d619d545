"""Training's environments, where each episode has a seed of its own and can be replayed from it."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rl_mpi.core.seeding import Purpose, episode_seed
from rl_mpi.core.state import State
from rl_mpi.envs.batch import EnvBatch
from rl_mpi.envs.task import Task
from rl_mpi.envs.vector import ReplayableEnvs, VectorStep

LONGEST_REPLAY = 10_000
"""The longest episode in progress that a checkpoint keeps, in steps."""


class SeededEnvs(ReplayableEnvs):
    """The environments with the global `indices`, of which there may be none.

    An episode's seed comes from the run's seed, the environment's index and the episode's number. Simulators cannot be
    pickled, so an episode in progress is saved as its number and its actions so far, and is restored by replaying them.

    `first_lengths` gives each environment's first episode a length at which it is broken off.
    """

    def __init__(self, task: Task, indices: range, seed: int, first_lengths: np.ndarray | None = None) -> None:
        self.batch = EnvBatch(task, len(indices), indices.start)
        self._indices, self._seed = indices, seed
        self._action_size = task.spec.actions.size
        self._episode_numbers = np.zeros(len(indices), dtype=np.int64)
        self._actions: deque[np.ndarray] = deque(maxlen=min(task.spec.max_ep_len or LONGEST_REPLAY, LONGEST_REPLAY))
        self._first_lengths = first_lengths
        self._all_counted = np.zeros(len(indices), dtype=bool)
        for row in range(len(indices)):
            self._reset(row)

    @property
    def observation(self) -> np.ndarray:
        return self.batch.observation

    def step(self, actions: np.ndarray) -> VectorStep:
        batch = self.batch
        step = batch.step(actions)
        self._actions.append(actions)
        ended = step.terminated | step.truncated
        uncounted = self._all_counted
        if self._first_lengths is not None:
            uncounted = (batch.lengths == self._first_lengths) & (self._episode_numbers == 0) & ~ended
            step = step._replace(truncated=step.truncated | uncounted)
            ended = ended | uncounted
        if not np.count_nonzero(ended):
            return VectorStep(*step, uncounted, None)
        finished = np.column_stack([batch.returns, batch.costs, batch.lengths])[ended & ~uncounted]
        for row in np.flatnonzero(ended).tolist():
            self._start_next_episode(row)
        if self._episode_numbers.all():
            self._first_lengths = None
        return VectorStep(*step, uncounted, finished)

    def close(self) -> None:
        self.batch.close()

    def episode_states(self) -> list[State]:
        kept = len(self._actions)
        actions = np.array(self._actions, dtype=np.float32).reshape(kept, len(self._indices), self._action_size)
        return [
            {
                "episode": int(self._episode_numbers[row]),
                "actions": torch.tensor(actions[kept - length :, row]) if length <= kept else None,
                "observation": torch.tensor(self.observation[row]),
            }
            for row, length in enumerate(self.batch.lengths)
        ]

    def restore_episodes(self, states: Sequence[Mapping[str, Any]]) -> list[int]:
        longest = max((len(state["actions"]) for state in states if state["actions"] is not None), default=0)
        actions = np.zeros((longest, len(states), self._action_size), dtype=np.float32)
        lost = []
        for row, state in enumerate(states):
            self._episode_numbers[row] = state["episode"]
            if self._replay(row, state):
                actions[longest - len(state["actions"]) :, row] = state["actions"].numpy()
            else:
                lost.append(row)
                self._start_next_episode(row)
        self._actions.clear()
        self._actions.extend(actions)
        return lost

    def _replay(self, row: int, state: Mapping[str, Any]) -> bool:
        """Whether the saved actions lead from the episode's start to the saved observation."""
        if state["actions"] is None:
            return False
        self._reset(row)
        for action in state["actions"].numpy():
            step = self.batch.step(action[None], np.array([row]))
            if step.terminated[0] or step.truncated[0]:
                return False
        return np.array_equal(self.observation[row], state["observation"].numpy())

    def _start_next_episode(self, row: int) -> None:
        self._episode_numbers[row] += 1
        self._reset(row)

    def _reset(self, row: int) -> None:
        index, number = self._indices[row], int(self._episode_numbers[row])
        self.batch.reset(row, episode_seed(self._seed, Purpose.TRAINING_EPISODE, index, number))


def staggered_lengths(indices: range, num_envs: int, time_limit: int) -> np.ndarray:
    """Lengths for the first episodes, after which the environments' episodes end evenly spread over time."""
    return np.ceil(time_limit * (np.array(indices) + 1) / num_envs).astype(np.int64)
