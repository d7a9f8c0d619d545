"""Training and evaluation from Python. Under mpirun, every rank makes the same calls."""

import os
from pathlib import Path
from typing import Any, get_args

from rl_mpi.envs.loading import EnvFactory, factory_name
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import abort_on_error
from rl_mpi.runs import training
from rl_mpi.runs.display import Progress
from rl_mpi.runs.evaluation import EvaluationConfig, evaluate_run


class Run:
    """A run directory. `env` is needed only if the run's factory cannot be imported by name."""

    def __init__(self, directory: str | os.PathLike[str], *, env: EnvFactory | None = None) -> None:
        self.directory = Path(directory)
        self._factory = env

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r})"

    def evaluate(self, **options: Any) -> dict[str, Any]:
        """Does what the evaluate command does, with the same options, and returns evaluation.json."""
        with abort_on_error() as group:
            return evaluate_run(self.directory, EvaluationConfig.parse(options), group, self._factory)

    def resume(self, *, progress: Progress = "auto", **length: Any) -> None:
        """Continues from the last checkpoint. `total_steps` or `epochs` extends the run and its schedules."""
        with abort_on_error() as group:
            training.resume(self.directory, length, group, progress=_checked(progress), factory=self._factory)


def fit(
    alg: str,
    env: str | EnvFactory,
    *,
    run_dir: str | os.PathLike[str] | None = None,
    progress: Progress = "auto",
    **options: Any,
) -> Run:
    """Does what the train command does, with the same options. `env` may be a function that makes the task."""
    with abort_on_error() as group:
        if not (isinstance(env, str) or callable(env)):
            raise UsageError(f"env must be an id, or a function that makes an environment, not {env!r}.")
        name, factory = (env, None) if isinstance(env, str) else (factory_name(env), env)
        directory = training.start(
            {"alg": alg, "env": name, **options},
            group,
            run_dir=None if run_dir is None else Path(run_dir),
            progress=_checked(progress),
            factory=factory,
        )
    return Run(directory, env=factory)


def _checked(progress: Progress) -> Progress:
    if progress not in get_args(Progress):
        raise UsageError(f"progress must be one of {', '.join(get_args(Progress))}, not {progress!r}.")
    return progress
