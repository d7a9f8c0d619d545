"""The offline epoch: a number of updates on batches from the data set. No environment is made."""

from collections.abc import Mapping
from typing import Any

from rl_mpi.algorithms.offline.base import OfflineAlgorithm
from rl_mpi.core.seeding import Purpose, generator
from rl_mpi.core.state import State
from rl_mpi.datasets.dataset import Dataset
from rl_mpi.envs.task import Task
from rl_mpi.errors import UsageError
from rl_mpi.loops.base import Loop


class OfflineLoop(Loop):
    algorithm: OfflineAlgorithm

    def __init__(self, algorithm: OfflineAlgorithm, task: Task, dataset: Dataset) -> None:
        super().__init__(algorithm, task)
        self._dataset, self.data = dataset, dataset.summary
        self.plan = algorithm.prepare(self.data)

    def run_epoch(self) -> None:
        algorithm, config = self.algorithm, self.algorithm.config
        rng = generator(config.seed, Purpose.REPLAY, 0, algorithm.epoch)
        for sample in self._dataset.batches(self.plan, config.steps_per_epoch, rng, self.group, algorithm.device):
            algorithm.learn(sample)
        algorithm.history.steps += config.steps_per_epoch

    @property
    def experience(self) -> tuple[int, int]:
        return self.data.steps, max(self.data.horizon, int(self.data.lengths.max()))

    def state_dict(self) -> State:
        return super().state_dict() | {"dataset": self.data.digest}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.group.on_root(lambda: state["dataset"]) != self.data.digest:
            raise UsageError(
                f"{self.algorithm.config.dataset} does not hold the steps that this run has learned from. Name the "
                "original with --dataset, or start a new run."
            )
        super().load_state_dict(state)
