"""Each epoch's metrics, in progress.csv and TensorBoard."""

import csv
import math
import os
from pathlib import Path

import numpy as np

from rl_mpi.algorithms.base import Metrics
from rl_mpi.errors import UsageError
from rl_mpi.runs.board import Board
from rl_mpi.runs.files import write_text

Row = dict[str, float]


def as_row(metrics: Metrics) -> Row:
    """One number a column. Of several costs the first keeps the plain name, and the others add /1, /2, ..."""
    return {
        f"{name}/{i}" if i else name: value
        for name, values in metrics.items()
        for i, value in enumerate(np.ravel(values).tolist())
    }


def read_progress(directory: Path) -> list[Row]:
    """The rows whose lines are whole, with NaN for an empty cell."""
    path = directory / "progress.csv"
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    try:
        rows = csv.DictReader(text[: text.rfind("\n") + 1].splitlines())
        return [{name: float(cell or "nan") for name, cell in row.items()} for row in rows]
    except (TypeError, ValueError, csv.Error) as error:
        raise UsageError(f"Cannot read {path} as comma-separated numbers: {error}.") from error


class ProgressLog:
    """Continues after `epochs` epochs. What a broken run logged beyond them is dropped."""

    def __init__(self, directory: Path, epochs: int) -> None:
        self._path = directory / "progress.csv"
        rows = [row for row in read_progress(directory) if row.get("Epoch", math.inf) <= epochs]
        self._columns = list(rows[0]) if rows else []
        write_text(self._path, self._header() + "".join(map(self._line, rows)))
        self.board = Board(directory / "tb")
        for row in rows:
            self.board.add_scalars(row, step=int(row["TotalEnvSteps"]), ago=rows[-1]["Time"] - row["Time"])

    def write(self, row: Row) -> None:
        row = {name: float(f"{value:.12g}") for name, value in row.items()}  # As a resumed run will read it.
        is_first, self._columns = not self._columns, self._columns or list(row)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(self._header() * is_first + self._line(row))
        self.board.add_scalars(row, step=int(row["TotalEnvSteps"]))

    def sync(self) -> None:
        """Called before a checkpoint is written, so that no checkpoint is ahead of the log."""
        with self._path.open("a") as file:
            os.fsync(file.fileno())

    def _header(self) -> str:
        return ",".join(self._columns) + "\n" if self._columns else ""

    def _line(self, row: Row) -> str:
        cells = (row.get(name, math.nan) for name in self._columns)
        return ",".join("" if math.isnan(cell) else f"{cell:.12g}" for cell in cells) + "\n"
