"""What the loops that play a task share: this rank's environments, and the cost that is measured in them."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.configured_task import budget_share
from rl_mpi.core.state import State, converted
from rl_mpi.envs.seeded import LONGEST_REPLAY, SeededEnvs, staggered_lengths
from rl_mpi.envs.task import Task
from rl_mpi.experience.collector import Collector
from rl_mpi.loops.base import Loop
from rl_mpi.mpi_tools import Metrics

log = logging.getLogger(__name__)


class OnlineLoop(Loop):
    """Its `run_epoch` takes `steps_per_epoch` steps, has the algorithm learn, and calls `measure_cost` once."""

    def __init__(self, algorithm: PolicyGradientAlgorithm, task: Task) -> None:
        super().__init__(algorithm, task)
        config, indices = algorithm.config, algorithm.env_indices
        time_limit = algorithm.spec.max_ep_len if config.stagger_episodes else None
        first_lengths = staggered_lengths(indices, config.num_envs, time_limit) if time_limit else None
        self._envs = SeededEnvs(self.task, indices, config.seed, first_lengths)
        self._is_closed = False
        self._set_budget()
        policy_state = algorithm.initial_policy_state(len(indices)).numpy()
        ways = config.noise_free_envs, config.goal_ends_bootstrap, algorithm.shield
        self.collector = Collector(self._envs, algorithm.spec, indices, config.seed, policy_state, *ways)

    def train_epoch(self) -> Metrics:
        row = super().train_epoch()
        self._set_budget()
        return row

    def measure_cost(self) -> None:
        """Adds the epoch's episodes to the history, and moves the multiplier on their cost."""
        algorithm, config, history = self.algorithm, self.algorithm.config, self.algorithm.history
        summary = self.collector.take_summary()
        history.add(summary, self.group)
        if all(codec.bounded and not codec.discrete for codec in algorithm.spec.agent_actions):
            algorithm.log("SaturatedActions", summary.saturated_share, count=summary.steps)
        if algorithm.shield:
            withheld = float(self.group.mean(summary.shielded_share, summary.steps))
            algorithm.shield.update(history.latest().costs, withheld)
            algorithm.log("Shield/Share", summary.shielded_share, count=summary.steps)
            algorithm.log("Shield/Reserve", algorithm.shield.reserve)
        if self.task.restarts:
            history.restarts += self.task.restarts.share(self.group)
            algorithm.log("EnvRestarts", history.restarts)
        if not algorithm.warming_up:
            algorithm.constraint.update(config.num_epochs * config.steps_per_epoch)

    def _set_budget(self) -> None:
        algorithm = self.algorithm
        self._envs.batch.lowest_mean_reward = algorithm.history.lowest_mean_reward
        if algorithm.config.simmer:
            self._envs.batch.set_budget_share(budget_share(algorithm.config, algorithm.epoch))

    @property
    def experience(self) -> tuple[int, int]:
        history = self.algorithm.history
        return history.steps, self.task.spec.max_ep_len or int(history.remembered().lengths.max(initial=1))

    @property
    def longest_episode_in_progress(self) -> int:
        """The most steps that any environment has taken in its present episode."""
        return max(self.group.all_gather(int(self._envs.batch.lengths.max(initial=0))))

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.collector.envs.close()

    def state_dict(self) -> State:
        own_envs = dict(zip(self.algorithm.env_indices, self.env_states(), strict=True))
        # An array is pickled many times as fast as a tensor.
        gathered = self.group.gather(converted(own_envs, torch.Tensor, lambda tensor: tensor.numpy(force=True)))
        envs = {index: state for own in converted(gathered, np.ndarray, torch.tensor) for index, state in own.items()}
        return super().state_dict() | {"envs": envs}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._set_budget()
        algorithm, group = self.algorithm, self.group
        ranks = range(group.size) if group.is_root else ()
        shares = [[state["envs"][i] for i in algorithm.config.env_indices(rank, group.size)] for rank in ranks]
        restarted = self.load_env_states(group.scatter(shares))
        if not algorithm.spec.seeds_each_copy:
            log.info("The vector simulator cannot replay its episodes, so it starts fresh ones.")
        elif count := int(group.sum(len(restarted))):
            log.warning(
                "%d environments start fresh episodes: theirs were longer than %d steps, or the simulator did "
                "not repeat them from their seeds. The run goes on, but not exactly as an unbroken one.",
                *(count, LONGEST_REPLAY),
            )

    def env_states(self) -> list[State]:
        """For each of this rank's environments, all state that belongs to it."""
        pairs = zip(self.collector.env_states(), self.algorithm.env_states(), strict=True)
        return [of_collector | of_algorithm for of_collector, of_algorithm in pairs]

    def load_env_states(self, states: Sequence[State]) -> list[int]:
        """The inverse of `env_states`. Returns the rows whose episodes could not be restored."""
        restarted = self.collector.load_env_states(states)
        self.algorithm.load_env_states(states, restarted)
        return restarted
