"""The `rl-mpi play` command, which shows a trained policy in a window or writes a video of it."""

from collections.abc import Sequence
from pathlib import Path

from rl_mpi.cli.command import print_warnings, require_alone
from rl_mpi.cli.flags import read_command
from rl_mpi.config.options import Count, Natural
from rl_mpi.envs.isolation.processes import ending_simulator_processes
from rl_mpi.envs.watchdog import watchdog
from rl_mpi.kernels.threads import one_math_thread
from rl_mpi.mpi_tools import Group
from rl_mpi.policies.video import Video, show_in_window, write_video
from rl_mpi.runs.evaluation.options import PlayedOptions, WatchedOptions
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.policies import load_saved_policy

USAGE = "usage: rl-mpi play RUN [--out FILE.gif] [options]"


class PlayCommand(WatchedOptions, PlayedOptions):
    """The options of `rl-mpi play`."""

    out: Path | None = None
    """A .gif or .mp4 file to write. If unset, the episodes are shown in a window."""
    episodes: Count = 1
    """How many episodes to play."""
    seed: Natural = 0
    """The seed of the episodes. It gives the same episodes as an evaluation with this seed."""


@one_math_thread()
def play(arguments: Sequence[str], group: Group) -> int:
    (directory,), command = read_command(arguments, USAGE, PlayCommand, first="The run directory")
    require_alone(group, "A policy is played by one process")
    saved = load_saved_policy(RunDirectory(directory), command.checkpoint, group).for_limit(command.cost_limit)
    with ending_simulator_processes(), watchdog(command.env_timeout, "Playing", saved.config.env):
        task = command.load_task(saved, rendered=True)
        print_warnings(task.warnings)
        is_sampled = saved.samples(command.stochastic)
        video = Video(saved.actor, task, saved.cost_limit, command.episodes, command.seed, is_sampled)
        if command.out:
            write_video(video, command.out.expanduser())
            print(f"Wrote {command.out}")
        else:
            show_in_window(video)
    return 0
