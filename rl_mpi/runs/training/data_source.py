"""Reading a run's --dataset, with its task or in place of one."""

from dataclasses import replace
from typing import NoReturn

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.datasets.dataset import Dataset
from rl_mpi.envs.task import Task
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group


def read_dataset(config: AlgorithmConfig, task: Task | None, group: Group) -> tuple[Dataset, Task]:
    """Collective. Returns the data set and `task`, or without one, a task that has the data's spec and no simulator."""
    dataset = Dataset(config, task.spec if task else None, config.max_ep_len, group)
    if task and not config.is_offline:
        return dataset, task
    spec = dataset.summary.spec
    return dataset, replace(task, spec=spec) if task else Task(config.subject, spec, _no_simulators)


def _no_simulators(copies: int) -> NoReturn:
    raise UsageError("A run without --env cannot play episodes.")
