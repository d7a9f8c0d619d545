"""Running a sweep's cells as processes, within a number of cores."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from rich import progress as bars

from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import launcher
from rl_mpi.options import flag
from rl_mpi.runs.directory import RunDirectory
from rl_mpi.runs.files import make_directory, write_json
from rl_mpi.runs.progress import read_progress
from rl_mpi.runs.stopping import StopRequest
from rl_mpi.sweeps.plan import Cell

Outcome = Literal["finished", "stopped", "failed"]


def status(cell: Cell) -> Literal["new", "unfinished", "finished"]:
    """Refuses a run that was started with other options than the cell has now."""
    run, record = RunDirectory(cell.directory), cell.directory.with_suffix(".json")
    if not run.exists():
        return "new"
    if not record.exists():
        raise UsageError(f"{cell.directory} holds a run that no sweep started; choose another --out.")
    then = json.loads(record.read_bytes())
    if changed := sorted(name for name in then | cell.options if then.get(name, ...) != cell.options.get(name, ...)):
        raise UsageError(f"{cell.directory} was started with another {flag(changed[0])}; choose another --out.")
    return "finished" if run.finished else "unfinished"


class Job:
    def __init__(self, cell: Cell) -> None:
        self.cell, self.log = cell, cell.directory.with_suffix(".log")
        make_directory(cell.directory.parent)
        arguments: list[str | Path] = [f"--resume={cell.directory}"]
        if status(cell) == "new":
            write_json(record := cell.directory.with_suffix(".json"), cell.options)
            arguments = [f"--config={record}", f"--run-dir={cell.directory}"]
        command = [*launcher(cell.job.ranks), sys.executable, "-m", "rl_mpi.train", *arguments, *cell.job.as_flags()]
        # Open MPI would pin every job to the same first cores.
        variables = {"OMPI_MCA_hwloc_base_binding_policy": "none"} | dict(os.environ)
        with self.log.open("ab") as log:
            # In a group of its own, or Ctrl-C would reach Open MPI's launcher, which kills its ranks.
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables, process_group=0
            )

    def share_done(self) -> float:
        run, rows = RunDirectory(self.cell.directory), read_progress(self.cell.directory)
        return rows[-1]["TotalEnvSteps"] / run.read_options()["total_steps"] if rows else 0

    def last_words(self) -> str:
        return "\n".join(f"    {line}" for line in self.log.read_text(errors="replace").splitlines()[-5:])


def _stop(jobs: Collection[Job]) -> None:
    for job in jobs:
        job.process.send_signal(signal.SIGUSR1)
    for job in jobs:
        job.process.wait()


def run_cells(cells: Sequence[Cell], cores: int) -> Counter[Outcome]:
    """In order. On a signal, the running ones save and stop, and no other starts."""
    waiting = [cell for cell in cells if status(cell) != "finished"]
    outcomes: Counter[Outcome] = Counter({"finished": len(cells) - len(waiting)})
    running: dict[Job, bars.TaskID] = {}
    columns = bars.BarColumn(), bars.TaskProgressColumn(), bars.TextColumn("{task.description}", markup=False)
    display = bars.Progress(*columns, transient=True, disable=not sys.stdout.isatty())
    whole = display.add_task(f"{len(cells)} runs", total=len(cells), completed=outcomes.total())
    print(f"{len(waiting)} of {len(cells)} runs to do, on {cores} cores", flush=True)
    with StopRequest(None) as stop, display, ExitStack() as stack:
        stack.callback(_stop, running)
        while waiting or running:
            if stop.signalled:
                outcomes["stopped"] += len(waiting)
                waiting.clear()
                _stop(running)
            while waiting and waiting[0].job.ranks + sum(job.cell.job.ranks for job in running) <= cores:
                cell = waiting.pop(0)
                running[Job(cell)] = display.add_task(str(cell.name), total=1)
            time.sleep(0.2)
            for job in list(running):
                if (code := job.process.poll()) is not None:
                    display.remove_task(running.pop(job))
                    outcome: Outcome = (
                        "finished" if code == 0 else "stopped" if code == 75 or stop.signalled else "failed"
                    )
                    outcomes[outcome] += 1
                    display.advance(whole)
                    details = f"; from {job.log}:\n{job.last_words()}" if outcome == "failed" else ""
                    print(f"[{outcomes.total()}/{len(cells)}] {job.cell.name} {outcome}{details}", flush=True)
                elif not display.disable:
                    display.update(running[job], completed=job.share_done())
    return outcomes
