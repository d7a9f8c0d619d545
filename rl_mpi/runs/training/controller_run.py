"""Scoring a controller. That makes a run of no training, which every command then reads as it reads any other."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_mpi.algorithms.controller import NAME, ControllerAlone, ControllerConfig
from rl_mpi.config.options import flag
from rl_mpi.envs.isolation.processes import ending_simulator_processes
from rl_mpi.envs.watchdog import watchdog
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.policies.saved import snapshot
from rl_mpi.runs.evaluation.options import EvaluationConfig
from rl_mpi.runs.logs.progress import ProgressLog, as_row
from rl_mpi.runs.storage.checkpoints import Checkpoints
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.evaluation_files import read_evaluation
from rl_mpi.tasks.loading import EnvFactory, load_task
from rl_mpi.tasks.options import TaskOptions

RUN_OPTIONS = ("env", "env_kwargs", "max_ep_len", "cost_limit", "cost_bound", "name", *TaskOptions.model_fields)
"""The options that describe the controller's run. All others are about its evaluation."""


def take_run_options(options: dict[str, Any]) -> dict[str, Any]:
    """Removes the `RUN_OPTIONS` from `options`, and returns them."""
    for name in "controller", "env":
        if not options.get(name):
            raise UsageError(f"To score a controller, give {flag(name)}.")
    return {name: options.pop(name) for name in RUN_OPTIONS if name in options}


@contextmanager
def new_controller_run(
    given: Mapping[str, Any], path: Path | None, options: EvaluationConfig, group: Group, factory: EnvFactory | None
) -> Iterator[Path]:
    """Collective. Checks the task and the controller, and makes a run for `options` to evaluate within this context.

    If that fails, the run is removed again, so that the same command can be given once the fault is mended.
    """
    config = ControllerConfig.parse({"alg": NAME, **given})
    config = config.model_copy(update={"name": config.name or f"{config.controller} alone"[-100:]})

    def create() -> Path:
        with ending_simulator_processes(), watchdog(options.env_timeout, group.rank_name, config.env):
            task = load_task(config.env, config.env_kwargs, config.max_ep_len, factory, options=config)
            algorithm = ControllerAlone(config, replace(task.spec, action_repeat=1))
            options.require_fit(algorithm.spec)
        run = RunDirectory.create(path, algorithm.config)
        run.write_config(algorithm.config, group.size, config.model_dump(mode="json", include={"alg", *given}), {})
        for name in "last", "best":
            Checkpoints(run).save_policy(name, snapshot(algorithm))
        ProgressLog(run.path, 0).write(as_row({"Epoch": 0, **algorithm.history.metrics(), "Time": 0}))
        run.finished = True
        return run.path

    directory = group.on_root(create)
    try:
        yield directory
    except Exception:
        if group.is_root and not read_evaluation(directory):
            for name in "checkpoints", "tb":
                shutil.rmtree(directory / name)
            for name in "config.json", "progress.csv", "finished":
                (directory / name).unlink()
        raise
