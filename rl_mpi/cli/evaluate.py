"""The evaluate command."""

from collections.abc import Sequence
from pathlib import Path

from rl_mpi.cli.flags import help_page, read_flags, refuse_words
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.runs.evaluation import EvaluationConfig, evaluate_run
from rl_mpi.runs.safety import format_report

USAGE = "usage: [mpirun -np N] python -m rl_mpi.evaluate RUN [options]"


class EvaluateCommand(EvaluationConfig):
    require_safe: bool = False
    """Exit with status 3 unless the verdict is safe."""


def evaluate(arguments: Sequence[str], group: Group) -> int:
    words, flags = read_flags(arguments)
    if "help" in flags:
        if group.is_root:
            print(help_page(USAGE, [EvaluateCommand]))
        return 0
    if not words:
        raise UsageError(f"The run directory must come first.\n{USAGE}")
    refuse_words(words[1:])
    command = EvaluateCommand.parse(flags)
    report = evaluate_run(Path(words[0]), command, group)
    if group.is_root:
        print(format_report(report), flush=True)
    group.sum(0)  # No rank may exit with a failure before the report is out.
    return 3 if command.require_safe and report["verdict"] != "safe" else 0
