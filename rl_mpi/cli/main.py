"""The `rl-mpi` program, which hands its arguments to the command that the first one names."""

import sys
from collections.abc import Sequence
from pathlib import Path

from rl_mpi.cli.command import Command, run_command
from rl_mpi.cli.compare import compare
from rl_mpi.cli.doctor import doctor
from rl_mpi.cli.evaluate import evaluate
from rl_mpi.cli.export import export
from rl_mpi.cli.flags import HelpWanted
from rl_mpi.cli.listing import list_known
from rl_mpi.cli.play import play
from rl_mpi.cli.report import report
from rl_mpi.cli.sweep import sweep
from rl_mpi.cli.train import train
from rl_mpi.cli.trust import trust
from rl_mpi.cli.tune import tune
from rl_mpi.errors import UsageError, suggestion
from rl_mpi.mpi_tools import Group

COMMANDS: dict[str, tuple[Command, str]] = {
    "train": (train, "Train a policy, or resume a run"),
    "evaluate": (evaluate, "Play episodes, and judge whether a policy is safe"),
    "compare": (compare, "Play two policies on the same episodes"),
    "sweep": (sweep, "Train all the runs that a YAML file lists"),
    "tune": (tune, "Search for the options with the best return within the limit"),
    "report": (report, "Compare runs in tables, figures and a web page"),
    "play": (play, "Show a policy in a window, or write a video"),
    "export": (export, "Write a policy as an ONNX file"),
    "trust": (trust, "Agree to run the code that someone else's run names"),
    "list": (list_known, "List the algorithms and tasks"),
    "doctor": (doctor, "Check the installation and MPI, or check a task"),
}
USAGE = "\n".join(
    ["usage: rl-mpi COMMAND [--help]", "", *(f"  {name:<10}{text}" for name, (_, text) in COMMANDS.items())]
)


def dispatch(arguments: Sequence[str], group: Group) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        raise HelpWanted(USAGE)
    if arguments[0] not in COMMANDS:
        raise UsageError(f"Unknown command {arguments[0]}.{suggestion(arguments[0], COMMANDS)}\n{USAGE}")
    command, _ = COMMANDS[arguments[0]]
    return command(arguments[1:], group)


def main() -> int:
    sys.path.insert(0, str(Path.cwd()))  # As `python -m` does, so that module:NAME finds the user's files.
    return run_command(dispatch)
