"""Reading runs for a report."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from rl_mpi.algorithms.registry import ALGORITHMS
from rl_mpi.errors import UsageError
from rl_mpi.runs.logs.frontier import Frontier
from rl_mpi.runs.logs.progress import Row, read_progress
from rl_mpi.runs.storage.certificate_files import CERTIFICATE
from rl_mpi.runs.storage.directory import CONFIG_REMEDY, RunDirectory
from rl_mpi.runs.storage.evaluation_files import EVALUATION_REMEDY, REPORT, read_evaluation
from rl_mpi.runs.storage.json_files import checked, read_json
from rl_mpi.studies.analysis.search import LeftOut, run_directories
from rl_mpi.tasks.options import TaskOptions
from rl_mpi.user_code.fingerprints import DIGITS

_REPORTED_COLUMNS = re.compile(r"Episodes|EpRet/Mean|EpLen/.*|(EpCosts/Mean|CumulativeCost)(/\d+)?|Costs/.*")
_OBSERVATION_WRAPPER = re.compile(
    r"gymnasium\.wrappers[:.](Dtype|Flatten|FrameStack|Grayscale|Normalize|Rescale|Reshape|Resize|TimeAware)Observation\b"
)
"""These only present the observations in another form, so they belong to the method. Any other may change the task."""


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Options(_Strict):
    """The options that a report relies on. Checking the others would mean importing a user's own algorithm."""

    alg: str
    env: str
    seed: int
    cost_limit: list[float] | None
    cost_limit_range: list[float] | None = None
    init_from: str | None = None
    wrappers: list[str] = []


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
    length_mean: float | None = None
    terminated_share: float | None = None


class _Certificate(_Strict):
    """The entries of certificate.json that a report reads."""

    certified: bool
    confidence: float
    episodes: int
    return_mean: float
    cost_upper_bound: list[float | None]
    epoch: int
    checkpoint: str = "certified"
    changes: dict[str, Any] = {}
    actions: str
    constraint: str
    risk: float | None
    cost_mean: list[float]
    constrained_cost: list[float]
    cost_limit: list[float]
    length_mean: float | None = None
    terminated_share: float | None = None


class _Shown(_Strict):
    """A row of the frontier."""

    cost_limit: float
    return_mean: float
    cost_mean: float
    cost_upper_bound: float
    return_lower_bound: float | None
    return_upper_bound: float | None


class _RangeDelivery(_Strict):
    frontier: list[_Shown]


@dataclass(frozen=True, eq=False)
class RunRecord:
    """What a report knows of one run: its options, its rows of progress.csv, and its final evaluation."""

    directory: Path
    options: dict[str, Any]
    rows: list[Row]
    finished: bool
    evaluation: dict[str, Any] | None
    """The figures of the policy that the run delivers, from evaluation.json or else from its certificate."""
    certificate: dict[str, Any] | None
    """The content of certificate.json, if the run is finished and has one."""
    code: dict[str, str]
    """A hash of the user's code, for each option that names any."""
    frontier: Frontier = ()
    """The limits that a finished run with --cost-limit-range has shown."""

    @classmethod
    def read(cls, run: RunDirectory) -> Self:
        """Reads a run. If the run cannot be scored, this raises a `UsageError` that says why."""
        options = run.read_unchecked_options()
        checked(_Options, options, run.path / "config.json", CONFIG_REMEDY)
        progress = run.path / "progress.csv"
        rows = read_progress(run.path, wanted=_REPORTED_COLUMNS.fullmatch)
        if not rows:
            raise UsageError(f"{progress} {'holds no epoch' if progress.exists() else 'is missing'}.")
        options, code = _comparable(options | run.read_retired()), run.read_code()
        if factory := re.fullmatch(r"<(.*?)(?: [0-9a-f]+)?>", options["env"]):
            # Without a hash, nothing shows that any other run had the same factory.
            unknown = f"unknown-{hashlib.sha256(bytes(run.path.resolve())).hexdigest()[:DIGITS]}"
            options["env"], code["env"] = f"<{factory[1]}>", code.get("env", unknown)
        certificate = _certificate(run) if run.finished else None
        proof = certificate if certificate and _proves_limit(certificate, options) else None
        evaluation = _final_evaluation(run, int(rows[-1]["Epoch"]), proof) if run.finished else None
        record = cls(run.path, options, rows, run.finished, evaluation, certificate, code, _frontier(run, options))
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
    def name(self) -> str | None:
        name = self.options.get("name")
        return name if isinstance(name, str) else None

    @property
    def first_return(self) -> float | None:
        """The mean return in the first epoch in which episodes ended, if there is one."""
        return next((row["EpRet/Mean"] for row in self.rows if row["Episodes"]), None)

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
        """The verdict, or "" if there is none about the run's own limit. A certified policy is `safe`."""
        if not self.evaluation or self.evaluation["cost_limit"] != self.options["cost_limit"]:
            return ""
        return self.evaluation["verdict"] or ""

    def columns(self, name: str) -> np.ndarray:
        """Returns a metric of progress.csv as [epoch, cost], or as [epoch, 1] if it has a single column."""
        columns = [column for column in self.rows[0] if column == name or column.removeprefix(f"{name}/").isdigit()]
        return np.array([[row[column] for row in self.rows] for column in columns]).reshape(-1, len(self.rows)).T

    @cached_property
    def signals(self) -> np.ndarray:
        """[epoch, signal]: the mean return of the training episodes, and then each mean cost."""
        return np.hstack([self.columns("EpRet/Mean"), self.columns("EpCosts/Mean")[:, : len(self.spent)]])

    @cached_property
    def spent(self) -> np.ndarray:
        """[cost]: the total of each cost over all of training."""
        return self.columns("CumulativeCost")[-1]

    @cached_property
    def score(self) -> np.ndarray:
        """[signal]: the run's final mean return, and then each final mean cost.

        They come from the evaluation. Without one, they are the means over the training episodes in the last tenth of
        those epochs in which an episode ended. Under a limit on the tail, a cost is the figure that the limit bounds.
        """
        if self.evaluation:
            costs = self.evaluation["constrained_cost" if self.limits_tail else "cost_mean"]
            return np.array([self.evaluation["return_mean"], *costs])
        return self._recent_mean(self.signals)

    @property
    def length(self) -> float:
        """The mean length of the episodes that give the score, or NaN if it is unknown."""
        return self._of_scored_episodes("length_mean", column="EpLen/Mean")

    @property
    def terminated_share(self) -> float:
        """The share of those episodes that terminated, or NaN if it is unknown."""
        return self._of_scored_episodes("terminated_share", column="EpLen/TerminatedShare")

    def _of_scored_episodes(self, key: str, column: str) -> float:
        if self.evaluation:
            return math.nan if self.evaluation.get(key) is None else self.evaluation[key]
        return float(self._recent_mean(self.columns(column))[0]) if column in self.rows[0] else math.nan

    def _recent_mean(self, values: np.ndarray) -> np.ndarray:
        """Averages [epoch, ...] values over the episodes of the last tenth of the epochs in which any ended."""
        episodes = self.columns("Episodes")[:, 0]
        epochs_with_episodes = np.flatnonzero(episodes)
        num_recent = max(len(epochs_with_episodes) // 10, 1)
        recent = epochs_with_episodes[-num_recent:]
        return np.average(values[recent], axis=0, weights=episodes[recent])


def _final_evaluation(run: RunDirectory, last_epoch: int, proof: dict[str, Any] | None) -> dict[str, Any] | None:
    """Returns the figures of the policy that the run delivers on the unchanged task, or None if there are none.

    That policy is the one of the certificate `proof`, or else that of the last epoch.
    """
    evaluation = read_evaluation(run.path)
    if evaluation is not None:
        summary = checked(_Evaluation, evaluation, run.path / REPORT, EVALUATION_REMEDY)
        if summary.epoch > last_epoch:
            raise UsageError(
                f"{run.path / 'progress.csv'} ends at epoch {last_epoch}, but {REPORT} is of epoch {summary.epoch}."
            )
        evaluation = None if summary.changes else evaluation
    if not proof:
        return evaluation if evaluation and evaluation["epoch"] == last_epoch else None
    if evaluation and all(evaluation.get(key) == proof[key] for key in ("checkpoint", "epoch", "actions")):
        return evaluation if evaluation["verdict"] == "unsafe" else evaluation | {"verdict": "safe"}
    return proof | {"verdict": "safe"}


def _proves_limit(certificate: dict[str, Any], options: dict[str, Any]) -> bool:
    """Returns whether a certificate shows that the run keeps its own limit on its own task."""
    is_about_run = all(certificate[name] == options.get(name) for name in ("cost_limit", "constraint", "risk"))
    return certificate["certified"] and is_about_run and not certificate["changes"]


def _certificate(run: RunDirectory) -> dict[str, Any] | None:
    path, remedy = run.path / CERTIFICATE, "Delete it, and certify the run again."
    return checked(_Certificate, read_json(path, remedy), path, remedy).model_dump() if path.exists() else None


def _frontier(run: RunDirectory, options: dict[str, Any]) -> Frontier:
    path, remedy = run.path / "delivery.json", "frontier.csv has the same figures."
    if not (run.finished and options.get("cost_limit_range") and path.exists()):
        return ()
    return [row.model_dump() for row in checked(_RangeDelivery, read_json(path, remedy), path, remedy).frontier]


@cache
def _defaults(alg: str) -> dict[str, Any]:
    return ALGORITHMS[alg].config().model_dump(mode="json")


def _comparable(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options in a standard form, so that repeats of one experiment have equal options."""
    if options["alg"] in ALGORITHMS:
        options = _defaults(options["alg"]) | options
    options = TaskOptions().model_dump(mode="json") | {"early_termination": False} | options
    of_method = list(filter(_OBSERVATION_WRAPPER.match, options["wrappers"]))
    of_task = [wrapper for wrapper in options["wrappers"] if wrapper not in of_method]
    options |= {"wrappers": of_task, "observation_wrappers": of_method}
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
