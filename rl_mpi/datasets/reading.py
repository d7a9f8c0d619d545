"""Finding the reader for each file of --dataset, and checking its steps against each other and against the task."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rl_mpi.config.options import flag
from rl_mpi.datasets.csv_log import read_csv
from rl_mpi.datasets.hdf5 import read_hdf5
from rl_mpi.datasets.minari_folder import minari_data, read_minari
from rl_mpi.datasets.options import CSV_OPTIONS, DatasetOptions
from rl_mpi.datasets.steps import Steps
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import NoEffectError, UsageError

_HDF5, _CSV = (".h5", ".hdf5"), (".csv", ".tsv")
_LARGEST = float(np.finfo(np.float32).max)


def read_files(options: DatasetOptions, spec: TaskSpec | None) -> Iterator[Iterator[Steps]]:
    """For each file, its checked steps. All their arrays but `actions` and `endings` are [step, number]."""
    sizes: dict[str, tuple[int, str]] = {}
    if spec:
        actions = math.prod(spec.action_space.shape or ())
        of_task = {"observations": spec.task_observation_size, "actions": actions, "costs": spec.num_costs}
        sizes = {name: (size, "the task has") for name, size in of_task.items()}

    def checked(path: Path, blocks: Iterator[Steps]) -> Iterator[Steps]:
        try:
            for steps in blocks:
                yield _checked(steps, sizes, spec)
        except (OSError, csv.Error) as error:
            raise UsageError(f"Cannot read {path}: {error}") from error

    for path, blocks in _readers(options, spec).items():
        yield checked(path, blocks)


def _readers(options: DatasetOptions, spec: TaskSpec | None) -> dict[Path, Iterator[Steps]]:
    assert options.dataset
    path, unused = options.dataset.expanduser(), [*CSV_OPTIONS]
    if not path.exists():
        raise UsageError(f"--dataset {path} does not exist. For one of Minari's, name its folder, not its id.")
    if folder := minari_data(path):
        readers = {folder: read_minari(folder, options.cost_columns, spec.observation_space if spec else None)}
    else:
        files = sorted(file for file in path.iterdir() if file.name[0] not in ".~") if path.is_dir() else [path]
        logs = {file: read_csv(file, options) for file in files if file.suffix.lower() in _CSV}
        readers = logs | {file: read_hdf5(file) for file in files if file.suffix.lower() in _HDF5}
        unused = [] if logs else [*unused, "cost_columns"]
    if not readers:
        raise UsageError(
            f"--dataset {path} is neither a Minari data set, nor a file that ends in {', '.join(_HDF5 + _CSV)}, nor a "
            "folder with such files."
        )
    for name in (name for name in unused if not options.has_default(name)):
        raise NoEffectError(f"{flag(name)} has no effect on {path}, which is no CSV log.")
    return readers


def _checked(steps: Steps, sizes: dict[str, tuple[int, str]], spec: TaskSpec | None) -> Steps:
    """`sizes` has the number of entries that each part must have, and who says so. The first steps add to it."""
    parts: dict[str, Any] = {}
    for name in "observations", "actions", "rewards", "costs", "next_observations":
        array = getattr(steps, name)
        parts[name] = rows = array.reshape(len(array), array[0].size).astype(np.float64)
        size, source = sizes.setdefault(name.removeprefix("next_"), (rows.shape[1], "earlier steps have"))
        if not (rows.shape[1] or name == "costs"):
            raise UsageError(f"{steps.place(0)}: the {name} are empty.")
        if rows.shape[1] != size:
            raise UsageError(f"{steps.place(0)}: the {name} have {rows.shape[1]} entries, and {source} {size}.")
        if not (is_finite := np.abs(rows) <= _LARGEST).all():
            row, entry = np.argwhere(~is_finite)[0]
            raise UsageError(f"{steps.place(row)}: entry {entry} of the {name} is {rows[row, entry]:g}.")
    if spec:
        steps.require(
            spec.single_agent_actions.allows(parts["actions"]),
            lambda row: (
                f"the action {steps.actions[row]} lies outside the task's {spec.action_space}. Record actions in the "
                "task's own units, and clip them if the task does."
            ),
        )
    del parts["actions"]
    return steps._replace(**parts)
