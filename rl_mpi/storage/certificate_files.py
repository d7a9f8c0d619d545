"""The file certificate.json. A proof is never overwritten, but is set aside as certificate_<n>.json."""

from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from rl_mpi.errors import UsageError
from rl_mpi.storage.files import write_json
from rl_mpi.storage.json_files import read_json

CERTIFICATE = "certificate.json"


def write_certificate(folder: Path, certificate: dict[str, Any]) -> None:
    with suppress(FileNotFoundError, UsageError):
        earlier = read_json(folder / CERTIFICATE, "")
        if earlier.get("certified") and earlier != certificate:
            set_aside_certificate(folder)
    write_json(folder / CERTIFICATE, certificate)


def set_aside_certificate(folder: Path) -> None:
    """Gives the next free number to the folder's certificate.json, and to its checkpoints/certified.pt."""
    number = next(n for n in count(1) if not (folder / f"certificate_{n}.json").exists())
    for path in folder / "checkpoints" / "certified.pt", folder / CERTIFICATE:
        if path.exists():
            path.rename(path.with_stem(f"{path.stem}_{number}"))
