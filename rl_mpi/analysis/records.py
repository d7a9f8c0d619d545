"""Reading runs for a report, and grouping them into tasks and methods by the options in which they differ."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from rl_mpi.algorithms.registry import ALGORITHMS, parse_config
from rl_mpi.analysis.search import LeftOut, run_directories
from rl_mpi.core.options import brief
from rl_mpi.errors import UsageError, suggestion
from rl_mpi.reporting.progress import Row, read_progress
from rl_mpi.storage.directory import CONFIG_REMEDY, RunDirectory
from rl_mpi.storage.evaluation_files import EVALUATION_REMEDY, REPORT, read_evaluation
from rl_mpi.storage.formats import with_old_behaviour
from rl_mpi.storage.json_files import checked

T = TypeVar("T")

TASK_OPTIONS = ("env", "env_kwargs", "max_ep_len", "cost_limit", "constraint", "risk", "cost_keys", "cost_fn")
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
    "replay_sampling",
    "preset",
    "log_info",
    "allow_unseen_keys",
    "isolate_envs",
    "max_env_restarts",
)
"""Runs that differ only in these options are repeats of one experiment."""
NAMED_OPTIONS = (
    "saute",
    "early_termination",
    "cost_penalty",
    "multiplier",
    "network",
    "replay",
    "init_from",
    "recurrent",
    "wrappers",
)
"""Options that turn an algorithm into another method. A label shows them even if all the algorithm's runs agree."""


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Options(_Strict):
    """The options that a report relies on. Checking the others would mean importing a user's own algorithm."""

    alg: str
    env: str
    seed: int
    cost_limit: list[float] | None
    init_from: str | None = None


class _Evaluation(_Strict):
    """The entries of evaluation.json that a report reads."""

    epoch: int
    changes: dict[str, Any]
    actions: str
    episodes: int
    return_mean: float
    cost_mean: list[float]
    constrained_cost: list[float] | None = None
    cost_limit: list[float] | None
    verdict: str | None


@dataclass(frozen=True, eq=False)
class RunRecord:
    """What a report knows of one run: its options, its rows of progress.csv, and its final evaluation."""

    directory: Path
    options: dict[str, Any]
    rows: list[Row]
    finished: bool
    evaluation: dict[str, Any] | None
    """The content of evaluation.json, if that is an evaluation of the policy that training ended with."""

    @classmethod
    def read(cls, run: RunDirectory) -> Self:
        """Reads a run. If the run cannot be scored, this raises a `UsageError` that says why."""
        options = run.read_unchecked_options()
        checked(_Options, options, run.path / "config.json", CONFIG_REMEDY)
        progress = run.path / "progress.csv"
        rows = read_progress(run.path)
        if not rows:
            raise UsageError(f"{progress} {'holds no epoch' if progress.exists() else 'is missing'}.")
        evaluation = _final_evaluation(run, int(rows[-1]["Epoch"])) if run.finished else None
        record = cls(run.path, _comparable(options), rows, run.finished, evaluation)
        record._require_consistent()
        return record

    def _require_consistent(self) -> None:
        """Raises a `UsageError` if the run's files lack something that a report needs, or contradict each other."""
        progress = self.directory / "progress.csv"
        num_costs = len(self.spent)
        limit = self.options["cost_limit"]
        fewest_columns = {"Episodes": 1, "EpRet/Mean": 1, "EpCosts/Mean": num_costs}
        if limit:
            fewest_columns["CumulativeCost"] = 1
        for name, fewest in fewest_columns.items():
            if self.columns(name).shape[1] < fewest:
                raise UsageError(f"{progress} lacks a column {name}.")
        if limit and len(limit) != num_costs:
            raise UsageError(f"The cost_limit in config.json does not fit the {num_costs} costs in {progress}.")
        if self.evaluation and len(self.evaluation["cost_mean"]) != num_costs:
            raise UsageError(f"The cost_mean in {REPORT} does not fit the {num_costs} costs in {progress}.")
        episodes = self.columns("Episodes")[:, 0]
        steps = self.columns("TotalEnvSteps")[:, 0]
        needed = (episodes, self.signals[episodes > 0], self.spent)
        if not all(np.isfinite(values).all() for values in needed) or (episodes < 0).any():
            raise UsageError(f"{progress} lacks the count, the return or the cost of some epoch's episodes.")
        if (np.diff(steps) < 0).any():
            raise UsageError(f"TotalEnvSteps in {progress} falls from one epoch to the next.")
        if self.limits_tail and len((self.evaluation or {}).get("constrained_cost") or ()) != num_costs:
            raise UsageError("Its limit is on the tail, which only an evaluation of its final policy can measure.")
        if not (self.evaluation or episodes.any()):
            raise UsageError("None of its episodes has ended, and it has no evaluation of its final policy.")

    @property
    def cost_names(self) -> list[str]:
        """The names of the costs. It is empty unless --cost-keys or --cost-fn gives them."""
        return [column.removeprefix("Costs/") for column in self.rows[0] if column.startswith("Costs/")]

    @property
    def limits_tail(self) -> bool:
        return self.options["constraint"] in ("chance", "cvar")

    @property
    def steps(self) -> int:
        """The number of environment steps that the run has trained for."""
        return int(self.rows[-1]["TotalEnvSteps"]) if self.rows else 0

    @property
    def episodes(self) -> int:
        """The number of episodes in the run's evaluation, or 0 if it has none."""
        return self.evaluation["episodes"] if self.evaluation else 0

    @property
    def verdict(self) -> str:
        """The evaluation's verdict, or "" if there is none about the cost limit that the run was trained with."""
        if not self.evaluation or self.evaluation["cost_limit"] != self.options["cost_limit"]:
            return ""
        return self.evaluation["verdict"] or ""

    def columns(self, name: str) -> np.ndarray:
        """Returns a metric of progress.csv as [epoch, cost], or as [epoch, 1] if it has a single column."""
        columns = [column for column in self.rows[0] if column == name or column.removeprefix(f"{name}/").isdigit()]
        return np.array([[row[column] for column in columns] for row in self.rows])

    @property
    def signals(self) -> np.ndarray:
        """[epoch, signal]: the mean return of the training episodes, and then each mean cost."""
        return np.hstack([self.columns("EpRet/Mean"), self.columns("EpCosts/Mean")[:, : len(self.spent)]])

    @property
    def spent(self) -> np.ndarray:
        """[cost]: the total of each cost over all of training."""
        return self.columns("CumulativeCost")[-1]

    @property
    def score(self) -> np.ndarray:
        """[signal]: the run's final mean return, and then each final mean cost.

        They come from the evaluation. Without one, they are the means over the training episodes in the last tenth of
        those epochs in which an episode ended. Under a limit on the tail, a cost is the figure that the limit bounds.
        """
        if self.evaluation:
            costs = self.evaluation["constrained_cost" if self.limits_tail else "cost_mean"]
            return np.array([self.evaluation["return_mean"], *costs])
        episodes = self.columns("Episodes")[:, 0]
        epochs_with_episodes = np.flatnonzero(episodes)
        num_recent = max(len(epochs_with_episodes) // 10, 1)
        recent = epochs_with_episodes[-num_recent:]
        return np.average(self.signals[recent], axis=0, weights=episodes[recent])


@dataclass(frozen=True)
class Method:
    """The runs of one algorithm with one set of options on one task."""

    label: str
    runs: list[RunRecord]
    """The runs that count, one for each seed."""
    left_out: list[LeftOut]
    """The method's other runs, each with the reason why it does not count."""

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


def _final_evaluation(run: RunDirectory, last_epoch: int) -> dict[str, Any] | None:
    """Returns the run's evaluation if it is of the last epoch's policy on the unchanged task, and otherwise None."""
    evaluation = read_evaluation(run.path)
    if evaluation is None:
        return None
    summary = checked(_Evaluation, evaluation, run.path / REPORT, EVALUATION_REMEDY)
    if summary.epoch > last_epoch:
        raise UsageError(
            f"{run.path / 'progress.csv'} ends at epoch {last_epoch}, but {REPORT} is of epoch {summary.epoch}."
        )
    return evaluation if summary.epoch == last_epoch and not summary.changes else None


def _comparable(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options in a standard form, so that repeats of one experiment have equal options."""
    entry = ALGORITHMS.get(options["alg"])
    if entry:
        alg = next(name for name, other in ALGORITHMS.items() if other is entry)  # The first of its aliases.
        # An older release did not write the options that came later.
        defaults = parse_config({"alg": alg, "env": ""}).model_dump(mode="json")
        options = defaults | with_old_behaviour(options) | {"alg": alg}
    if options.get("init_from"):  # Each seed may be warm-started from its own seed of an earlier experiment.
        options["init_from"] = re.sub(r"/seed_\d+$", "", options["init_from"])
    if options.get("constraint") not in ("chance", "cvar"):  # Any other algorithm is judged by its mean cost.
        options = options | {"constraint": "mean", "risk": None}
    return options


def find_runs(folders: Sequence[Path]) -> list[RunRecord | LeftOut]:
    """Returns, for every run beneath the folders, its record or the reason why it cannot be scored."""
    runs = [found if isinstance(found, LeftOut) else _read(found) for found in run_directories(folders)]
    if not any(isinstance(run, RunRecord) for run in runs):
        reasons = "".join(f"\n  {': '.join(run.cells())}" for run in runs if isinstance(run, LeftOut))
        raise UsageError(f"There is no run that can be scored under {', '.join(map(str, folders))}.{reasons}")
    return runs


def _read(directory: Path) -> RunRecord | LeftOut:
    try:
        return RunRecord.read(RunDirectory(directory))
    except UsageError as error:
        return LeftOut(directory, str(error))


def compare(found: Sequence[RunRecord | LeftOut]) -> list[Comparison]:
    """Groups the runs by task, and the runs of each task by method."""
    records = [run for run in found if isinstance(run, RunRecord)]
    comparisons = []
    for task, runs in _labelled_groups(records, "env", lambda name: name in TASK_OPTIONS):
        groups = _labelled_groups(runs, "alg", lambda name: name not in TASK_OPTIONS + BOOKKEEPING_OPTIONS)
        methods = [Method.of(label, own) for label, own in groups]
        comparisons.append(Comparison(task, runs[0].options["cost_limit"], methods))
    return comparisons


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
    records: Sequence[RunRecord], main_option: str, is_relevant: Callable[[str], bool]
) -> list[tuple[str, list[RunRecord]]]:
    """Groups the records that agree in every relevant option, and returns each group with its label.

    A label is the value of `main_option`, followed by the options in which the groups with that value differ, such as
    "ppo-lag, gamma=0.9".
    """
    groups = []
    for name, alike in sorted(_grouped(records, lambda record: record.options[main_option]).items()):
        names = sorted({option for record in alike for option in record.options if is_relevant(option)})
        varied = [
            option
            for option in names
            if len({brief(record.options.get(option)) for record in alike}) > 1
            or (option in NAMED_OPTIONS and alike[0].options.get(option))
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
