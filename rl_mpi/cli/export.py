"""The `rl-mpi export` command, which writes a trained policy as an ONNX file."""

from collections.abc import Sequence
from pathlib import Path

from rl_mpi.cli.command import require_alone
from rl_mpi.cli.flags import read_command
from rl_mpi.mpi_tools import Group
from rl_mpi.policies.onnx_export import export_onnx
from rl_mpi.runs.evaluation.options import CheckpointOptions
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.policies import load_saved_policy

USAGE = "usage: rl-mpi export RUN [--out FILE.onnx] [options]"


class ExportCommand(CheckpointOptions):
    """The options of `rl-mpi export`."""

    out: Path | None = None
    """The ONNX file to write. If unset, it is the run's policy.onnx, or with --cost-limit 5, its policy_5.onnx."""


def export(arguments: Sequence[str], group: Group) -> int:
    (directory,), command = read_command(arguments, USAGE, ExportCommand, first="The run directory")
    require_alone(group, "A policy is exported by one process")
    run = RunDirectory(directory)
    saved = load_saved_policy(run, command.checkpoint, group).for_limit(command.cost_limit)
    if command.out is None:
        run.require_writable("Export to another place with --out FILE.onnx.")
    limits = command.cost_limit if command.cost_limit and saved.serves_other_limits else ()
    path = (command.out or run.path / f"policy{''.join(f'_{limit:g}' for limit in limits)}.onnx").expanduser()
    export_onnx(saved, path, stochastic=command.stochastic)
    print(f"Wrote {path}")
    if controller := saved.config.controller:
        print(
            f"It lacks the controller {controller}. Run that at every step, and pass its action as controller_action."
        )
    return 0
