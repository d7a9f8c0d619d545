"""The `rl-mpi train` command, which starts a new run or resumes one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.registry import ALGORITHMS, lookup, parse_config
from rl_mpi.cli.command import print_warnings
from rl_mpi.cli.flags import HelpWanted, grouped_help, help_page, read_flags, refuse_words, value_text
from rl_mpi.config.options import flag
from rl_mpi.config.resolver import DEFAULT
from rl_mpi.errors import NoEffectError, UsageError, suggestion
from rl_mpi.mpi_tools import Group
from rl_mpi.runs.storage.config_file import Start, read_start
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.training import launch
from rl_mpi.runs.training.dry_run import DryRun
from rl_mpi.runs.training.job import JobOptions

USAGE = """
usage: [mpirun -np N] rl-mpi train --alg ALG --env ENV [options]
       [mpirun -np N] rl-mpi train --resume RUN [--total-steps N]

`rl-mpi list` names the algorithms and the built-in tasks.
`--alg ALG --help` lists all options of that algorithm, and `--help all` those that every algorithm has.
A recipe may replace a default in brackets. `--dry-run` shows the values that a run would really use.
"""
_MAIN_OPTIONS = {
    "What to train": ("alg", "env", "env_kwargs", "max_ep_len", "total_steps", "seed"),
    "The limit": ("cost_limit", "cost_keys", "cost_fn", "cost_bound", "certify", "require_safe"),
    "The method": ("preset", "num_envs", "hidden_sizes"),
    "What to start from": ("controller", "dataset", "init_from"),
    "The job": ("run_dir", "config", "resume", "max_time", "track", "dry_run"),
}


class TrainCommand(JobOptions):
    """The options of `rl-mpi train` that are not part of an algorithm's config."""

    run_dir: Path | None = None
    """A new or empty directory for the run. If unset, it is runs/<env>/<alg>/<timestamp>/seed_<n>."""
    config: Path | None = None
    """A YAML file of options, or a run's config.json. A flag on the command line overrides the file."""
    resume: Path | None = None
    """The directory of a run to continue from its last checkpoint, on any number of ranks up to its --num-envs."""
    dry_run: bool = False
    """Check the options and the task as training would, print each value with its source, and write nothing."""


class _AnyRun(TrainCommand, AlgorithmConfig):
    """The options of the command and of all algorithms."""


def train(arguments: Sequence[str], group: Group) -> int:
    words, flags = read_flags(arguments)
    if "help" in flags:
        if "alg" in flags or flags["help"] == "all":
            raise HelpWanted(help_page(USAGE, [TrainCommand, _config_class(flags)]))
        raise HelpWanted(grouped_help(USAGE, _AnyRun, _MAIN_OPTIONS))
    refuse_words(words)
    command_flags = TrainCommand.take(flags)  # What remains in `flags` is for the algorithm's config.
    command = TrainCommand.parse(command_flags)
    if command.resume:
        if command.run_dir or command.config:
            raise UsageError("--resume continues a run in its own directory; leave out --run-dir and --config.")
        if command.dry_run:
            raise UsageError("--dry-run checks a new run; leave out --resume, or pass its config.json as --config.")
        launch.resume(command.resume, flags, command, group)
        return _exit_status(command.resume, group)
    config_path, start = command.config, Start(flags, chosen=flags)
    if config_path:
        start = group.on_root(lambda: read_start(config_path, flags))
        # The file may hold options of the command as well as of the algorithm. Flags override both kinds.
        command_names = ("run_dir", *JobOptions.model_fields)
        command_from_file = {name: start.options.pop(name) for name in command_names if name in start.options}
        command = TrainCommand.parse(command_from_file | command_flags)
    _refuse_mistyped(start.options)
    try:
        if command.dry_run:
            group.on_root(lambda: _dry_run(start, command, group.size))
            return 0
        return _exit_status(launch.start(start, command, group, run_dir=command.run_dir), group)
    except NoEffectError as error:
        if config_path:
            raise UsageError(f"{error} Note that {config_path} sets options too.") from error
        raise


def _exit_status(directory: Path, group: Group) -> int:
    """Collective. It is 3 if the run was trained with --certify and no policy passed, and otherwise 0."""
    run = RunDirectory(directory)
    return 3 if group.on_root(lambda: parse_config(run.read_options()).certify and not run.is_certified) else 0


def _dry_run(start: Start, command: TrainCommand, ranks: int) -> None:
    dry_run = DryRun()
    config = dry_run.resolve(start.options, command, ranks, start.sources)
    dry_run.check(config, command, ranks)
    if command.run_dir:
        run = RunDirectory(command.run_dir)
        if run.path.is_dir():
            run.require_empty()
    print_warnings(dry_run.warnings)
    sources = config.sources
    for name in sorted(sources, key=lambda name: (sources[name] == DEFAULT, name)):
        print(f"{name:<26} {value_text(getattr(config, name)):<24} {sources[name]}")
    print(f"{config.alg} can train on {config.subject} with these options. Nothing was written.", flush=True)


def _config_class(flags: dict[str, Any]) -> type[AlgorithmConfig]:
    """Returns the config of the algorithm that --alg names, or without --alg the options that all algorithms share."""
    return lookup(flags["alg"]).config if "alg" in flags else AlgorithmConfig


def _refuse_mistyped(flags: dict[str, Any]) -> None:
    """Refuses a flag that no algorithm has, and suggests the closest known one.

    The algorithm's config would refuse it too. But it cannot suggest this command's own flags, and it is not known
    which config to ask if --alg itself is mistyped.
    """
    known = {*TrainCommand.model_fields, *_config_class(flags).model_fields}
    for name in sorted(flags.keys() - known):
        if not any(name in entry.config.model_fields for entry in ALGORITHMS.values()):
            raise UsageError(f"Unknown option {flag(name)}.{suggestion(flag(name), map(flag, known))}")
