"""The options that name a data set, and the columns of a log."""

from pathlib import Path

from rl_mpi.config.options import Options
from rl_mpi.tasks.options import Keys

COLUMN_OPTIONS = (
    *("observation_columns", "action_columns", "reward_column", "cost_columns"),
    *("episode_column", "terminated_column", "truncated_column"),
)
CSV_OPTIONS = *(name for name in COLUMN_OPTIONS if name != "cost_columns"), "decimal_comma"
"""The options that only a CSV log uses."""


class DatasetOptions(Options):
    dataset: Path | None = None
    """Recorded steps: an HDF5 file with DSRL's arrays, a CSV log, a folder of such files, or a Minari data set's
    folder. bc-safe and caps learn from them alone. Any other algorithm starts from a clone of the episodes within the
    limit."""
    observation_columns: Keys = ()
    """The columns of a CSV log that make an observation, in the order of its features."""
    action_columns: Keys = ()
    """The columns of a CSV log that make an action."""
    reward_column: str = "reward"
    """The column of a CSV log that holds the reward which followed the row's action."""
    cost_columns: Keys = ("cost",)
    """The columns of a CSV log, or the entries of Minari's infos, that hold the costs."""
    episode_column: str = "episode"
    """A new value in this column of a CSV log begins a new episode. A log may lack a column of the default name."""
    terminated_column: str = "terminated"
    """The column of a CSV log that is true if the row's action has terminated the episode. It may be absent too."""
    truncated_column: str = "truncated"
    """The column of a CSV log that is true if the episode was cut off after the row's action. It may be absent too."""
    decimal_comma: bool = False
    """A CSV log writes one and a half as 1,5."""

    def has_default(self, name: str) -> bool:
        """Unlike `is_default`, this also works before a config is resolved."""
        return bool(getattr(self, name) == DatasetOptions.model_fields[name].default)
