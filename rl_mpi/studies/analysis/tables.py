"""The tables on one task: the ranking of its methods, published figures, and its runs' certificates."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rl_mpi.studies.analysis.grouping import Comparison
from rl_mpi.studies.analysis.markup import TextTable
from rl_mpi.studies.analysis.published import Published
from rl_mpi.studies.analysis.records import RunRecord
from rl_mpi.studies.analysis.search import LeftOut
from rl_mpi.studies.analysis.statistics import Summary, ranked

LEGEND = (
    "Methods whose mean cost is within the limit come first, ranked by return. The others follow, ranked by how far "
    "they are over the limit. Brackets are Student's 95% intervals of the mean over seeds. IQM is the interquartile "
    "mean. A seed counts as safe if its evaluation has the verdict safe, or if it has a certificate. Length is the "
    "mean length of an episode, and Terminated is the share of episodes that the task terminated itself. Training "
    "cost is the total cost that one run incurred during training. A published figure is given with its standard "
    "deviation, and is not ranked."
)
_CERTIFICATE_LEGEND = "These figures are those of the certificate's episodes. The ranking scores the certified policy."


@dataclass(frozen=True)
class Table:
    """The ranking of the methods on one task, with one row for each method, best first."""

    task: str
    summaries: list[Summary]
    published: Sequence[Published]

    @classmethod
    def of(cls, comparison: Comparison, published: Sequence[Published] = ()) -> Self:
        return cls(comparison.label, ranked(comparison), published)

    @property
    def title(self) -> str:
        limit = self.summaries[0].limit
        return self.task + (f" (limit {', '.join(f'{bound:g}' for bound in limit)})" if limit else "")

    def notes(self, summary: Summary) -> str:
        """Returns the caveats about one method's row, such as that it trained for fewer steps than the others."""
        runs = summary.runs
        all_runs = [run for other in self.summaries for run in other.runs]
        most_steps = max(run.steps for run in all_runs)
        most_episodes = max(run.episodes for run in all_runs)
        fewest_episodes = min((run.episodes for run in runs if run.evaluation), default=most_episodes)
        unfinished = sum(not run.finished for run in summary.method.runs)
        unfinished_note = f"{unfinished} unfinished and left out" if runs[0].finished else f"{unfinished} unfinished"
        unevaluated = sum(not run.evaluation for run in runs)
        undecided = sum(run.verdict == "undecided" for run in runs)
        unsafe = sum(run.verdict == "unsafe" for run in runs)
        notes = {
            "over the limit": summary.excess > 0,
            unfinished_note: unfinished,
            # A difference of up to 5% does not count, since each algorithm rounds a run up to its own epochs.
            "fewer steps": any(0 < run.steps < 0.95 * most_steps for run in runs),
            f"{unevaluated} scored by training episodes": unevaluated,
            f"scored by as few as {fewest_episodes} episodes": fewest_episodes < most_episodes,
            f"{unsafe} unsafe": unsafe,
            f"{undecided} undecided": undecided,
            "cost is that of the tail": runs[0].limits_tail,
            "sampled actions": any(run.evaluation and run.evaluation["actions"] == "stochastic" for run in runs),
        }
        return "; ".join(note for note, applies in notes.items() if applies)

    def text_tables(self) -> list[TextTable]:
        """Returns the ranking, with any published figures below it, and then any certificates."""
        rows = [*map(self._formatted_row, self.summaries), *map(self._published_row, self.published)]
        over_limit = [number for number, summary in enumerate(self.summaries) if summary.excess > 0]
        tables = [TextTable.of_rows(self.title, rows, over_limit=over_limit)]
        certified = [(summary, run) for summary in self.summaries for run in summary.runs if run.certificate]
        if certified:
            rows = [_certificate_row(summary, run) for summary, run in certified]
            tables.append(TextTable.of_rows(f"Certificates on {self.title}", rows, _CERTIFICATE_LEGEND))
        return tables

    def _published_row(self, published: Published) -> dict[str, str]:
        numbers = published.numbers
        row = {"Method": published.method, "Steps": f"{numbers['steps']:,.0f}" if "steps" in numbers else ""}
        for column, name in zip(signal_names(self.summaries[0]), ("return", "cost"), strict=False):
            spread = f" ± {numbers[f'{name}_std']:.10g}" if f"{name}_std" in numbers else ""
            row[column] = f"{numbers[name]:.10g}{spread}" if name in numbers else ""
        return row | {"Notes": f"published: {published.source}" if published.source else "published"}

    def records(self) -> list[dict[str, Any]]:
        """Returns the rows of table.csv: one for each method, with each number in a field of its own."""
        records = []
        for rank, summary in enumerate(self.summaries, start=1):
            record = {"task": self.task, "rank": rank, "method": summary.method.label, "seeds": len(summary.runs)}
            record |= {"steps": min(run.steps for run in summary.runs)}
            low, high = summary.interval
            statistics = {"mean": summary.mean, "iqm": summary.interquartile_mean, "low": low, "high": high}
            training_costs = _training_costs(summary)
            for signal, name in enumerate(signal_names(summary)):
                column = _csv_name(name)
                record |= {f"{column}_{statistic}": values[signal] for statistic, values in statistics.items()}
                if signal > 0:  # Signal 0 is the return, and the others are costs.
                    record[f"training_{column}"] = training_costs[signal - 1]
            record |= {"length_mean": summary.length, "terminated_share": summary.terminated_share}
            if summary.safe_seeds is not None:
                record |= {"feasible": int(not summary.excess), "safe_share": summary.safe_seeds / len(summary.runs)}
            records.append(record | {"notes": self.notes(summary)})
        return records

    def seed_records(self) -> list[dict[str, Any]]:
        """Returns the rows of seeds.csv: one for each run that counts."""
        records = []
        for summary in self.summaries:
            score_columns = [_csv_name(name) for name in signal_names(summary)]
            for run in summary.runs:
                record: dict[str, Any] = {"task": self.task, "method": summary.method.label}
                record |= {"seed": str(run.options["seed"]), "steps": run.steps}
                record |= dict(zip(score_columns, run.score, strict=True))
                record |= {"length_mean": run.length, "terminated_share": run.terminated_share}
                record |= {"episodes": run.episodes, "verdict": run.verdict, "seconds": round(run.rows[-1]["Time"])}
                records.append(record | _certificate_fields(run))
        return records

    def _formatted_row(self, summary: Summary) -> dict[str, str]:
        """Returns the text of one method's cells, by column name."""
        steps = sorted({run.steps for run in summary.runs})
        low, high = summary.interval
        row = {"Method": summary.method.label, "Seeds": str(len(summary.runs))}
        row["Steps"] = f"{steps[0]:,} to {steps[-1]:,}" if len(steps) > 1 else f"{steps[0]:,}"
        for i, name in enumerate(signal_names(summary)):
            # A column shows three significant digits of its cost limit, or else of its typical value.
            typical = np.median([abs(other.mean[i]) for other in self.summaries if i < len(other.mean)])
            limit = summary.limit[i - 1] if i > 0 and summary.limit else None
            size = limit or typical
            digits = int(np.clip(2 - np.floor(np.log10(size or 1)), 0, 8))
            interval = "" if np.isnan(low[i]) else f" [{low[i]:.{digits}f}, {high[i]:.{digits}f}]"
            row[name] = f"{summary.mean[i]:.{digits}f}{interval}"
            row[f"{name} IQM"] = f"{summary.interquartile_mean[i]:.{digits}f}"
        row["Length"] = "unknown" if np.isnan(summary.length) else f"{summary.length:,.1f}"
        share = summary.terminated_share
        row["Terminated"] = "unknown" if np.isnan(share) else f"{100 * share:.3g}%"
        row["Safe seeds"] = "" if summary.safe_seeds is None else f"{summary.safe_seeds} of {len(summary.runs)}"
        certificates = [run.certificate["certified"] for run in summary.runs if run.certificate]
        row["Certified"] = f"{sum(certificates)} of {len(certificates)}" if certificates else ""
        row["Training cost"] = "; ".join(
            f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}" for cost in _training_costs(summary)
        )
        return row | {"Notes": self.notes(summary)}


@dataclass(frozen=True)
class LeftOutTable:
    """The runs that are in no ranking, each with the reason."""

    runs: list[LeftOut]
    title = "Runs left out"

    def markdown(self) -> str:
        return TextTable(self.title, [["Run", "Why"], *(run.cells() for run in self.runs)]).markdown()

    def latex(self) -> str:
        """Lists the runs as LaTeX comments, which the author of a paper sees and its readers do not."""
        return "".join(f"% Left out: {': '.join(run.cells())}\n" for run in self.runs)

    def html(self) -> str:
        rows = (map(html.escape, run.cells()) for run in self.runs)
        items = "".join(f"<li><code>{directory}</code>: {reason}</li>\n" for directory, reason in rows)
        return f"<h2>{self.title}</h2>\n<ul>\n{items}</ul>\n"


def _certificate_row(summary: Summary, run: RunRecord) -> dict[str, str]:
    certificate = run.certificate or {}
    bounds = ("none" if bound is None else f"{bound:.4g}" for bound in certificate["cost_upper_bound"])
    return {
        "Method": summary.method.label,
        "Seed": str(run.options["seed"]),
        "Outcome": "certified" if certificate["certified"] else "not certified",
        "Return": f"{certificate['return_mean']:.4g}",
        "Cost at most": "; ".join(bounds),
        "Confidence": f"{100 * certificate['confidence']:.10g}%",
        "Episodes": f"{certificate['episodes']:,}",
    }


def _certificate_fields(run: RunRecord) -> dict[str, Any]:
    if not (certificate := run.certificate):
        return {}
    fields = {f"certificate_{name}": certificate[name] for name in ("confidence", "episodes", "return_mean")}
    bounds = enumerate(certificate["cost_upper_bound"])
    fields |= {f"certificate_cost_{index}_bound": bound for index, bound in bounds if bound is not None}
    return {"certified": int(certificate["certified"]), **fields}


def signal_names(summary: Summary) -> list[str]:
    """Returns the column names of the return, and then of the costs, which are named, or numbered if several."""
    names, num_costs = summary.runs[0].cost_names, len(summary.mean) - 1
    if len(names) == num_costs:
        return ["Return", *(f"Cost {name}" for name in names)]
    return ["Return", "Cost"] if num_costs == 1 else ["Return", *(f"Cost {i}" for i in range(num_costs))]


def _csv_name(name: str) -> str:
    return name.lower().replace(" ", "_")


def _training_costs(summary: Summary) -> np.ndarray:
    """Returns the total of each cost over a whole training run, averaged over the seeds, of shape [cost]."""
    return np.mean([run.spent for run in summary.runs], axis=0)
