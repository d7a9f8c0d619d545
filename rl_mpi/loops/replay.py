"""The off-policy epoch: each step goes into the replay buffer, and is followed by the updates that are due."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rl_mpi.algorithms.off_policy.base import OffPolicyAlgorithm
from rl_mpi.algorithms.off_policy.config import updates_after
from rl_mpi.core import clocks
from rl_mpi.core.state import State
from rl_mpi.envs.task import Task
from rl_mpi.experience.replay import PrioritisedReplay, Replay
from rl_mpi.experience.replay_archive import ReplayArchive
from rl_mpi.experience.replay_sampling import GlobalSampler, ShardSampler
from rl_mpi.experience.rollout import Transition
from rl_mpi.loops.online import OnlineLoop
from rl_mpi.user_code.names import imported_subclass


class ReplayLoop(OnlineLoop):
    algorithm: OffPolicyAlgorithm

    def __init__(self, algorithm: OffPolicyAlgorithm, task: Task) -> None:
        self.replay = _make_replay(algorithm)
        self.replay_archive = ReplayArchive(self.replay, algorithm.group, algorithm.config.num_envs)
        super().__init__(algorithm, task)

    def run_epoch(self) -> None:
        algorithm, config, collector = self.algorithm, self.algorithm.config, self.collector
        sampler = self.make_sampler(as_arrays=algorithm.kernels is not None and not config.replay)
        if isinstance(self.replay, PrioritisedReplay):
            self.replay.beta = config.per_beta + (1 - config.per_beta) * (algorithm.epoch + 1) / config.num_epochs
        algorithm.update_number = updates_after(self._steps, config)
        transitions = []
        explores = collector.explores.numpy()
        for noise in collector.noise(config.transitions_per_env).numpy():
            is_warming_up = self._steps < config.warmup_steps
            at_random = is_warming_up and not config.dataset  # A clone has better actions to show the critics.
            transitions.append(self._step(noise if at_random else noise * explores, at_random=at_random))
            if is_warming_up and self._steps >= config.warmup_steps:  # So that even the first update has statistics.
                algorithm.update_statistics(transitions)
                transitions = []
            for _ in range(updates_after(self._steps, config) - algorithm.update_number):
                errors = algorithm.learn(sampler.sample(), sampler.normal_noise)
                if errors and isinstance(self.replay, PrioritisedReplay):
                    self.replay.reprioritise(*errors)
        algorithm.update_statistics(transitions)
        self.measure_cost()

    @property
    def _steps(self) -> int:
        """The simulator's steps over all ranks, as the schedules count them: as if no episode cut a hold short."""
        config = self.algorithm.config
        return self.collector.steps * config.num_envs * config.action_repeat

    def _step(self, noise: np.ndarray, *, at_random: bool) -> Transition:
        """Takes one step in every environment, and stores it."""
        with clocks.simulating:
            transition = self.collector.next_transition(partial(self._choose_actions, noise, at_random=at_random))
        if broken_rows := self.collector.take_broken_rows():
            self.replay.truncate_episodes(broken_rows)
        self.replay.add(self.algorithm.observe(transition))
        return transition

    def _choose_actions(self, noise: np.ndarray, *, at_random: bool) -> np.ndarray:
        collector, observation = self.collector, self.collector.envs.observation
        if at_random:
            return self.algorithm.random_actions(observation, noise)
        action, collector.policy_state = self.algorithm.explore(observation, collector.policy_state, noise)
        return action

    def make_sampler(self, *, as_arrays: bool = False) -> ShardSampler | GlobalSampler:
        """What draws the batches of the present epoch."""
        algorithm, config = self.algorithm, self.algorithm.config
        # On a single rank the two draw the same batch, and the shard's sampler does less work.
        kind = GlobalSampler if config.is_uniform_replay and self.group.size > 1 else ShardSampler
        shares = config.batch_size, algorithm.env_indices, config.num_envs
        return kind(self.replay, *shares, seed=config.seed, epoch=algorithm.epoch, as_arrays=as_arrays)

    def env_states(self) -> list[State]:
        return [state | {"replay": self.replay.env_state(row)} for row, state in enumerate(super().env_states())]

    def load_env_states(self, states: Sequence[State]) -> list[int]:
        restarted = super().load_env_states(states)
        self.replay.load_env_states([state["replay"] for state in states], self.collector.steps)
        self.replay.truncate_episodes(restarted)
        return restarted


def _make_replay(algorithm: OffPolicyAlgorithm) -> Replay:
    """This rank's shard of the buffer."""
    config = algorithm.config
    layout: dict[str, Any] = {
        "envs": len(algorithm.env_indices),
        "length": math.ceil(config.buffer_size / config.num_envs),
        "gamma": algorithm.per_transition(config.gamma, config.gamma_c).tolist(),
        "n_step": config.n_step,
        "device": algorithm.device,
    }
    if config.per_alpha:
        priorities = {"alpha": config.per_alpha, "epsilon": config.per_epsilon}
        return PrioritisedReplay(algorithm.spec, algorithm.group, **priorities, **layout)
    replay_class = imported_subclass(config.replay, "--replay", Replay) if config.replay else Replay
    return replay_class(algorithm.spec, **layout)
