"""Grouping runs into tasks and methods, by the options in which they differ."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from rl_mpi.config.options import brief
from rl_mpi.errors import UsageError, suggestion
from rl_mpi.studies.analysis.records import RunRecord
from rl_mpi.studies.analysis.search import LeftOut

T = TypeVar("T")

TASK_OPTIONS = (
    "env",
    "env_kwargs",
    "vector_entry_point",
    "wrappers",
    "max_ep_len",
    "early_termination",
    "cost_limit",
    "constraint",
    "risk",
    "cost_keys",
    "cost_fn",
)
"""The options that define a task. Runs are compared with each other only if they agree in these."""
BOOKKEEPING_OPTIONS = (
    "seed",
    "save_freq",
    "keep_freq",
    "video_freq",
    "log_graph",
    "check_freq",
    "eval_episodes",
    "eval_freq",
    "track",
    "log_info",
    "allow_unseen_keys",
    "isolate_envs",
    "max_env_restarts",
)
"""Runs that differ only in these options are repeats of one experiment."""
NAMED_OPTIONS = (
    "controller",
    "shield",
    "saute",
    "simmer",
    "early_termination",
    "cost_penalty",
    "multiplier",
    "network",
    "replay",
    "init_from",
    "dataset",
    "recurrent",
    "wrappers",
    "observation_wrappers",
)
"""Options that make another method of an algorithm, or another task. A label shows them even if all its runs agree."""
_CODE = "_code"
"""Added to the name of an option, this names the hash of its code, where the runs have several versions of that."""


@dataclass(frozen=True)
class Method:
    """The runs of one algorithm with one set of options on one task."""

    label: str
    runs: list[RunRecord]
    """The runs that count, one for each seed."""
    left_out: list[LeftOut]
    """The method's other runs, each with the reason why it does not count."""

    @property
    def has_range(self) -> bool:
        return bool(self.runs[0].options.get("cost_limit_range"))

    @classmethod
    def of(cls, label: str, runs: Sequence[RunRecord]) -> Self:
        """Chooses one run for each seed.

        A second run of the same seed is no further evidence, so only the run that got furthest counts. A run whose log
        has fewer costs than another's is left out too.
        """
        furthest_first = sorted(runs, key=lambda run: (run.finished, run.steps, run.episodes), reverse=True)
        num_costs = max(len(run.spent) for run in runs)
        seeds: dict[int, RunRecord] = {}
        left_out = []
        for run in furthest_first:
            seed = run.options["seed"]
            if len(run.spent) < num_costs:
                reason = f"Its progress.csv has {len(run.spent)} costs, where another seed's has {num_costs}."
                left_out.append(LeftOut(run.directory, reason))
            elif seed in seeds:
                reason = f"It is a second run of seed {seed}, and a seed counts once. {seeds[seed].directory} counts."
                left_out.append(LeftOut(run.directory, reason))
            else:
                seeds[seed] = run
        return cls(label, [seeds[seed] for seed in sorted(seeds)], left_out)


@dataclass(frozen=True)
class Comparison:
    """The methods that were run on one task."""

    label: str
    limit: list[float] | None
    methods: list[Method]


def compare(found: Sequence[RunRecord | LeftOut], same_code: Collection[str] = ()) -> list[Comparison]:
    """Groups the runs by task, and the runs of each task by method.

    The versions of the user's code whose hashes begin as in `same_code` count as one.
    """
    records = _with_versions([run for run in found if isinstance(run, RunRecord)], tuple(same_code))
    comparisons = []
    for task, runs in _labelled_groups(records, _task_name, _defines_task):
        groups = _labelled_groups(runs, _method_name, _defines_method)
        methods = [Method.of(label, own) for label, own in groups]
        comparisons.append(Comparison(task, runs[0].options["cost_limit"], methods))
    return comparisons


def by_limit(comparisons: Sequence[Comparison]) -> list[tuple[str, list[Comparison]]]:
    """Returns each set of tasks that differ only in the limit of their one cost, in order, and with a label.

    A task on its own is such a set if some method has a range of limits.
    """
    task_of = {task.methods[0].runs[0]: task for task in comparisons if task.limit and len(task.limit) == 1}
    groups = _labelled_groups(list(task_of), _task_name, lambda name: _defines_task(name) and name != "cost_limit")
    sets = ((label, [task_of[run] for run in runs]) for label, runs in groups)
    return [
        (label, sorted(tasks, key=lambda task: task.limit or []))
        for label, tasks in sets
        if len(tasks) > 1 or any(method.has_range for method in tasks[0].methods)
    ]


def _defines_task(option: str) -> bool:
    return option in TASK_OPTIONS or option.removesuffix(_CODE) in TASK_OPTIONS


def _defines_method(option: str) -> bool:
    return not _defines_task(option) and option not in BOOKKEEPING_OPTIONS


def _with_versions(records: Sequence[RunRecord], same_code: tuple[str, ...]) -> list[RunRecord]:
    """Adds an option such as `alg_code` to the runs in which one value of `alg` stands for several versions of code."""

    def version(record: RunRecord, option: str) -> str:
        of_jobs = record.code.get(option, "unknown").split("+")
        return "+".join(dict.fromkeys(same_code[0] if own.startswith(same_code) else own for own in of_jobs))

    added: dict[RunRecord, dict[str, str]] = defaultdict(dict)
    for option in {option for record in records for option in record.code}:
        by_value = defaultdict(list)
        for record in records:
            by_value[brief(record.options.get(option))].append(record)
        for alike in by_value.values():
            if len({version(record, option) for record in alike}) > 1:
                for record in alike:
                    added[record][option + _CODE] = version(record, option)
    return [replace(record, options=record.options | added[record]) for record in records]


def has_versions(comparisons: Sequence[Comparison]) -> bool:
    """Returns whether any runs are kept apart by their code."""
    runs = (run for task in comparisons for method in task.methods for run in method.runs)
    return any(option + _CODE in run.options for run in runs for option in run.code)


def _task_name(record: RunRecord) -> str:
    return record.options["env"]


def _method_name(record: RunRecord) -> str:
    """A preset is part of the name, and so is a range of limits. So the options that they set need not be listed."""
    preset, ends = record.options.get("preset"), record.options.get("cost_limit_range")
    name = record.options["alg"] + (f", preset={brief(preset)}" if preset else "")
    return record.name or name + (f", limits {' to '.join(f'{end:g}' for end in ends)}" if ends else "")


def renamed(comparisons: Sequence[Comparison], names: Mapping[str, str]) -> list[Comparison]:
    """Returns the comparisons with new labels for tasks and methods. `names` maps old labels to new ones."""
    labels = {task.label for task in comparisons} | {method.label for task in comparisons for method in task.methods}
    unknown = [name for name in names if name not in labels]
    if unknown:
        raise UsageError(f"--rename: no task or method is called {unknown[0]}.{suggestion(unknown[0], labels)}")
    if len({names.get(label, label) for label in labels}) < len(labels):
        raise UsageError("--rename would give two tasks or methods the same name.")
    return [
        Comparison(
            names.get(task.label, task.label),
            task.limit,
            [replace(method, label=names.get(method.label, method.label)) for method in task.methods],
        )
        for task in comparisons
    ]


def _labelled_groups(
    records: Sequence[RunRecord], name_of: Callable[[RunRecord], str], is_relevant: Callable[[str], bool]
) -> list[tuple[str, list[RunRecord]]]:
    """Groups the records that agree in every relevant option, and returns each group with its label.

    A label is a record's name, followed by the options in which the groups with that name differ, such as
    "ppo-lag, gamma=0.9".
    """
    groups = []
    for name, alike in sorted(_grouped(records, name_of).items()):
        names = sorted({option for record in alike for option in record.options if is_relevant(option)})
        varied = [
            option
            for option in names
            if len({brief(record.options.get(option)) for record in alike}) > 1
            or (option in NAMED_OPTIONS and alike[0].options.get(option) and name != alike[0].name)
            or any(option == named + _CODE for record in alike for named in record.code)
            or (option in ("constraint", "risk") and alike[0].limits_tail)
        ]

        def label(record: RunRecord, name: str = name, varied: list[str] = varied) -> str:
            return ", ".join([name, *(f"{option}={brief(record.options.get(option))}" for option in varied)])

        groups += sorted(_grouped(alike, label).items())
    return groups


def _grouped(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
