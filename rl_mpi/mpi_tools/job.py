"""The job as a whole: joining it, ending it when a rank fails, and finding where its output goes."""

import os
import shutil
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from rl_mpi.errors import Stopped, UsageError
from rl_mpi.mpi_tools.group import Group

_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = ("PMIX_RANK", "PMI_RANK", "PALS_RANKID")  # Some launchers give no size.
_LAUNCHERS = ("mpirun", "mpiexec", "orterun", "prterun")
_GRACE_SECONDS = 2.0
_MISSING_REMEDY = "Load your cluster's MPI module, or run `pip install mpich`."
_MISMATCH_REMEDY = (
    "Use that library's own mpirun, or name the launcher's library: MPI4PY_LIBMPI=libmpi.so.40 for Open MPI, "
    "or the path of MPICH's libmpi.so.12."
)


@cache
def world() -> Group:
    """All ranks of this job. A process that no launcher started is one rank, and MPI is not loaded."""
    announced = next((name for name in _SIZE_VARIABLES if name in os.environ), None)
    if announced and os.environ[announced] == "1":
        return Group()
    if not (announced or any(name in os.environ for name in _RANK_VARIABLES) or "mpi4py.MPI" in sys.modules):
        return Group()
    MPI = _initialised_library()
    if announced and MPI.COMM_WORLD.Get_size() == 1:
        raise UsageError(
            f"The launcher started {os.environ[announced]} ranks ({announced}), but the MPI library "
            f"({MPI.get_vendor()[0]}) sees one, so each would train alone. {_MISMATCH_REMEDY}"
        )
    return Group(MPI.COMM_WORLD.Dup())


def launcher(ranks: int) -> list[str]:
    """The words that go before a command to start so many ranks of it."""
    if ranks == 1:
        return []
    if not (path := shutil.which("mpirun", path=sysconfig.get_path("scripts")) or shutil.which("mpirun")):
        raise UsageError(f"There is no mpirun to start {ranks} ranks with. {_MISSING_REMEDY}")
    return [path, "-np", str(ranks)]


def library_name() -> str:
    name, version = _library().get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def _library() -> Any:
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            # A look first, because MPICH aborts without a useful word if Open MPI's launcher started it.
            mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UsageError(f"mpi4py found no MPI library. {_MISSING_REMEDY}") from error
    return MPI


def _initialised_library() -> Any:
    MPI = _library()
    if not MPI.Is_initialized():
        if "OMPI_COMM_WORLD_SIZE" in os.environ and (vendor := MPI.get_vendor()[0]) != "Open MPI":
            raise UsageError(f"The launcher is Open MPI's, but the MPI library is {vendor}. {_MISMATCH_REMEDY}")
        MPI.Init_thread()
    return MPI


@contextmanager
def abort_on_error() -> Iterator[Group]:
    """Gives the world, and sees to it that an exception on some ranks never leaves the others waiting.

    If every rank raises, the exception propagates on each of them. Otherwise the lowest rank that raised
    prints it and aborts the job.
    """
    group = world()
    if group.size == 1:
        yield group
        return
    alarms = _alarms()
    try:
        yield group
    except Stopped:  # Which all ranks agree on, however long each takes to get here.
        raise
    except BaseException as error:
        failed = _failed_ranks(alarms)
        if len(failed) == group.size:
            raise
        if group.rank != min(failed):
            time.sleep(3 * _GRACE_SECONDS)  # Ended meanwhile by the abort of the lowest.
        _abort(error, group)


@cache
def _alarms() -> Any:
    """A communicator of its own, so that alarms cannot be mistaken for other messages."""
    return world().comm.Dup()


def _failed_ranks(alarms: Any) -> set[int]:
    """Tells all ranks that this one has failed, and listens for a moment to hear which others have."""
    sends = [alarms.Isend(b"", rank) for rank in range(alarms.size)]
    receives = {rank: alarms.Irecv(bytearray(), rank) for rank in range(alarms.size)}
    deadline = time.monotonic() + _GRACE_SECONDS
    while True:
        sends = [request for request in sends if not request.Test()]
        failed = {rank for rank, request in receives.items() if request.Test()}
        if (len(failed) == alarms.size and not sends) or time.monotonic() > deadline:
            return failed
        time.sleep(0.01)


def _abort(error: BaseException, group: Group) -> NoReturn:
    is_usage = isinstance(error, UsageError)
    report = f"{error}\n" if is_usage else "".join(traceback.format_exception(error))
    print(f"{group.member} failed: {report}", end="", file=sys.stderr, flush=True)
    time.sleep(0.3)  # MPICH drops output that is still on its way when the job aborts.
    status = 2 if is_usage else 1
    group.comm.Abort(status)
    os._exit(status)  # MPICH's Abort may return.


def output_is_terminal() -> bool:
    """Whether a person is watching standard output.

    A rank's own output is always a pipe under MPICH and always a terminal under Open MPI, so this looks at
    the launcher's. Where the launcher is on another host, or there is no /proc, the answer is no.
    """
    if not any(name in os.environ for name in _SIZE_VARIABLES + _RANK_VARIABLES):
        return sys.stdout.isatty()
    process = Path("/proc", str(os.getppid()))
    try:
        while not (process / "comm").read_text().startswith(_LAUNCHERS):
            process = Path("/proc", (process / "stat").read_text().rpartition(")")[2].split()[1])
        return str((process / "fd/1").readlink()).startswith(("/dev/pts/", "/dev/tty"))
    except OSError:
        return False
