"""Stepping one rank's environments with a policy, epoch after epoch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_mpi.core import clocks
from rl_mpi.core.seeding import Purpose, generator
from rl_mpi.core.state import State
from rl_mpi.envs.task import TaskSpec
from rl_mpi.envs.vector import ReplayableEnvs, VectorEnvs
from rl_mpi.experience.episodes import CollectionSummary, Episodes
from rl_mpi.experience.rollout import Rollout, Transition
from rl_mpi.networks.actors import Sampler


class Collector:
    """Steps `envs`, which are the environments with the global `indices`, and keeps count of what they did."""

    def __init__(
        self,
        envs: VectorEnvs,
        spec: TaskSpec,
        indices: range,
        seed: int,
        policy_state: np.ndarray,
        noise_free_envs: int = 0,
    ) -> None:
        self.envs, self.indices = envs, indices
        self._is_noise_free = np.array(indices) < noise_free_envs
        self.explores = torch.from_numpy(~self._is_noise_free[:, None]).float()
        """[env, 1]: the factor on the exploration noise. It is 0 in the job's first `noise_free_envs` environments."""
        self._spec, self._seed = spec, seed
        self.steps = 0
        """How many steps each environment has taken."""
        self.policy_state = policy_state
        """[env, number]: the policy's memory of each episode, which starts as zeros. An MLP's has no numbers."""
        self._start_summary()

    def noise(self, steps: int) -> Tensor:
        """Standard normal noise for the next `steps` actions, as [time, env, action]."""
        streams = (generator(self._seed, Purpose.ACTION_NOISE, index, self.steps) for index in self.indices)
        shape = (steps, self._spec.actions.size)
        return torch.from_numpy(np.stack([rng.standard_normal(shape, np.float32) for rng in streams], axis=1))

    def step(self, action: np.ndarray) -> Transition:
        """Takes one step in every environment."""
        observation = self.envs.observation.copy()
        step = self.envs.step(action)
        self.steps += 1
        self._costs.append(step.cost)
        ended = step.terminated | step.truncated
        if step.finished is not None:
            self._finished.append(step.finished)
            self._finished_at += [len(self._costs)] * len(step.finished)
            self._finished_rows += np.flatnonzero(ended & ~step.uncounted).tolist()
        if self.policy_state.size:
            self.policy_state[ended] = 0
        signal = np.concatenate([step.reward, step.cost], axis=1, dtype=np.float32)
        return Transition(observation, action, signal, step.final_observation, step.terminated, ended)

    def collect(self, make_sampler: Callable[[Tensor], Sampler], steps: int) -> Rollout:
        """Takes `steps` steps in every environment, with the sampler that `make_sampler` makes for their noise."""
        transitions = []
        with clocks.simulating:
            sample_action = make_sampler(self.noise(steps) * self.explores)
            for time in range(steps):
                action, self.policy_state = sample_action(self.envs.observation, self.policy_state, time)
                transitions.append(self.step(action))
        columns = (np.atleast_3d(np.array(column)) for column in zip(*transitions, strict=True))
        return Rollout(*map(torch.from_numpy, columns))

    def take_summary(self) -> CollectionSummary:
        """What the environments have done since the last call."""
        summary = CollectionSummary(
            steps=len(self._costs) * len(self.indices),
            cost=np.array(self._costs).sum(axis=(0, 1)) if self._costs else np.zeros(self._spec.num_costs),
            finished=np.concatenate(self._finished),
            finished_at=np.array(self._finished_at, dtype=np.int64),
            is_noise_free=self._is_noise_free[self._finished_rows],
        )
        self._start_summary()
        return summary

    def env_states(self) -> list[State]:
        """For each row, what a checkpoint holds of its environment."""
        envs = self.envs
        episodes = envs.episode_states() if isinstance(envs, ReplayableEnvs) else [{} for _ in self.indices]
        return [
            {"steps": self.steps, "policy_state": torch.tensor(policy_state), **episode}
            for policy_state, episode in zip(self.policy_state, episodes, strict=True)
        ]

    def load_env_states(self, states: Sequence[Mapping[str, Any]]) -> list[int]:
        """Returns the rows whose episodes could not be restored, and which start fresh ones."""
        self.steps = max((state["steps"] for state in states), default=0)
        envs = self.envs
        lost = envs.restore_episodes(states) if isinstance(envs, ReplayableEnvs) else list(range(len(states)))
        for row, state in enumerate(states):
            is_restored = row not in lost and "policy_state" in state  # Format 1 does not have it.
            self.policy_state[row] = state["policy_state"].numpy() if is_restored else 0
        return lost

    def _start_summary(self) -> None:
        self._costs: list[np.ndarray] = []
        self._finished = [Episodes.none(self._spec).table]
        self._finished_at: list[int] = []
        self._finished_rows: list[int] = []
