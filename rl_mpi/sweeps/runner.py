"""Training the runs of a sweep as separate processes, as many at a time as the cores allow."""

import sys
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from rich import progress as bars

from rl_mpi.sweeps.job import Job
from rl_mpi.sweeps.plan import SweepRun
from rl_mpi.sweeps.record import status
from rl_mpi.training.stopping import StopRequest

Outcome = Literal["finished", "stopped", "failed"]

_POLL_SECONDS = 0.2
_STOPPING = "Stopping. Each run saves when its epoch ends; a second Ctrl-C ends the runs without saving."


def run_sweep(runs: Sequence[SweepRun], cores: int) -> Counter[Outcome]:
    """Trains the unfinished runs in order, on at most `cores` cores, and counts how many runs had each outcome.

    On a signal, the runs that are training save and stop, and no other run starts.
    """
    waiting = [run for run in runs if status(run) != "finished"]
    outcomes: Counter[Outcome] = Counter({"finished": len(runs) - len(waiting)})
    running: dict[Job, bars.TaskID] = {}
    columns = bars.BarColumn(), bars.TaskProgressColumn(), bars.TextColumn("{task.description}", markup=False)
    display = bars.Progress(*columns, transient=True, disable=not sys.stdout.isatty())
    sweep_bar = display.add_task(f"{len(runs)} runs", total=len(runs), completed=outcomes.total())
    print(f"{len(waiting)} of {len(runs)} runs to do, on {cores} cores", flush=True)
    with StopRequest(None) as stop, display, _none_left_running(running):
        while waiting or running:
            while waiting and not stop.signalled and _cores_in_use(running) + waiting[0].job.ranks <= cores:
                run = waiting.pop(0)
                bar = display.add_task(str(run.name), total=1)
                running[Job(run)] = bar
            time.sleep(_POLL_SECONDS)
            if stop.signalled:
                print(_STOPPING, flush=True)
                outcomes["stopped"] += len(waiting)
                waiting.clear()
                _stop(running)
            for job in list(running):
                exit_status = job.process.poll()
                if exit_status is not None:
                    display.remove_task(running.pop(job))
                    outcome = _outcome(exit_status, was_asked_to_stop=bool(stop.signalled))
                    outcomes[outcome] += 1
                    display.advance(sweep_bar)
                    details = f"; from {job.log}:\n{job.last_lines()}" if outcome == "failed" else ""
                    print(f"[{outcomes.total()}/{len(runs)}] {job.run.name} {outcome}{details}", flush=True)
                elif not display.disable:
                    display.update(running[job], completed=job.share_done())
    return outcomes


def _outcome(exit_status: int, *, was_asked_to_stop: bool) -> Outcome:
    if exit_status in (0, 3):  # A run with --certify exits with 3 when it has finished without a certificate.
        return "finished"
    if exit_status == 75 or was_asked_to_stop:  # A run exits with 75 when it has saved and stopped early.
        return "stopped"
    return "failed"


def _cores_in_use(jobs: Collection[Job]) -> int:
    return sum(job.run.job.ranks for job in jobs)


def _stop(jobs: Collection[Job]) -> None:
    """Asks the runs to save and stop, and waits until they have."""
    while alive := [job for job in jobs if job.process.poll() is None]:
        for job in alive:
            job.ask_to_stop()
        time.sleep(_POLL_SECONDS)


@contextmanager
def _none_left_running(jobs: Collection[Job]) -> Iterator[None]:
    """Makes sure that no run outlives the sweep.

    After an error in the sweep itself, the runs save and stop. After a second Ctrl-C, they are killed.
    """
    try:
        yield
    except Exception:
        _stop(jobs)
        raise
    finally:
        for job in jobs:
            job.kill()
        for job in jobs:
            job.process.wait()
