"""The `rl-mpi evaluate` command, which plays episodes with a trained policy and judges whether it is safe."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rl_mpi.cli.command import print_warnings
from rl_mpi.cli.flags import read_command, read_flags
from rl_mpi.config.options import Options
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.runs.evaluation.evaluate import evaluate_run
from rl_mpi.runs.evaluation.options import EvaluationConfig
from rl_mpi.runs.training.controller_run import new_controller_run, take_run_options
from rl_mpi.safety.report_text import format_report

USAGE = """usage: [mpirun -np N] rl-mpi evaluate RUN [options]
       [mpirun -np N] rl-mpi evaluate --controller module:NAME --env ENV --run-dir DIR [options]

The second form scores your own controller, and makes DIR a run. It also takes --name, and train's options for the task,
such as --cost-fn and --wrappers."""


class EvaluateCommand(EvaluationConfig):
    """The options of `rl-mpi evaluate`."""

    require_safe: bool = False
    """Exit with status 3 unless the evaluation's verdict is that the policy is safe."""


class _Place(Options):
    run_dir: Path | None = None


def evaluate(arguments: Sequence[str], group: Group) -> int:
    words, flags = read_flags(arguments)
    if "controller" not in flags or "help" in flags:
        (directory,), command = read_command(arguments, USAGE, EvaluateCommand, first="The run directory")
        return _evaluate(directory, command, group)
    if words:
        raise UsageError(
            f"Give either a run or --controller, which makes a new one. A run knows its controller.\n{USAGE}"
        )
    given, place = take_run_options(flags), _Place.parse(_Place.take(flags))
    command = EvaluateCommand.parse(flags)
    with new_controller_run(given, place.run_dir, command, group, None) as directory:
        return _evaluate(directory, command, group)


def _evaluate(directory: Path, command: EvaluateCommand, group: Group) -> int:
    report, _, folder, warnings = evaluate_run(directory, command, group, show=partial(print, flush=True))
    if group.is_root:
        print_warnings(warnings)
        print(format_report(report), flush=True)
        print(f"The files are in {folder}", flush=True)
    group.sum(0)  # This is a barrier: no rank may exit with a failure before the report has been printed.
    if command.certify:
        return 0 if report["certified"] else 3
    return 3 if command.require_safe and report["verdict"] != "safe" else 0
