"""Reading an HDF5 file with DSRL's flat arrays, such as one that --save-episodes has written."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from rl_mpi.datasets.steps import NUMBERS_IN_BLOCK, Steps, endings_of
from rl_mpi.errors import UsageError
from rl_mpi.user_code.names import optional_module

ARRAYS = "observations", "actions", "rewards", "costs", "next_observations", "terminals", "timeouts"


def read_hdf5(path: Path) -> Iterator[Steps]:
    h5py = optional_module("h5py", "h5py", "Reading an HDF5 file")

    def place(start: int, index: int) -> str:
        return f"{path}, row {start + index} (counted from 0)"

    with h5py.File(path) as file:
        for name in ARRAYS:
            array = file.get(name)
            if not (isinstance(array, h5py.Dataset) and array.ndim and array.dtype.kind in "biuf"):
                remedy = " Name the folder of a Minari data set, and not its file." * ("episode_0" in file)
                raise UsageError(f"{path} has no array of numbers called {name}. It needs {', '.join(ARRAYS)}.{remedy}")
            if len(array) != (rows := len(file["observations"])):
                raise UsageError(f"{path} has {len(array):,} rows of {name}, and {rows:,} of observations.")
            if name in ("rewards", "terminals", "timeouts") and array.size != rows:
                raise UsageError(f"{path} has {name} of the shape {array.shape}, and needs one number in each row.")
        block = math.ceil(NUMBERS_IN_BLOCK / max(math.prod(file["observations"].shape[1:]), 1))
        for start in range(0, rows, block):
            *parts, terminals, timeouts = (file[name][start : start + block] for name in ARRAYS)
            flags = np.column_stack([terminals.ravel(), timeouts.ravel()])
            steps = Steps(*parts, endings_of(*flags.T), partial(place, start))  # type: ignore[call-arg]
            steps.require(np.isin(flags, (0, 1)).min(axis=1), lambda _: "terminals and timeouts must be 0 or 1.")
            yield steps
