"""A run's directory and its config.json. In a job, only the root rank touches them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, PositiveInt

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.registry import parse_config
from rl_mpi.config.resolver import STORED
from rl_mpi.core.files import make_directory, refuse_link, write_bytes, write_json
from rl_mpi.errors import UsageError
from rl_mpi.runs.storage import provenance
from rl_mpi.runs.storage.evaluation_files import complete_evaluation
from rl_mpi.runs.storage.json_files import checked, read_json
from rl_mpi.runs.storage.locks import is_locked, locked
from rl_mpi.runs.storage.migrations import FORMAT_VERSION, checksum, migrate_config, was_trained_here_unrecorded
from rl_mpi.runs.storage.trust import NamedCode, named_code, refuse_untrusted, trust, untrusted
from rl_mpi.user_code.names import file_name

_LEFTOVERS = {".lock", ".lock.held", "config.json.partial"}
"""The files that a job leaves behind if it is killed before its run exists. They do not make a directory a run."""
_WRITTEN_IN_PLACE = ("train.log", "checkpoints", "tb", "tb/graphs", "videos")
"""The file that training appends to, and the folders that it writes into. Training replaces every other file whole."""
_DEFINING_OPTIONS = ("alg", "env", "env_kwargs", "max_ep_len", "cost_limit", "seed", "num_envs", "total_steps")
"""The options that every config.json has. Any other gets its default if it is absent."""
CONFIG_REMEDY = "Correct the file, or restore it from a copy."


class _Provenance(BaseModel):
    format_version: PositiveInt
    ranks: PositiveInt = 1
    versions: dict[str, str] = {}
    command: str | None = None
    git_commit: str | None = None
    code: dict[str, str] = {}
    earlier_jobs: list[dict[str, Any]] = []


class _ConfigFile(BaseModel):
    options: dict[str, Any]
    provenance: _Provenance
    chosen: dict[str, Any] | None = None
    """The options that the user gave, with the values as they were given. It is None if that was not recorded."""
    checksums: dict[str, int] = {}
    """For each option, a checksum of the value that was written, which shows whether it has been edited."""
    job: dict[str, Any] = {}
    """The options of the latest job that a later one keeps."""
    sources: dict[str, str] = {}
    """For each option, where its value came from."""
    retired: dict[str, Any] = {}
    """Options that the run was trained with and that no longer exist. Reports tell methods apart by them."""

    def named_code(self) -> NamedCode:
        return named_code(self.options, self.job, self.options | (self.chosen or {}))


class RunDirectory:
    """The directory that holds one run. Constructing this object reads and writes nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._config_path = self.path / "config.json"

    @classmethod
    def of_config(cls, path: Path) -> Self:
        """Returns the run of a config.json, which may also be a copy with another name."""
        run = cls(path.parent)
        run._config_path = path.expanduser()
        return run

    @classmethod
    def create(cls, path: Path | None, config: AlgorithmConfig) -> Self:
        """Makes the directory of a new run, which must be empty. Without a `path`, it is a new one under runs/."""
        run = cls(path or _unused_default(config))
        make_directory(run.path)
        run.require_empty()
        return run

    def exists(self) -> bool:
        """Returns whether the directory holds a run, which is so if it has a config.json."""
        return self._config_path.is_file()

    @property
    def finished(self) -> bool:
        """Whether training has ended, at its last epoch or through the callback, and any final evaluation is done."""
        return (self.path / "finished").exists()

    @finished.setter
    def finished(self, value: bool) -> None:
        if value:
            write_bytes(self.path / "finished", b"")
        else:
            (self.path / "finished").unlink(missing_ok=True)

    @property
    def is_certified(self) -> bool:
        """Whether the policy that the run delivers has a certificate."""
        return (self.path / "checkpoints" / "certified.pt").exists()

    @property
    def is_training(self) -> bool:
        """Whether a job holds the directory's lock."""
        return is_locked(self.path / ".lock")

    def require_empty(self) -> None:
        if any(entry.name not in _LEFTOVERS for entry in self.path.iterdir()):
            raise UsageError(
                f"{self.path} is not empty, and a run is never overwritten. Choose another --run-dir, or "
                "continue a run with --resume."
            )

    def require_writable(self, remedy: str) -> None:
        """Refuses a read-only run. `remedy` is the sentence that tells the user what to do instead."""
        if not os.access(self.path, os.W_OK):
            raise UsageError(f"The run {self.path} is read-only. {remedy}")

    def subdirectory(self, *parts: str) -> Path:
        """Makes a folder within the run and returns its path. A symbolic link on the way to it is refused."""
        path = self.path
        for part in Path(*parts).parts:
            path /= part
            refuse_link(path)
        make_directory(path)
        return path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the directory against other training jobs, after checking that this job can write all of its files."""
        remedy = "Make it writable, or copy the run to a place where you may write and resume the copy."
        self.require_writable(remedy)
        for path in (self.path / name for name in _WRITTEN_IN_PLACE):
            refuse_link(path)
            if path.exists() and not os.access(path, os.W_OK):
                raise UsageError(f"{path} is read-only. {remedy}")
        # It waits a little, because the ranks of a previous job can outlive their launcher for a moment.
        with locked(self.path / ".lock", seconds=3, busy=f"Another job is training in {self.path}."):
            complete_evaluation(self.path)
            yield

    def write_config(
        self, config: AlgorithmConfig, ranks: int, chosen: Mapping[str, Any] | None, kept_of_job: Mapping[str, Any]
    ) -> list[str]:
        """Writes config.json for this job, and returns phrases on how its software differs from the previous job's."""
        job = {"ranks": ranks, **provenance.of_this_job(config)}
        earlier_jobs, differences, retired, sources = [], [], {}, config.sources
        if self.exists():
            content = self._read_config()
            recorded, retired = content.provenance, content.retired
            sources |= {name: first for name, first in content.sources.items() if sources.get(name) == STORED}
            previous = recorded.model_dump(include=set(job))
            # A job that only repeats the one before it, as after a requeue, adds nothing.
            earlier_jobs = recorded.earlier_jobs + [previous] * (previous != job)
            differences = provenance.differences(previous, job)
        whole = {"format_version": FORMAT_VERSION, **job, "earlier_jobs": earlier_jobs}
        options = config.model_dump(mode="json")
        checksums = {name: checksum(value) for name, value in options.items()}
        trust(named_code(options, kept_of_job, {**options, **(chosen or {})}))
        record = {"sources": sources, "chosen": chosen, "checksums": checksums, "job": kept_of_job, "retired": retired}
        write_json(self._config_path, {"options": options, "provenance": whole, **record})
        return differences

    def change_options(self, changes: dict[str, Any]) -> None:
        """Changes some options in config.json, and leaves the provenance as it is."""
        content = read_json(self._config_path, CONFIG_REMEDY)
        write_json(self._config_path, content | {"options": content["options"] | changes})

    def untrusted_code(self) -> NamedCode:
        """Returns the code that the run names, and that this user has neither trained with nor agreed to."""
        content = self._read_config()
        named = content.named_code()
        if was_trained_here_unrecorded(self._config_path, content.provenance.format_version):
            trust(named)
        return untrusted(named)

    def require_trusted(self, *options: str, also: Iterable[tuple[str, str]] = ()) -> None:
        """Refuses the run if one of these options, or by default any, names code that the user does not trust."""
        path = self.path if self._config_path.name == "config.json" else self._config_path
        refuse_untrusted(path, self.untrusted_code() | untrusted(set(also)), options)

    def trust(self) -> NamedCode:
        """Records that the user agrees to run the code that the run names, and returns that code."""
        trust(named := self._read_config().named_code())
        return named

    def read_options(self) -> dict[str, Any]:
        """Returns the run's options, checked against its algorithm. A user's own algorithm is imported for that."""
        path = self._config_path
        options = self.read_unchecked_options()
        missing = [name for name in _DEFINING_OPTIONS if name not in options]
        if missing:
            raise UsageError(f"Cannot read {path}: the option {missing[0]} is missing. {CONFIG_REMEDY}")
        self.require_trusted("alg")
        try:
            config = parse_config(options)
        except UsageError as error:
            raise UsageError(f"Cannot use the options in {path}: {error}") from error
        return config.model_dump(mode="json", include=set(options))

    def read_unchecked_options(self) -> dict[str, Any]:
        """Returns the run's options as config.json gives them. This imports no algorithm."""
        return self._read_config().options

    def read_format(self) -> int:
        return self._read_config().provenance.format_version

    def read_chosen(self) -> dict[str, Any] | None:
        return self._read_config().chosen

    def read_retired(self) -> dict[str, Any]:
        return self._read_config().retired

    def edited_options(self) -> list[str]:
        """Returns the options whose values are no longer those that training wrote."""
        content = self._read_config()
        return [name for name, value in content.options.items() if checksum(value) != content.checksums.get(name)]

    def deleted_options(self) -> set[str]:
        content = self._read_config()
        return content.checksums.keys() - content.options.keys()

    def read_job(self) -> dict[str, Any]:
        return self._read_config().job

    def read_ranks(self) -> int:
        """Returns the number of ranks of the latest job that trained the run."""
        return self._read_config().provenance.ranks

    def read_code(self) -> dict[str, str]:
        """Returns the hash of the user's code that trained the run, for each option that names any."""
        return provenance.code_history(self._read_config().provenance.model_dump())

    def read_latest_code(self) -> dict[str, str]:
        return self._read_config().provenance.code

    def _read_config(self) -> _ConfigFile:
        path = self._config_path
        try:
            content = checked(_ConfigFile, read_json(path, CONFIG_REMEDY), path, CONFIG_REMEDY)
        except FileNotFoundError:
            inner = min(self.path.glob("*/*/*/config.json"), default=None)  # As in a sweep's directory.
            hint = f" Name one of the runs beneath it, such as {inner.parent}." if inner else ""
            raise UsageError(f"{self.path} is not a run directory: it has no config.json.{hint}") from None
        version = content.provenance.format_version
        if version > FORMAT_VERSION:
            raise UsageError(f"{path} has format {version}, newer than this rl_mpi reads; upgrade it.")
        migrate_config(record := content.model_dump())
        return _ConfigFile(**record)


def _unused_default(config: AlgorithmConfig) -> Path:
    """Returns runs/<env>/<alg>/<time>/seed_<seed>. If that exists, a number is added to the time."""
    parent = Path("runs", file_name(config.subject), file_name(config.alg))
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    paths = (parent / (f"{stamp}_{n}" if n else stamp) / f"seed_{config.seed}" for n in count())
    return next(path for path in paths if not path.exists())
