"""Runs as a report sees them, grouped into tasks and methods by what differs in their configs."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from rl_mpi.algorithms.registry import ALGORITHMS, parse_config
from rl_mpi.errors import UsageError, suggestion
from rl_mpi.options import brief
from rl_mpi.runs.directory import RunDirectory
from rl_mpi.runs.progress import Row, read_progress

log = logging.getLogger(__name__)
T = TypeVar("T")

TASK_OPTIONS = ("env", "env_kwargs", "max_ep_len", "cost_limit")
UNSEEN_OPTIONS = (
    "seed",
    "save_freq",
    "keep_freq",
    "video_freq",
    "log_graph",
    "check_freq",
    "eval_episodes",
    "eval_freq",
)
"""Runs that differ only in these are repeats of one experiment."""
NAMED_OPTIONS = ("saute", "early_termination", "cost_penalty", "multiplier", "network", "replay", "init_from")
"""With one of these an algorithm is another method, so its label shows it even if all its runs have it."""


@dataclass(frozen=True)
class Record:
    options: dict[str, Any]
    rows: list[Row]
    finished: bool
    evaluation: dict[str, Any] | None
    """Only one of the policy that training ended with."""

    @classmethod
    def read(cls, run: RunDirectory) -> Self:
        rows, path = read_progress(run.path), run.path / "evaluation.json"
        try:
            evaluation = json.loads(path.read_bytes()) if run.finished and path.exists() else None
            is_final = evaluation and rows and evaluation["epoch"] == rows[-1]["Epoch"] and not evaluation["changes"]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"Cannot read {path} as an evaluation: {error!r}.") from error
        return cls(_comparable(run.read_options()), rows, run.finished, evaluation if is_final else None)

    @property
    def steps(self) -> int:
        return int(self.rows[-1]["TotalEnvSteps"]) if self.rows else 0

    @property
    def episodes(self) -> int:
        """Of its evaluation."""
        return self.evaluation["episodes"] if self.evaluation else 0

    @property
    def verdict(self) -> str:
        """Its evaluation's, if that judged by the limit that it was trained for."""
        judged = self.evaluation and self.evaluation["cost_limit"] == self.options["cost_limit"]
        return (self.evaluation and judged and self.evaluation["verdict"]) or ""

    def columns(self, name: str) -> np.ndarray:
        """[epoch, cost], or [epoch, 1] for a column that is not by cost."""
        names = [own for own in self.rows[0] if own == name or own.removeprefix(f"{name}/").isdigit()]
        return np.array([[row[own] for own in names] for row in self.rows])

    @property
    def signals(self) -> np.ndarray:
        """[epoch, signal]: the mean return of the training episodes, and then each mean cost."""
        return np.hstack([self.columns("EpRet/Mean"), self.columns("EpCosts/Mean")[:, : len(self.spent)]])

    @property
    def spent(self) -> np.ndarray:
        """Each cost, over all of training."""
        return self.columns("CumulativeCost")[-1]

    @property
    def score(self) -> np.ndarray:
        """[signal]. Without an evaluation, over the last tenth of the epochs in which episodes ended."""
        if self.evaluation:
            return np.array([self.evaluation["return_mean"], *self.evaluation["cost_mean"]])
        episodes = self.columns("Episodes")[:, 0]
        recent = np.flatnonzero(episodes)[-max(int(np.count_nonzero(episodes)) // 10, 1) :]
        return np.average(self.signals[recent], axis=0, weights=episodes[recent])

    @property
    def has_score(self) -> bool:
        return bool(self.evaluation or any(row["Episodes"] for row in self.rows))


@dataclass(frozen=True)
class Method:
    label: str
    runs: list[Record]
    """One for each seed."""


@dataclass(frozen=True)
class Comparison:
    """The methods that were run on one task."""

    label: str
    limit: list[float] | None
    methods: list[Method]


def _comparable(options: dict[str, Any]) -> dict[str, Any]:
    """Without the differences that make no other experiment."""
    if entry := ALGORITHMS.get(options["alg"]):
        alg = next(name for name, other in ALGORITHMS.items() if other is entry)
        # An older release did not write the options that came later.
        options = parse_config({"alg": alg, "env": ""}).model_dump(mode="json") | options | {"alg": alg}
    if options.get("init_from"):  # Each seed may start from its own forerunner.
        options["init_from"] = re.sub(r"/seed_\d+$", "", options["init_from"])
    return options


def find_runs(folders: Sequence[Path]) -> list[Record]:
    for folder in (folder for folder in folders if not folder.is_dir()):
        raise UsageError(f"{folder} is not a directory.")
    links = [path for folder in folders for path in folder.rglob("*") if path.is_symlink()]
    paths = {file.parent.resolve() for folder in (*folders, *links) for file in folder.rglob("progress.csv")}
    records = [Record.read(run) for run in map(RunDirectory, sorted(paths)) if run.exists()]
    if not any(record.has_score for record in records):
        raise UsageError(f"There is no run with a finished episode under {', '.join(map(str, folders))}.")
    return records


def compare(records: Sequence[Record]) -> list[Comparison]:
    comparisons = []
    for task, runs in _labelled(records, "env", lambda name: name in TASK_OPTIONS):
        methods = []
        for label, own in _labelled(runs, "alg", lambda name: name not in TASK_OPTIONS + UNSEEN_OPTIONS):
            # A second run of one seed is no further evidence. The one that got furthest stands.
            seeds = {run.options["seed"]: run for run in sorted(own, key=lambda run: (run.finished, run.steps))}
            if len(seeds) < len(own):
                log.warning("%s on %s has several runs of one seed; each seed counts once.", label, task)
            if any(run.has_score for run in own):
                methods.append(Method(label, [seeds[seed] for seed in sorted(seeds)]))
            else:
                log.warning("%s on %s is left out, since none of its episodes has ended.", label, task)
        comparisons += [Comparison(task, runs[0].options["cost_limit"], methods)] if methods else []
    return comparisons


def renamed(comparisons: Sequence[Comparison], names: Mapping[str, str]) -> list[Comparison]:
    """With the labels of tasks and methods that `names` lists replaced."""
    labels = {task.label for task in comparisons} | {method.label for task in comparisons for method in task.methods}
    for unknown in (name for name in names if name not in labels):
        raise UsageError(f"--rename: no task or method is called {unknown}.{suggestion(unknown, labels)}")
    if len({names.get(label, label) for label in labels}) < len(labels):
        raise UsageError("--rename would give two tasks or methods the same name.")
    return [
        Comparison(
            names.get(task.label, task.label),
            task.limit,
            [Method(names.get(m.label, m.label), m.runs) for m in task.methods],
        )
        for task in comparisons
    ]


def _labelled(records: Sequence[Record], head: str, counts: Callable[[str], bool]) -> list[tuple[str, list[Record]]]:
    """Groups that agree in the options that count. A label is the option `head`, and what its groups differ in."""
    groups = []
    for name, alike in sorted(_grouped(records, lambda record: record.options[head]).items()):
        names = sorted({option for record in alike for option in record.options if counts(option)})
        varied = [
            option
            for option in names
            if len({brief(record.options.get(option)) for record in alike}) > 1
            or (option in NAMED_OPTIONS and alike[0].options.get(option))
        ]

        def label(record: Record, name: str = name, varied: list[str] = varied) -> str:
            return ", ".join([name, *(f"{option}={brief(record.options.get(option))}" for option in varied)])

        groups += sorted(_grouped(alike, label).items())
    return groups


def _grouped(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
