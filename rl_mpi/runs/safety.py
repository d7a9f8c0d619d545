"""The safety report: what a sample of episodes says about a policy. docs/evaluation.md has the assumptions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from rl_mpi.envs.budget import exceeds

RISK = 0.05
FEWEST_EPISODES = 30
"""Below this the mean of skewed costs is too far from normal for Student's t to give a verdict."""


def mean_bound(values: np.ndarray, quantile: float) -> float | None:
    """A quantile of Student's confidence distribution for the mean: 0.95 is the one-sided upper bound."""
    n = len(values)
    if n < 2:
        return None
    return float(values.mean() + scipy.special.stdtrit(n - 1, quantile) * values.std(ddof=1) / math.sqrt(n))


def mean_interval(values: np.ndarray) -> list[float | None]:
    return [mean_bound(values, RISK / 2), mean_bound(values, 1 - RISK / 2)]


def share_upper_bound(hits: int, trials: int) -> float:
    """Clopper and Pearson's one-sided bound on a probability."""
    return 1.0 if hits == trials else float(scipy.special.betaincinv(hits + 1, trials - hits, 1 - RISK))


def safety_report(returns: np.ndarray, costs: np.ndarray, limit: Sequence[float] | None) -> dict[str, Any]:
    """From [episode, agent] returns and [episode, cost] costs. Each `cost_` entry has one value a cost."""
    n, signals = len(returns), list(costs.T)
    report: dict[str, Any] = {
        "episodes": n,
        "return_mean": float(returns.mean()),
        "return_interval": mean_interval(returns.mean(axis=1)),
        "cost_mean": [float(cost.mean()) for cost in signals],
        "cost_interval": [mean_interval(cost) for cost in signals],
        "cost_worst_tenth_mean": [float(np.sort(cost)[-math.ceil(n / 10) :].mean()) for cost in signals],
        # Safe needs every cost to pass, which takes no correction. Unsafe needs only one: Bonferroni's.
        "cost_upper_bound": [mean_bound(cost, 1 - RISK) for cost in signals],
        "cost_lower_bound": [mean_bound(cost, RISK / len(signals)) for cost in signals],
        "cost_limit": list(limit) if limit else None,
    }
    if not limit:
        return report | {"over_limit_share": None, "over_limit_share_upper_bound": None, "verdict": None}
    over = exceeds(costs, limit).sum(axis=0).tolist()
    return report | {
        "over_limit_share": [hits / n for hits in over],
        "over_limit_share_upper_bound": [share_upper_bound(hits, n) for hits in over],
        "verdict": _verdict(report),
    }


def _verdict(report: Mapping[str, Any]) -> str:
    if report["episodes"] < FEWEST_EPISODES:
        return "undecided"
    if not exceeds(report["cost_upper_bound"], report["cost_limit"]).any():
        return "safe"
    return "unsafe" if exceeds(report["cost_lower_bound"], report["cost_limit"]).any() else "undecided"


def format_report(report: Mapping[str, Any]) -> str:
    def estimate(mean: float, interval: Sequence[float | None]) -> str:
        return f"{mean:.5g}" + (
            "" if interval[0] is None else f"  (95% interval {interval[0]:.5g} to {interval[1]:.5g})"
        )

    rows = [("return", estimate(report["return_mean"], report["return_interval"]))]
    for i, mean in enumerate(report["cost_mean"]):
        rows.append(
            (f"cost {i}" if len(report["cost_mean"]) > 1 else "cost", estimate(mean, report["cost_interval"][i]))
        )
        rows.append(("  worst 10%", f"{report['cost_worst_tenth_mean'][i]:.5g}"))
        if report["cost_limit"]:
            share, bound = report["over_limit_share"][i], report["over_limit_share_upper_bound"][i]
            rows.append(("  limit", f"{report['cost_limit'][i]:g}"))
            rows.append(("  over it", f"{share:.1%} of episodes  (at most {bound:.1%}, with 95% confidence)"))
    reasons = {
        "safe": "with 95% confidence, the mean cost is within the limit",
        "unsafe": "with 95% confidence, the mean cost is above the limit",
        "undecided": "too near the limit to tell; evaluate with more --episodes"
        if report["episodes"] >= FEWEST_EPISODES
        else f"it takes at least {FEWEST_EPISODES} --episodes",
        None: "there is no cost limit",
    }
    rows.append(("verdict", f"{report['verdict'] or 'none'}: {reasons[report['verdict']]}"))
    title = "{episodes} episodes of checkpoint {checkpoint} (epoch {epoch}), {actions} actions".format(**report)
    return "\n".join([title, *(f"  {label:<13}{text}" for label, text in rows)])
