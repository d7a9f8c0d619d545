"""Each epoch's metrics, in progress.csv and TensorBoard."""

import math
import os
from pathlib import Path

import numpy as np

from rl_mpi.algorithms.base import Metrics
from rl_mpi.runs.directory import write_text

Row = dict[str, float]


def as_row(metrics: Metrics) -> Row:
    """One number a column. Of several costs the first keeps the plain name, and the others add /1, /2, ..."""
    return {
        f"{name}/{i}" if i else name: value
        for name, values in metrics.items()
        for i, value in enumerate(np.ravel(values).tolist())
    }


class ProgressLog:
    """Continues after `epochs` epochs and `steps` steps. What a broken run logged beyond them is dropped."""

    def __init__(self, directory: Path, epochs: int, steps: int) -> None:
        from torch.utils.tensorboard import SummaryWriter  # Slow to import, and only the root needs it.

        path = directory / "progress.csv"
        lines = path.read_text().splitlines()[: epochs + 1] if epochs and path.exists() else []
        write_text(path, "".join(line + "\n" for line in lines))
        self._columns = lines[0].split(",") if lines else []
        self._file = path.open("a")
        self._board = SummaryWriter(str(directory / "tb"), purge_step=steps + 1)

    def write(self, row: Row) -> None:
        if not self._columns:
            self._columns = list(row)
            print(*self._columns, sep=",", file=self._file)
        cells = (row.get(name, math.nan) for name in self._columns)
        print(*("" if math.isnan(cell) else f"{cell:.12g}" for cell in cells), sep=",", file=self._file, flush=True)
        for name, value in row.items():
            if not math.isnan(value):
                self._board.add_scalar(name, value, row["TotalEnvSteps"])

    def sync(self) -> None:
        """Called before a checkpoint is written, so that no checkpoint is ahead of the log."""
        os.fsync(self._file.fileno())
        self._board.flush()

    def close(self) -> None:
        self._file.close()
        self._board.close()
