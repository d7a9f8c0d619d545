"""Files that are whole or absent, whenever the process dies, and that show damage when they are read."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from rl_mpi.errors import UsageError
from rl_mpi.state import State


class DamagedFileError(UsageError):
    pass


def write_bytes(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_state(path: Path, state: State) -> None:
    buffer = io.BytesIO()  # Writing to the file itself, torch would hide a full disk behind an error of its own.
    torch.save(state, buffer)
    buffer.seek(0)
    if foreign := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):
        raise UsageError(f"A checkpoint holds only arrays and plain values, and so cannot save {', '.join(foreign)}.")
    write_bytes(path, buffer.getvalue())


def read_state(path: Path) -> State:
    """Unpickles only tensors and plain values."""
    try:
        buffer = io.BytesIO(path.read_bytes())
        # torch writes a checksum for each record, but does not look at it, and skips one marked as a directory.
        with zipfile.ZipFile(buffer) as records:
            if records.testzip() or any(record.external_attr for record in records.infolist()):
                raise zipfile.BadZipFile("a record does not match its checksum")
        buffer.seek(0)
        return torch.load(buffer, weights_only=True)
    except PermissionError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # Damage can surface as nearly any exception.
        raise DamagedFileError(f"{path} is damaged or missing, or is not a checkpoint of rl_mpi.") from error


def make_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the directory {path}: {error.strerror}.") from error
    if not os.access(path, os.W_OK):
        raise UsageError(f"The directory {path} is not writable.")
