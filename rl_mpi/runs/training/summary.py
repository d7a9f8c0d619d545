"""The lines that begin a job, and the summary that ends a run."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.loops.base import Loop
from rl_mpi.loops.offline import OfflineLoop
from rl_mpi.runs.logs.progress import Row
from rl_mpi.safety.ladder_curve import LADDER
from rl_mpi.safety.report_text import Report, aligned, figure_rows, note_rows, numbers, verdict_in_words

FIRST_EPISODES = 10
"""The start of a run is its first epochs, up to the one in which so many episodes have ended."""
NEVER_RUN = "The policy has never been run, so it has no score and no verdict. `rl-mpi evaluate %s --env ENV` tests it."
_OBSTACLES = {
    "budget": "the test's budget did not allow for it. A longer run has more, and so has a new one with --certify",
    "out_of_reach": "no position seems to keep it. Train for longer, or raise it",
    "broken_episodes": "an episode failed or was cut short. With --cost-bound, a failed one counts as costing that",
    "unsound_episodes": "the task never reported its cost, or its episodes are not independent draws",
}


def describe_job(loop: Loop) -> list[str]:
    config, ranks = loop.algorithm.config, f"Ranks {loop.group.size}"
    epochs = f"epochs {loop.algorithm.epoch + 1} to {config.num_epochs} of {config.steps_per_epoch}"
    if not isinstance(loop, OfflineLoop):
        return [f"{ranks}, environments {config.num_envs}, {epochs} steps"]
    data, used = loop.data, loop.plan.episodes
    return [
        f"The data set has {data.steps:,} steps in {len(used):,} episodes, whose horizon is {data.horizon:,} steps.",
        f"The run learns from {used.sum():,} of them, whose mean return is {data.returns[used].mean():.5g} at a cost "
        f"of {numbers(data.costs[used].mean(axis=0))}.",
        f"{ranks}, {epochs} updates",
    ]


def format_summary(
    algorithm: PolicyGradientAlgorithm,
    directory: Path,
    seconds: float,
    rows: Sequence[Row],
    report: Report,
    delivery: Mapping[str, Any] | None,
) -> tuple[str, str]:
    """Returns the summary, and apart from it its last line, which is the verdict. `rows` are those of progress.csv."""
    history, is_offline = algorithm.history, algorithm.config.is_offline
    title = (
        f"Trained for {history.steps:,} {'updates' if is_offline else 'steps'} in {timedelta(seconds=round(seconds))}"
    )
    title += f", and tested for {delivery['test_steps']:,} {'steps' if is_offline else 'more'}." if delivery else "."
    title += f" The score is from {report['episodes']:,} fresh episodes, with {report['actions']} actions."
    lines = figure_rows(report)
    if algorithm.spec.num_costs and not is_offline:
        rate = 1000 * history.cumulative_cost / history.steps
        lines.append(("training", f"cost {numbers(history.cumulative_cost)} in all, or {numbers(rate)} in 1,000 steps"))
    lines.append(("policy", f"{directory}" + (f", with {delivery['delivered']}" if delivery else "")))
    if gain := (delivery or {}).get("gain"):
        text = "{mean:+.4g} over the controller, by the learned policy that the test chose"
        text += " (95% interval {interval[0]:+.4g} to {interval[1]:+.4g})"
        lines.append(("gain", text.format(**gain)))
    if algorithm.shield:
        late = _late_mean(rows, "Shield/Share")
        lines.append(("shield", f"withheld {late:.0%} of the corrections in the last tenth of training"))
    if note := _lack_of_progress(algorithm, rows, report):
        lines.append(("note", note))
    verdict = verdict_in_words(report)
    summary = [title, *aligned([*lines, *note_rows(report)])]
    if delivery and algorithm.spec.has_position:
        summary += _frontier_lines(delivery)
        verdict = f"At the limit {numbers(report['cost_limit'])}, {verdict}"
        if obstacle := delivery["obstacle"]:
            verdict += f" That limit was not shown, because {_OBSTACLES[obstacle]}."
    elif delivery and not delivery["passed"]:
        verdict += " No candidate passed, so the run delivers the one most likely to keep the limit."
    return "\n".join(summary), verdict


def _late_mean(rows: Sequence[Row], column: str) -> float | None:
    """The mean of a column over the last tenth of the epochs, or None if it has no value there."""
    values = [row[column] for row in rows[-max(len(rows) // 10, 1) :] if not math.isnan(row.get(column, math.nan))]
    return float(np.mean(values)) if values else None


def _frontier_lines(delivery: Mapping[str, Any]) -> list[str]:
    if not delivery["frontier"]:
        return ["No limit was shown."]
    kind = "certified" if delivery["is_proof"] else "shown to be safe"
    figures = "return {return_mean:<9.5g} cost {cost_mean:.4g}, and at most {cost_upper_bound:.4g}"
    rows = [(f"limit {row['cost_limit']:g}", figures.format(**row)) for row in delivery["frontier"]]
    if (top := delivery["frontier"][-1])["position"] == LADDER[-1]:
        rows.append(
            ("note", f"The loosest position costs {top['cost_mean']:.3g}. A longer run may find a use for more.")
        )
    return [f"These limits are {kind}, all together. --cost-limit chooses one when you use the run.", *aligned(rows)]


def _lack_of_progress(algorithm: PolicyGradientAlgorithm, rows: Sequence[Row], report: Report) -> str | None:
    """Says what the log shows, if the return has not clearly risen, nor been given up to get under the limit."""
    first, episodes = [], 0.0
    for row in (row for row in rows if row["Episodes"]):
        first.append(row)
        if (episodes := episodes + row["Episodes"]) >= FIRST_EPISODES:
            break
    if not first or report["return_interval"][0] is None:
        return None

    def at_start(column: str) -> np.ndarray:
        return np.array([row[column] for row in first])

    weights, returns = at_start("Episodes") / episodes, at_start("EpRet/Mean")
    start = weights @ returns
    variance = weights @ (at_start("EpRet/Std") ** 2 + (returns - start) ** 2)
    error = math.hypot(2 * math.sqrt(variance / episodes), report["return_mean"] - report["return_interval"][0])
    costs = [weights @ at_start(column) for column in first[0] if column.startswith("EpCosts/Mean")]
    was_over_limit = report["cost_limit"] and (np.array(costs) > report["cost_limit"]).any()
    gain = report["return_mean"] - start
    if gain > error or (was_over_limit and gain < -error):
        return None

    signs = []
    if (explained := _late_mean(rows, "ExplainedVariance")) is not None:
        signs.append(f"the critic explained {explained:.0%} of the variance of its targets")
    if (saturated := _late_mean(rows, "SaturatedActions")) is not None:
        signs.append(f"{saturated:.0%} of the actions were at their bounds")
    if algorithm.multiplier and algorithm.multiplier.adaptive:
        signs.append(f"the multiplier was {'at' if algorithm.multiplier.is_at_cap else 'below'} its cap")
    note = f"The policy is no better than at the start, when the return was {start:.5g}."
    return note + (f" At the end of training, {'; '.join(signs)}." if signs else "")
