"""The `rl-mpi compare` command, which plays two policies on the same episodes."""

from collections.abc import Sequence

from rl_mpi.cli.flags import read_command
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.runs.evaluation.comparison import ComparisonConfig, compare_runs
from rl_mpi.safety.report_text import aligned

USAGE = "usage: [mpirun -np N] rl-mpi compare RUN OTHER [options]"
_LINE = (
    "{first:.5g} against {second:.5g}, a difference of {difference:+.4g}  "
    "(95% interval {interval[0]:+.4g} to {interval[1]:+.4g})"
)


def compare(arguments: Sequence[str], group: Group) -> int:
    runs, options = read_command(arguments, USAGE, ComparisonConfig, first="The two run directories", several=True)
    if len(runs) != 2:
        raise UsageError(f"Give two run directories, not {len(runs)}.\n{USAGE}")
    result = compare_runs(runs[0], runs[1], options, group)
    if group.is_root:
        names = ["return", *(f"cost {name}" for name in result["cost_names"] or [""] * len(result["costs"]))]
        rows = [
            (name, _LINE.format(**own)) for name, own in zip(names, [result["return"], *result["costs"]], strict=True)
        ]
        print(f"{runs[0]} against {runs[1]}, on the same {options.episodes:,} episodes:", *aligned(rows), sep="\n")
    return 0
