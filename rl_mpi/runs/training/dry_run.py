"""Checking a run's options and task without training, and without writing anything."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, cast

import torch

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.configured_task import configured_task
from rl_mpi.algorithms.offline.base import OfflineAlgorithm
from rl_mpi.algorithms.registry import lookup
from rl_mpi.config.options import brief
from rl_mpi.config.resolver import resolve
from rl_mpi.datasets.dataset import Dataset
from rl_mpi.datasets.options import DatasetOptions
from rl_mpi.envs.isolation.processes import ending_simulator_processes
from rl_mpi.envs.task import Task
from rl_mpi.envs.watchdog import watchdog
from rl_mpi.loops.building import require_enough_memory
from rl_mpi.mpi_tools import Group
from rl_mpi.policies.copies import evaluation_copies
from rl_mpi.runs.training.cloning import Cloning
from rl_mpi.runs.training.data_source import read_dataset
from rl_mpi.runs.training.job import JobOptions
from rl_mpi.runs.training.task_checks import NeedsIsolation, check_copies, option_with_extra_copies, require_room
from rl_mpi.runs.training.warm_source import config_of_new_run, read_source
from rl_mpi.tasks.loading import load_task
from rl_mpi.tasks.options import TaskOptions

_TASK_OPTIONS = {"env", "env_kwargs", "max_ep_len", *TaskOptions.model_fields}


class DryRun:
    """Makes the checks that training would make at its start, for one run or for all the runs of a sweep.

    Each run is checked as if it had this host to itself. A task that several runs share is tried out only once.
    Problems that do not prevent training are collected in `warnings`.
    """

    def __init__(self, directories_to_come: Collection[Path] = (), *, on_this_host: bool = True) -> None:
        """`directories_to_come` are runs that will exist later, so --init-from may name one that is still empty."""
        self._future_runs = {directory.resolve() for directory in directories_to_come}
        self._on_this_host = on_this_host
        self._tasks: dict[str, Task] = {}
        self._datasets: dict[str, tuple[Dataset, Task]] = {}
        self._copies_checked: set[str] = set()
        self.warnings: list[str] = []

    def resolve(
        self, options: Mapping[str, Any], job: JobOptions, ranks: int, sources: Mapping[str, str] | None = None
    ) -> AlgorithmConfig:
        """Returns the config that a run with these options would have on this number of ranks."""
        config = config_of_new_run(options, sources or {}, Group())
        return resolve(config, self._task(config, job).spec, ranks)

    def check(self, config: AlgorithmConfig, job: JobOptions, ranks: int) -> None:
        """Raises a `UsageError` if a run with this resolved config could not start on this number of ranks."""
        task = self._task(config, job)
        configured = configured_task(task, config)
        if self._on_this_host:
            require_enough_memory(config, configured.spec, ranks, Group())
        job.require_fit(config)
        job.make_callback()
        if config.network:  # Only making it shows whether the user's network has the right shape.
            with torch.random.fork_rng(devices=[]):
                lookup(config.alg).algorithm.make_actor(config, configured.spec)
        is_to_come = config.init_from and config.init_from.expanduser().resolve() in self._future_runs
        if config.dataset:
            dataset, _ = self._data(config, task if config.env else None)
            if config.is_offline:
                cast(OfflineAlgorithm, lookup(config.alg).algorithm(config, task.spec)).prepare(dataset.summary)
            elif not is_to_come:
                Cloning(config, task, dataset)
        elif config.init_from and not is_to_come:
            read_source(config, configured)
        self._check_copies(config, task, job, ranks)

    def _task(self, config: AlgorithmConfig, job: JobOptions) -> Task:
        """Returns the config's task, which is loaded only the first time that it is asked for."""
        key = config.model_dump_json(include=_TASK_OPTIONS)
        if key not in self._tasks and config.env:
            with ending_simulator_processes(), watchdog(job.env_timeout, "The dry run", config.env):
                self._tasks[key] = load_task(config.env, config.env_kwargs, config.max_ep_len, options=config)
            self.warnings += self._tasks[key].warnings
        task = self._tasks.get(key)
        return task if task and not config.is_offline else self._data(config, task)[1]

    def _data(self, config: AlgorithmConfig, task: Task | None) -> tuple[Dataset, Task]:
        key = f"{config.is_offline} {config.model_dump_json(include={*_TASK_OPTIONS, *DatasetOptions.model_fields})}"
        if key not in self._datasets:
            self._datasets[key] = read_dataset(config, task, Group())
        return self._datasets[key]

    def _check_copies(self, config: AlgorithmConfig, task: Task, job: JobOptions, ranks: int) -> None:
        """Checks that one process can hold as many copies of the environment as a rank will need."""
        key = brief([id(task), config.num_envs, config.acting_ranks(ranks), option_with_extra_copies(config)])
        if key not in self._copies_checked and config.env and not task.builtin:
            self._copies_checked.add(key)
            with ending_simulator_processes(), watchdog(job.env_timeout, "The dry run", config.env):
                try:
                    self.warnings += check_copies(config, task, ranks, is_new_run=True)
                except NeedsIsolation as error:
                    self.warnings.append(str(error))
                copies = math.ceil(config.num_envs / config.acting_ranks(ranks))
                if config.eval_freq:
                    copies += evaluation_copies(task, config.num_envs, ranks, Group())
                require_room(task, copies, f"A rank needs {copies} copies of {task.name} at once")
