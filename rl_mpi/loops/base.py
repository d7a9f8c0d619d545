"""What every loop does in an epoch: take experience, have the algorithm learn, and log."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.configured_task import budget_share
from rl_mpi.core.devices import CPU
from rl_mpi.core.seeding import Purpose, generator
from rl_mpi.core.state import State, on_cpu
from rl_mpi.envs.task import Task
from rl_mpi.errors import UsageError
from rl_mpi.experience.replay_archive import ReplayArchive
from rl_mpi.mpi_tools import Metrics, check_replicas


class Loop(ABC):
    """Trains an algorithm for a task. A family's loop writes `run_epoch`.

    All methods but `is_due` and `close` are collective.
    """

    replay_archive: ReplayArchive | None = None
    """Experience that is too large for `state_dict`, and that is saved beside it in chunks."""

    def __init__(self, algorithm: PolicyGradientAlgorithm, task: Task) -> None:
        self.algorithm, self.group = algorithm, algorithm.group
        self.task = replace(task, spec=algorithm.spec)  # The algorithm's options may change it.

    @abstractmethod
    def run_epoch(self) -> None:
        """Takes an epoch's experience, and has the algorithm learn from it."""

    @property
    @abstractmethod
    def experience(self) -> tuple[int, int]:
        """How many steps of the task the run has learned from, and the most steps that an episode takes."""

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
        if self.is_due(config.check_freq):
            self.check_replicas()
        row = {"Epoch": algorithm.epoch, **history.metrics()}
        row |= history.noise_free_metrics() if config.noise_free_envs else {}
        return row | algorithm.constraint.metrics() | algorithm.logged.take_means(self.group)

    def is_due(self, frequency: int) -> bool:
        """Whether the number of completed epochs is a multiple of `frequency`. A frequency of 0 is never due."""
        return frequency > 0 and self.algorithm.epoch % frequency == 0

    def close(self) -> None:  # noqa: B027 - only environments need it.
        """Releases what the loop holds. A second call does nothing."""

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
        return {
            "epoch": algorithm.epoch,
            "replicated": {name: on_cpu(part.state_dict()) for name, part in algorithm.replicated().items()},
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
