"""Training and evaluation from Python. Under mpirun, every rank makes the same calls."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import abort_on_error
from rl_mpi.runs.evaluation.comparison import ComparisonConfig, compare_runs
from rl_mpi.runs.evaluation.evaluate import evaluate_run
from rl_mpi.runs.evaluation.options import EvaluationConfig
from rl_mpi.runs.storage.config_file import Start
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.training import launch
from rl_mpi.runs.training.controller_run import new_controller_run, take_run_options
from rl_mpi.runs.training.job import JobOptions
from rl_mpi.tasks.loading import EnvFactory, factory_name
from rl_mpi.user_code.names import name_of

log = logging.getLogger(__name__)


class Run:
    """A training run on disk, which can be evaluated or resumed. `fit` returns one.

    Args:
        directory: The run directory.
        env: The function that makes the task. It is needed only if the run was trained with a function that cannot be
            imported by name, such as a lambda.
    """

    def __init__(self, directory: str | os.PathLike[str], *, env: EnvFactory | None = None) -> None:
        self.directory = Path(directory)
        self._factory = env
        self._callback: dict[str, Any] = {}
        """The latest callback that was given, since a function such as a lambda cannot be found again by name."""

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r})"

    @property
    def certified(self) -> bool:
        """Whether the policy that the run delivers has a certificate."""
        return RunDirectory(self.directory).is_certified

    def evaluate(self, **options: Any) -> dict[str, Any]:
        """Collective. Does what the evaluate command does, with the same options.

        Returns the content of evaluation.json as a dict, or with `certify=True` that of certificate.json.
        """
        with abort_on_error() as group:
            config = EvaluationConfig.parse(options)
            evaluation = evaluate_run(self.directory, config, group, self._factory)
        if group.is_root:
            for warning in evaluation.warnings:
                log.warning("%s", warning)
        return evaluation.certificate if config.certify and evaluation.certificate else evaluation.report

    def compare(self, other: "Run | str | os.PathLike[str]", **options: Any) -> dict[str, Any]:
        """Collective. Does what the compare command does, with the same options.

        The result's `return`, and each of its `costs`, has this run's mean as `first`, the other's as `second`, their
        `difference`, and its 95% `interval`.
        """
        with abort_on_error() as group:
            second = other.directory if isinstance(other, Run) else Path(other)
            return compare_runs(self.directory, second, ComparisonConfig.parse(options), group, self._factory)

    def resume(self, **options: Any) -> None:
        """Collective. Continues the run from its last checkpoint, as the train command's --resume does.

        A larger `total_steps` or `epochs` extends the run, and stretches its schedules to the new length.
        """
        with abort_on_error() as group:
            job = JobOptions.parse(self._callback | JobOptions.take(options))
            self._callback = _callback_of(job)
            launch.resume(self.directory, options, job, group, factory=self._factory)


def fit(
    alg: str | type, env: str | EnvFactory = "", *, run_dir: str | os.PathLike[str] | None = None, **options: Any
) -> Run:
    """Collective. Trains a new run, as the train command does, and returns it.

    Args:
        alg: The name of an algorithm, such as "ppo-lag", or an algorithm class.
        env: The id of a task, or a function that makes an environment. An offline algorithm can do without.
        run_dir: Where the run is written. By default, it gets a new directory under runs/.
        options: The options of the train command, with underscores, such as `cost_limit=25`.
    """
    with abort_on_error() as group:
        name, factory = _name_and_factory(env)
        job = JobOptions.parse(JobOptions.take(options))
        path = None if run_dir is None else Path(run_dir)
        options = {"alg": name_of(alg), "env": name, **options}
        run = Run(launch.start(Start(options, options), job, group, run_dir=path, factory=factory), env=factory)
    run._callback = _callback_of(job)
    return run


def evaluate_controller(
    controller: str | Callable[[Any], Any],
    env: str | EnvFactory,
    *,
    run_dir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Run:
    """Collective. Scores a controller, as `rl-mpi evaluate --controller` does, and returns the run that holds it.

    Args:
        controller: A class or function, or its module:NAME, which makes the controller for an environment.
        env: The id of a task, or a function that makes an environment.
        run_dir: Where the run is written. By default, it gets a new directory under runs/.
        options: The options of the evaluate command, and those of `fit` that describe the task.
    """
    with abort_on_error() as group:
        name, factory = _name_and_factory(env)
        options |= {"controller": controller, "env": name}
        given, path = take_run_options(options), None if run_dir is None else Path(run_dir)
        with new_controller_run(given, path, EvaluationConfig.parse(options), group, factory) as directory:
            run = Run(directory, env=factory)
            run.evaluate(**options)
    return run


def _name_and_factory(env: str | EnvFactory) -> tuple[str, EnvFactory | None]:
    if not (isinstance(env, str) or callable(env)):
        raise UsageError(f"env must be an id, or a function that makes an environment, not {env!r}.")
    return (env, None) if isinstance(env, str) else (factory_name(env), env)


def trust(directory: str | os.PathLike[str]) -> None:
    """Agrees to run the code that a run from someone else names, as the command `rl-mpi trust` does."""
    RunDirectory(Path(directory)).trust()


def _callback_of(job: JobOptions) -> dict[str, Any]:
    return {"callback": job.callback} if callable(job.callback) else {}
