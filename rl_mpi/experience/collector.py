"""Stepping one rank's environments with a policy, epoch after epoch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_mpi.core import clocks
from rl_mpi.core.seeding import Purpose, generator
from rl_mpi.core.state import State
from rl_mpi.envs.task import TaskSpec
from rl_mpi.envs.vector import ReplayableEnvs, VectorEnvs
from rl_mpi.experience.backlog import Backlog
from rl_mpi.experience.episodes import CollectionSummary, Episodes
from rl_mpi.experience.rollout import Rollout, Transition
from rl_mpi.experience.shield import Shield
from rl_mpi.networks.actors import Sampler

SATURATED = 0.99
"""An action counts as being at its bound from this size on, where the bounds are -1 and 1."""
LONGEST_BACKLOG = 64
"""How many single steps one environment may be ahead of another, if environments sit out steps."""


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
        goal_ends_bootstrap: bool = False,
        shield: Shield | None = None,
    ) -> None:
        self._shield = shield
        self.envs, self.indices, self._goal_ends_bootstrap = envs, indices, goal_ends_bootstrap
        self._is_noise_free = np.array(indices) < noise_free_envs
        self.explores = torch.from_numpy(~self._is_noise_free[:, None]).float()
        """[env, 1]: the factor on the exploration noise. It is 0 in the job's first `noise_free_envs` environments."""
        self._spec, self._seed = spec, seed
        self.steps = 0
        """How many steps each environment has taken. Here, and in the methods, a held action counts as one step."""
        self.policy_state = policy_state
        """[env, number]: the policy's memory of each episode, which starts as zeros. An MLP's has no numbers."""
        self._backlog = Backlog(LONGEST_BACKLOG, len(indices))
        self._broken_rows: list[int] = []
        self._none_skipped = np.zeros(len(indices), dtype=bool)
        self._start_summary()

    def noise(self, steps: int, extension: int = 0) -> Tensor:
        """Standard normal noise for the next `steps` actions, as [time, env, action].

        If environments sit out steps, a rollout needs further noise, and `extension` counts the draws of that.
        """
        key = (self.steps, extension) if extension else (self.steps,)
        streams = (generator(self._seed, Purpose.ACTION_NOISE, index, *key) for index in self.indices)
        shape = (steps, self._spec.actions.size)
        return torch.from_numpy(np.stack([rng.standard_normal(shape, np.float32) for rng in streams], axis=1))

    def step(self, action: np.ndarray) -> Transition:
        """Takes one step in every environment. `next_transition` also serves environments that may sit out a step."""
        self.steps += 1
        transition, _ = self._step(action)
        return transition

    def next_transition(self, choose_actions: Callable[[], np.ndarray]) -> Transition:
        """Returns one step of every environment. They are stepped until each has taken one."""
        if not self.envs.may_skip:
            return self.step(choose_actions())
        while not self._backlog.lengths.all():
            transition, skipped = self._step(choose_actions())
            self._broken_rows += np.flatnonzero(transition.ended & skipped & (self._backlog.lengths == 0)).tolist()
            _add_real_steps(self._backlog, transition, skipped)
        self.steps += 1
        return Transition(*(column[0] for column in self._backlog.take(1)))

    def take_broken_rows(self) -> list[int]:
        """The environments in which the latest `next_transition` does not continue the episode of the one before."""
        rows, self._broken_rows = self._broken_rows, []
        return rows

    def collect(self, make_sampler: Callable[[Tensor], Sampler], steps: int) -> Rollout:
        """Takes `steps` steps in every environment, with the sampler that `make_sampler` makes for their noise."""
        with clocks.simulating:
            attempts = self._attempts(make_sampler, steps)
            if self.envs.may_skip:
                backlog = Backlog(steps, len(self.indices))
                while backlog.lengths.min() < steps:
                    _add_real_steps(backlog, *next(attempts))
                columns = backlog.take(steps)
            else:
                columns = list(map(np.array, zip(*(next(attempts)[0] for _ in range(steps)), strict=True)))
        self.steps += steps
        return Rollout.of_arrays(columns)

    def _attempts(
        self, make_sampler: Callable[[Tensor], Sampler], steps: int
    ) -> Iterator[tuple[Sequence[np.ndarray], np.ndarray]]:
        """Each item steps the environments. It is the transition, with any states of the policy, and who skipped it."""
        for extension in count():
            sample_action = make_sampler(self.noise(steps, extension) * self.explores)
            for time in range(steps):
                state = self.policy_state
                action, self.policy_state = sample_action(self.envs.observation, state, time)
                states = (state, self.policy_state.copy()) if state.size else ()
                transition, skipped = self._step(action)
                yield (*transition, *states), skipped

    def _step(self, action: np.ndarray) -> tuple[Transition, np.ndarray]:
        """Returns the transition, and marks the rows that took no step."""
        observation = self.envs.observation.copy()
        if self._shield:  # The learner keeps its own action, so the shield is a part of the task that it learns.
            authority = self._shield.authority(observation)
            self._shielded += float((1 - authority).sum())
        step = self.envs.step(action.clip(-1, 1) * authority if self._shield else action)
        self._costs.append(step.cost)
        self._actions.append(action)
        ended = step.terminated | step.truncated
        skipped = self._none_skipped if step.skipped is None else step.skipped
        if step.finished is not None:
            self._steps_spared += step.steps_spared
            self._finished.append(step.finished)
            self._finished_at += [len(self._costs)] * len(step.finished)
            self._finished_rows += np.flatnonzero(ended & ~step.uncounted).tolist()
        if self.policy_state.size:
            self.policy_state[ended | skipped] = 0
        signal = np.concatenate([step.reward, step.cost], axis=1, dtype=np.float32)
        terminated = step.terminated
        if self._goal_ends_bootstrap and step.goal_met is not None:
            terminated, ended = terminated | step.goal_met, ended | step.goal_met
        return Transition(observation, action, signal, step.final_observation, terminated, ended), skipped

    def take_summary(self) -> CollectionSummary:
        """What the environments have done since the last call."""
        actions = np.abs(np.array(self._actions))
        transitions = (self.steps - self._steps_at_summary) * len(self.indices)
        summary = CollectionSummary(
            steps=transitions * self._spec.action_repeat - self._steps_spared,
            steps_spared=self._steps_spared,
            cost=np.array(self._costs).sum(axis=(0, 1)) if self._costs else np.zeros(self._spec.num_costs),
            finished=np.concatenate(self._finished),
            finished_at=np.array(self._finished_at, dtype=np.int64),
            is_noise_free=self._is_noise_free[self._finished_rows],
            saturated_share=np.count_nonzero(actions >= SATURATED) / max(actions.size, 1),
            shielded_share=self._shielded / max(len(self._costs) * len(self.indices), 1),
        )
        self._start_summary()
        return summary

    def env_states(self) -> list[State]:
        """For each row, what a checkpoint holds of its environment."""
        envs = self.envs
        episodes = envs.episode_states() if isinstance(envs, ReplayableEnvs) else [{} for _ in self.indices]
        return [
            {"steps": self.steps, "policy_state": torch.tensor(policy_state), "backlog": int(backlog), **episode}
            for policy_state, backlog, episode in zip(self.policy_state, self._backlog.lengths, episodes, strict=True)
        ]

    def load_env_states(self, states: Sequence[Mapping[str, Any]]) -> list[int]:
        """Returns the rows whose episodes could not be restored, and which start fresh ones."""
        self.steps = max((state["steps"] for state in states), default=0)
        self._steps_at_summary = self.steps
        # A checkpoint does not hold the steps of the backlog, so they leave a gap.
        self._broken_rows = [row for row, state in enumerate(states) if state["backlog"]]
        envs = self.envs
        lost = envs.restore_episodes(states) if isinstance(envs, ReplayableEnvs) else list(range(len(states)))
        for row, state in enumerate(states):
            self.policy_state[row] = 0 if row in lost else state["policy_state"].numpy()
        return lost

    def _start_summary(self) -> None:
        self._actions: list[np.ndarray] = []
        self._shielded = 0.0
        self._steps_at_summary, self._steps_spared = self.steps, 0
        self._costs: list[np.ndarray] = []
        self._finished = [Episodes.none(self._spec).table]
        self._finished_at: list[int] = []
        self._finished_rows: list[int] = []


def _add_real_steps(backlog: Backlog, step: Sequence[np.ndarray], skipped: np.ndarray) -> None:
    """A step in which a simulator failed never happened, so the one before it is its episode's last."""
    backlog.add(step, ~skipped)
    if np.count_nonzero(skipped):
        backlog.truncate(Transition(*step[: len(Transition._fields)]).ended & skipped)
