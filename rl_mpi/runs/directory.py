"""A run's files. In a job, only the root touches them."""

import json
import os
import pickle
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, Self

import torch
from filelock import FileLock, Timeout

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.errors import UsageError
from rl_mpi.state import State

FORMAT_VERSION = 1
_RECORDED_PACKAGES = ("rl_mpi", "torch", "numpy", "gymnasium", "mujoco", "mpi4py")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Whenever the process dies, `path` holds either its old content or all of the new."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def make_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the directory {path}: {error.strerror}.") from error
    if not os.access(path, os.W_OK):
        raise UsageError(f"The directory {path} is not writable.")


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()

    @classmethod
    def create(cls, path: Path | None, config: AlgorithmConfig) -> Self:
        run = cls(path or _unused_default(config))
        make_directory(run.path)
        if any(run.path.iterdir()):
            raise UsageError(
                f"{run.path} is not empty, and a run is never overwritten. Choose another --run-dir, or "
                "continue a run with --resume."
            )
        return run

    def lock(self) -> FileLock:
        """Takes the directory for this job. The system lets go of it when the process ends, however it ends."""
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UsageError(f"Another job is training in {self.path}.") from None
        return lock

    def write_config(self, config: AlgorithmConfig, ranks: int) -> None:
        versions = {"python": platform.python_version()}
        versions |= {name: d.version for name in _RECORDED_PACKAGES for d in metadata.distributions(name=name)}
        provenance = {"format_version": FORMAT_VERSION, "ranks": ranks, "versions": versions}
        write_json(self.path / "config.json", {"options": config.model_dump(mode="json"), "provenance": provenance})

    def read_options(self) -> dict[str, Any]:
        path = self.path / "config.json"
        if not path.is_file():
            raise UsageError(f"{self.path} is not a run directory: it has no config.json.")
        try:
            content = json.loads(path.read_bytes())
            options, version = dict(content["options"]), int(content["provenance"]["format_version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"Cannot read {path} as a run's config: {error!r}.") from error
        if version > FORMAT_VERSION:
            raise UsageError(f"{self.path} has format {version}, newer than this rl_mpi reads; upgrade it.")
        return options

    def checkpoint_path(self, name: str | int) -> Path:
        """`name` is last, best or an epoch."""
        return self.path / "checkpoints" / (f"epoch_{name}.pt" if str(name).isdigit() else f"{name}.pt")

    def save(self, name: str | int, content: State) -> None:
        path = self.checkpoint_path(name)
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            torch.save({"format_version": FORMAT_VERSION, **content}, file)

    def load(self, name: str | int) -> State:
        path = self.checkpoint_path(name)
        if not path.is_file():
            found = (file.stem.removeprefix("epoch_") for file in path.parent.glob("*.pt"))
            names = ", ".join(sorted(found, key=lambda text: (len(text), text))) or "none yet"
            raise UsageError(f"{self.path} has no checkpoint {name}. It has: {names}.")
        try:
            # Mapped, so that loading a policy does not read the rest of a large checkpoint.
            return torch.load(path, weights_only=True, mmap=True)
        except (OSError, RuntimeError, pickle.UnpicklingError) as error:
            raise UsageError(f"{path} is damaged, or is not a checkpoint of rl_mpi.") from error


def _unused_default(config: AlgorithmConfig) -> Path:
    parent = Path("runs", re.sub(r"[^\w.-]+", "_", config.env).strip("._"), config.alg)
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    paths = (parent / (f"{stamp}_{n}" if n else stamp) / f"seed_{config.seed}" for n in count())
    return next(path for path in paths if not path.exists())
