"""The HDF5 file of --save-episodes, which has DSRL's flat arrays and each episode's seed."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_mpi.core.files import make_directory
from rl_mpi.errors import UsageError
from rl_mpi.policies.recording import Recorded
from rl_mpi.user_code.names import optional_module


class EpisodeFile:
    """Episodes are appended to a draft, which gets the file's name only once it is whole."""

    def __init__(self, path: Path) -> None:
        self._h5py = optional_module("h5py", "h5py", "--save-episodes")
        self.path = path.expanduser()
        self._draft = self.path.with_name(f"{self.path.name}.{os.getpid()}.partial")
        if os.path.lexists(self.path):
            raise UsageError(f"{self.path} exists, and --save-episodes never replaces a file. Choose another name.")

    def open(self, description: Mapping[str, Any]) -> None:
        make_directory(self.path.parent)
        try:
            self._file = self._h5py.File(self._draft, "x")
        except OSError as error:
            raise UsageError(f"Cannot write --save-episodes {self.path}: {error}") from error
        self._file.attrs["policy"] = json.dumps(description)

    def append(self, episodes: Sequence[Recorded]) -> None:
        for episode in episodes:
            for name, rows in episode.items():
                if name not in self._file:
                    row_shape = rows.shape[1:]
                    self._file.create_dataset(name, (0, *row_shape), rows.dtype, maxshape=(None,) * rows.ndim)
                array = self._file[name]
                array.resize(len(array) + len(rows), axis=0)
                array[-len(rows) :] = rows

    def close(self, *, is_whole: bool) -> None:
        self._file.close()
        if is_whole:
            self._draft.rename(self.path)
        else:
            self._draft.unlink()
