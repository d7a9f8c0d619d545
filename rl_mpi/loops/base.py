"""What every loop does in an epoch: take experience, have the algorithm learn, measure the cost, and log."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.configured_task import budget_share
from rl_mpi.core.devices import CPU
from rl_mpi.core.seeding import Purpose, generator
from rl_mpi.core.state import State, converted, on_cpu
from rl_mpi.envs.seeded import LONGEST_REPLAY, SeededEnvs, staggered_lengths
from rl_mpi.envs.task import Task
from rl_mpi.errors import UsageError
from rl_mpi.experience.collector import Collector
from rl_mpi.experience.replay_archive import ReplayArchive
from rl_mpi.mpi_tools import Metrics, check_replicas

log = logging.getLogger(__name__)


class Loop(ABC):
    """Trains an algorithm on this rank's copies of a task. A family's loop writes `run_epoch`.

    All methods but `is_due` and `close` are collective.
    """

    replay_archive: ReplayArchive | None = None
    """Experience that is too large for `state_dict`, and that is saved beside it in chunks."""

    def __init__(self, algorithm: PolicyGradientAlgorithm, task: Task) -> None:
        self.algorithm, self.group = algorithm, algorithm.group
        self.task = replace(task, spec=algorithm.spec)  # The algorithm's options may change it.
        config, indices = algorithm.config, algorithm.env_indices
        time_limit = algorithm.spec.max_ep_len if config.stagger_episodes else None
        first_lengths = staggered_lengths(indices, config.num_envs, time_limit) if time_limit else None
        self._envs = SeededEnvs(self.task, indices, config.seed, first_lengths)
        self._is_closed = False
        self._set_budget()
        policy_state = algorithm.initial_policy_state(len(indices)).numpy()
        ways = config.noise_free_envs, config.goal_ends_bootstrap, algorithm.shield
        self.collector = Collector(self._envs, algorithm.spec, indices, config.seed, policy_state, *ways)

    @abstractmethod
    def run_epoch(self) -> None:
        """Takes `steps_per_epoch` steps, has the algorithm learn from them, and calls `measure_cost` once."""

    def train_epoch(self) -> Metrics:
        """Trains one epoch, and returns its row of the log."""
        algorithm, config, history = self.algorithm, self.algorithm.config, self.algorithm.history
        with torch.random.fork_rng(devices=[]):  # So that a user's own code may draw from it, and still resume.
            seed = int(generator(config.seed, Purpose.TORCH, self.group.rank, algorithm.epoch).integers(2**63))
            torch.default_generator.manual_seed(seed)
            if algorithm.device != CPU:
                torch.cuda.manual_seed_all(seed)
            algorithm.begin_epoch()
            self.run_epoch()
            algorithm.end_epoch()
            if algorithm.is_learner:
                with algorithm.among_learners():
                    algorithm.after_epoch()
        algorithm.log("LearningRateScale", algorithm.lr_scale)
        if config.simmer:
            algorithm.log("BudgetShare", budget_share(config, algorithm.epoch))
        algorithm.epoch += 1
        self._set_budget()
        if self.is_due(config.check_freq):
            self.check_replicas()
        row = {"Epoch": algorithm.epoch, **history.metrics()}
        row |= history.noise_free_metrics() if config.noise_free_envs else {}
        return row | algorithm.constraint.metrics() | algorithm.logged.take_means(self.group)

    def measure_cost(self) -> None:
        """Adds the epoch's episodes to the history, and moves the multiplier on their cost."""
        algorithm, config, history = self.algorithm, self.algorithm.config, self.algorithm.history
        summary = self.collector.take_summary()
        history.add(summary, self.group)
        if all(codec.bounded and not codec.discrete for codec in algorithm.spec.agent_actions):
            algorithm.log("SaturatedActions", summary.saturated_share, count=summary.steps)
        if algorithm.shield:
            algorithm.shield.update(history.latest().costs)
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

    def is_due(self, frequency: int) -> bool:
        """Whether the number of completed epochs is a multiple of `frequency`. A frequency of 0 is never due."""
        return frequency > 0 and self.algorithm.epoch % frequency == 0

    @property
    def longest_episode_in_progress(self) -> int:
        """The most steps that any environment has taken in its present episode."""
        return max(self.group.all_gather(int(self._envs.batch.lengths.max(initial=0))))

    def close(self) -> None:
        """Closes the environments. A second call does nothing."""
        if not self._is_closed:
            self._is_closed = True
            self.collector.envs.close()

    # Saving and resuming.

    def check_replicas(self) -> None:
        """Raises if any rank's state differs from that of rank 0. A rank that only acts keeps only some of it."""
        algorithm, parts = self.algorithm, self.algorithm.replicated()
        names = (
            parts.keys()
            if algorithm.is_learner
            else {"actor", "history", *{"shield"} & parts.keys(), *algorithm.constraint.parts}
        )
        check_replicas({name: parts[name].state_dict() for name in names}, self.group)

    def check_before_saving(self) -> None:
        """Raises rather than let a checkpoint of a broken state replace a good one."""
        if self.algorithm.config.check_freq:
            self.check_replicas()
        for name, part in self.algorithm.replicated().items():
            if isinstance(part, nn.Module) and not all(weight.isfinite().all() for weight in part.parameters()):
                raise FloatingPointError(f"The {name}'s weights are NaN or infinite. Try a lower learning rate.")

    def state_dict(self) -> State:
        """With the `replay_archive`, all that it takes to go on, on any number of ranks. Only rank 0 gets all."""
        algorithm = self.algorithm
        own_envs = dict(zip(algorithm.env_indices, self.env_states(), strict=True))
        # An array is pickled many times as fast as a tensor.
        gathered = self.group.gather(converted(own_envs, torch.Tensor, lambda tensor: tensor.numpy(force=True)))
        return {
            "epoch": algorithm.epoch,
            "replicated": {name: on_cpu(part.state_dict()) for name, part in algorithm.replicated().items()},
            "envs": {
                index: state for envs in converted(gathered, np.ndarray, torch.tensor) for index, state in envs.items()
            },
            "critics": algorithm.critic_layout,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Only the `state` of rank 0 is read."""
        algorithm, group = self.algorithm, self.group
        algorithm.epoch, saved_parts = group.on_root(lambda: (state["epoch"], state["replicated"]))
        for name, part in algorithm.replicated().items():
            if name not in saved_parts:
                raise UsageError(f"The checkpoint lacks {name}, so the algorithm has changed; use --init-from.")
            part.load_state_dict(saved_parts[name])
        self._set_budget()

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
