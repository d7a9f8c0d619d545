"""Reading a sweep file, and expanding it into its runs.

The file is one block. A block holds options, and may also hold a `grid`, which maps options to lists of values, and
`cases`, which is a list of further blocks. The runs of a block are all combinations of one case and one value from each
list of the grid. This block has four runs:

    env: SafetyFuel-v0
    grid: {seed: [0, 1]}
    cases: [{alg: cpo}, {alg: ppo-lag}]
"""

import itertools
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_mpi.algorithms.registry import parse_config
from rl_mpi.config.options import Count, Options, brief
from rl_mpi.errors import UsageError, suggestion
from rl_mpi.runs.storage.config_file import as_options, overridden, read_config_file
from rl_mpi.runs.training.dry_run import DryRun
from rl_mpi.runs.training.job import JobOptions
from rl_mpi.user_code.names import file_name

MOST_RUNS = 10_000
MOST_CHARACTERS = 20_000_000
"""The largest size that the options of all runs together may have, written as JSON."""
DEEPEST_NESTING = 8
_FROM_GRID = "grid"
"""Under this key, the options that a run has chosen hold the names of those which came from a grid."""


class SweepJobOptions(JobOptions):
    """The options of the process that trains a run, as opposed to those of the run itself."""

    ranks: Count = 1
    """How many ranks train each run. Each rank takes one core."""


class _OutputOptions(Options):
    out: Path


@dataclass(frozen=True)
class SweepRun:
    """One run of a sweep."""

    options: dict[str, Any]
    """The run's options, as JSON values. It holds only those that the sweep file gives, and no defaults."""
    job: SweepJobOptions
    out: Path
    """The directory of the whole sweep."""
    name: Path
    """The run's path within `out`: <env>/<algorithm and varied options>/seed_<n>."""

    @property
    def directory(self) -> Path:
        return self.out / self.name


def read_sweep(path: Path, out: Path | None) -> list[SweepRun]:
    """Returns the runs that a sweep file lists. If the options of any run are wrong, the whole file is refused.

    `out` is the directory for the runs. If it is None, the file's own `out` is used, or else runs/<the file's name>.
    """
    block = read_config_file(path)
    block.pop("slurm", None)  # `--slurm` reads it.
    from_file = _OutputOptions.parse({"out": block.pop("out", Path("runs", path.stem))})
    choices = list(itertools.islice(_expand(block, depth=0), MOST_RUNS + 1))
    if len(choices) > MOST_RUNS:
        raise UsageError(f"{path} has more than {MOST_RUNS} runs; split it.")
    sizes = itertools.accumulate(len(json.dumps(choice)) for choice in choices)
    if any(size > MOST_CHARACTERS for size in sizes):
        raise UsageError(f"The options of all runs in {path} exceed {MOST_CHARACTERS:,} characters; split it.")
    runs: dict[Path, SweepRun] = {}
    for shared, chosen in choices:
        from_grid = chosen.pop(_FROM_GRID)
        try:
            run = _sweep_run(_merged(shared, chosen), chosen, from_grid, (out or from_file.out).expanduser())
        except UsageError as error:
            raise UsageError(f"In {path}, with {json.dumps(chosen, default=str)}: {error}") from error
        if run.name in runs:
            raise UsageError(f"{path} lists the run {run.name} twice.")
        runs[run.name] = run
    return list(runs.values())


def _expand(block: Mapping[str, Any], depth: int) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yields two dicts for each run: the options that the block shares, and those that its grid and cases choose."""
    shared = dict(block)
    grid = shared.pop("grid", {})
    cases = shared.pop("cases", None)
    if "slurm" in shared:
        raise UsageError("`slurm` applies to the whole sweep, so it must stand at the top of the file.")
    for name, value in shared.items():
        if isinstance(value, dict | list):
            nearest = suggestion(name, ("grid", "cases", "slurm"))
            if nearest:
                raise UsageError(f"Unknown key {name}.{nearest}")
    if not (isinstance(grid, dict) and all(isinstance(values, list) and values for values in grid.values())):
        raise UsageError("`grid` must hold lines of the form `option: [value, value]`.")
    if cases is not None and not (isinstance(cases, list) and cases and all(isinstance(c, dict) for c in cases)):
        raise UsageError("`cases` must be a list of blocks, such as `- {alg: cpo, target_kl: 0.01}`.")
    if depth == DEEPEST_NESTING:
        raise UsageError(f"`cases` may be nested {DEEPEST_NESTING - 1} deep at most.")
    expanded_cases: Iterable[dict[str, Any]] = [{}]
    if cases:
        expanded_cases = (_merged(*choice) for case in cases for choice in _expand(as_options(case), depth + 1))
    for case in expanded_cases:
        for values in itertools.product(*grid.values()):
            grid_point = as_options(dict(zip(grid, values, strict=True)))
            set_twice = sorted(grid_point.keys() & case.keys())
            if set_twice:
                raise UsageError(f"{set_twice[0]} is set both by a `grid` and by one of the `cases` beside it.")
            yield shared, _merged(case | grid_point, {_FROM_GRID: dict.fromkeys(grid_point)})


def _merged(outer: dict[str, Any], inner: dict[str, Any]) -> dict[str, Any]:
    """Merges two sets of options, of which the inner ones win. Dicts, such as `env_kwargs`, merge entry by entry."""
    merged_dicts = {
        name: outer[name] | inner[name]
        for name in outer.keys() & inner.keys()
        if isinstance(outer[name], dict) and isinstance(inner[name], dict)
    }
    return overridden(outer, inner) | merged_dicts


def check_runs(runs: Collection[SweepRun], all_runs: Iterable[SweepRun], *, on_this_host: bool = True) -> list[str]:
    """Checks `runs` as training would, without training, and returns the warnings that training would give.

    `all_runs` is the whole sweep, whose directories may be referred to although they do not exist yet. Unless the
    runs are `on_this_host`, its memory is not checked.
    """
    dry_run = DryRun(directories_to_come=[run.directory for run in all_runs], on_this_host=on_this_host)
    for run in runs:
        try:
            dry_run.check(dry_run.resolve(run.options, run.job, run.job.ranks), run.job, run.job.ranks)
        except UsageError as error:
            raise UsageError(f"In {run.name}: {error}") from error
    return dry_run.warnings


def _sweep_run(values: dict[str, Any], chosen: Mapping[str, Any], from_grid: Collection[str], out: Path) -> SweepRun:
    """Validates the options of one run, and names the run after those that the grid and the cases have `chosen`.

    A case's `name` stands for the algorithm and for the options of the cases, but not for those that come `from_grid`.
    """
    job = SweepJobOptions.parse(SweepJobOptions.take(values))
    config = parse_config(values)
    options = config.model_dump(mode="json", exclude_unset=True)
    name = config.name if "name" in chosen else None
    labelled = set(from_grid) - {"name"} if name else chosen.keys() - {"alg"}
    varied = sorted(labelled & options.keys() - {"env", "seed"})
    method = ",".join([name or config.alg, *(f"{option}={brief(options[option])}" for option in varied)])
    return SweepRun(options, job, out, Path(file_name(config.subject), file_name(method), f"seed_{config.seed}"))
