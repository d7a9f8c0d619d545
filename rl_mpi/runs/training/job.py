"""The options of a job. A job is one launch of training, so a run that is resumed consists of several jobs."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.config.options import Seconds, flag
from rl_mpi.errors import UsageError
from rl_mpi.runs.evaluation.options import WatchedOptions
from rl_mpi.runs.logs.display import Progress
from rl_mpi.safety.verdict import FEWEST_EPISODES
from rl_mpi.tasks.loading import factory_name
from rl_mpi.user_code.names import imported

_KEPT = {"max_time", "callback", "env_timeout", "require_safe"}


class JobOptions(WatchedOptions):
    """Options that may differ each time that a run is resumed. Those in `_KEPT` stay unless they are given again."""

    progress: Progress = "auto"
    """How progress is shown. With auto, a terminal gets a bar, and any other output gets at most 90 lines. lines
    gives one line for each epoch."""
    max_time: Seconds | None = None
    """A time limit for this job, written as 90s, 15m, 1.5h or 1:30:00. When another epoch would take the job past it,
    the job saves the run and stops with exit status 75. 0 means no limit. A resumed run keeps it.
    """
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the weights and the batches are kept, and the updates are computed. With cuda, the learner ranks on a
    host take its GPUs in turn."""
    callback: str | Callable[..., Any] | None = None
    """A function, written as module:NAME, that rank 0 calls after each epoch with that epoch's row of progress.csv as a
    dict. If the function returns true, the run ends after that epoch. A resumed run keeps it.
    """
    require_safe: bool = False
    """Exit with status 3 unless the delivered policy is safe. Python raises NotSafe. A resumed run keeps it."""

    def as_flags(self) -> list[str]:
        """Returns command-line flags for the options that differ from their defaults.

        A callback that was given as a function is left out, since it cannot be typed.
        """
        values = self.model_dump(exclude_defaults=True, include=set(JobOptions.model_fields))
        return [f"{flag(name)}={value}" for name, value in values.items() if not callable(value)]

    def kept(self) -> dict[str, Any]:
        """Returns what a later job of the run takes over, as JSON values."""
        callback = factory_name(self.callback) if callable(self.callback) else self.callback
        return self.model_dump(include=_KEPT) | {"callback": callback}

    def after(self, kept: Mapping[str, Any]) -> Self:
        """Returns these options with those that an earlier job has `kept`, unless they are given again."""
        taken = JobOptions.parse({name: kept[name] for name in _KEPT & kept.keys() - self.model_fields_set})
        if str(taken.callback).startswith("<"):
            raise UsageError(
                f"This run has the callback {taken.callback}, which cannot be imported by name. Pass it again, or "
                "pass `--callback none` (in Python, callback=None) to go on without it."
            )
        return self.model_copy(update={name: getattr(taken, name) for name in taken.model_fields_set})

    def require_fit(self, config: AlgorithmConfig) -> None:
        """Raises a `UsageError` if these options cannot be applied to a run with this resolved config."""
        if self.require_safe and not config.env:
            raise UsageError("--require-safe needs --env, since a policy that was never run has no verdict.")
        if self.require_safe and not config.cost_limit:
            raise UsageError("--require-safe needs --cost-limit, and this task declares none.")
        if self.require_safe and not config.is_testing and config.eval_episodes < FEWEST_EPISODES:
            raise UsageError(
                f"--require-safe needs --check-final-policy, or at least {FEWEST_EPISODES} --eval-episodes."
            )

    def make_callback(self) -> Callable[..., Any] | None:
        """Returns the callback, or None if there is none. A callback that was given by name is imported."""
        return imported(self.callback, "--callback") if isinstance(self.callback, str) else self.callback
