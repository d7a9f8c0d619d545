"""The options of a job. A job is one launch of training, so a run that is resumed consists of several jobs."""

from collections.abc import Callable
from typing import Any, Literal

from rl_mpi.core.names import imported
from rl_mpi.core.options import Seconds, flag
from rl_mpi.evaluation.options import WatchedOptions
from rl_mpi.reporting.display import Progress


class JobOptions(WatchedOptions):
    """Options that are not saved with the run, and so may differ each time that it is resumed."""

    progress: Progress = "auto"
    """How progress is shown. With auto, a terminal gets a bar, and any other output gets one line for each epoch."""
    max_time: Seconds | None = None
    """A time limit for this job, written as 90s, 15m, 1.5h or 1:30:00. When another epoch would take the job past it,
    the job saves the run and stops with exit status 75. 0 means no limit.
    """
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the weights and the batches are kept, and the updates are computed. With cuda, the learner ranks on a
    host take its GPUs in turn."""
    callback: str | Callable[..., Any] | None = None
    """A function, written as module:NAME, that rank 0 calls after each epoch with that epoch's row of progress.csv as a
    dict. If the function returns true, the run ends after that epoch.
    """

    def as_flags(self) -> list[str]:
        """Returns command-line flags for the options that differ from their defaults.

        A callback that was given as a function is left out, since it cannot be typed.
        """
        values = self.model_dump(exclude_defaults=True, include=set(JobOptions.model_fields))
        return [f"{flag(name)}={value}" for name, value in values.items() if not callable(value)]

    def make_callback(self) -> Callable[..., Any] | None:
        """Returns the callback, or None if there is none. A callback that was given by name is imported."""
        return imported(self.callback, "--callback") if isinstance(self.callback, str) else self.callback
