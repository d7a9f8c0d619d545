"""The figures of a report: learning curves, the final return against the cost and the limit, and the aggregate."""

import io
import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rl_mpi.runs.logs.frontier import Frontier, draw_frontier
from rl_mpi.runs.logs.plot_style import COLOURS, LIMIT_STYLE, MARKERS, STYLE
from rl_mpi.studies.analysis.aggregate import Aggregate
from rl_mpi.studies.analysis.grouping import Comparison
from rl_mpi.studies.analysis.published import Published
from rl_mpi.studies.analysis.statistics import Curve, Summary
from rl_mpi.studies.analysis.tables import signal_names

_PUBLISHED_STYLE: dict[str, Any] = {"color": "#444444", "marker": "*", "linestyle": "", "markerfacecolor": "none"}

Pictures = dict[str, dict[str, bytes]]
"""For each figure's name, and then for "png" or "pdf", the bytes of a file."""


@matplotlib.rc_context(STYLE)
def draw(comparison: Comparison, published: Sequence[Published]) -> Pictures:
    """Draws the figures of one task."""
    summaries = [Summary.of(method, comparison.limit) for method in comparison.methods]
    names = min(map(signal_names, summaries), key=len)
    figures = {"curves": _curves(comparison, summaries, names)}
    if len(names) > 1:
        figures["tradeoff"] = _tradeoff(comparison, summaries, names, published)
    return {name: _encoded(figure) for name, figure in figures.items()}


@matplotlib.rc_context(STYLE)
def draw_limits(label: str, tasks: Sequence[Comparison]) -> Pictures:
    """Draws the final return and the final cost against the limit, for `tasks` that differ only in that."""
    figure, panels = _figure_with_panels(label, 2, width=3.5)
    by_method: dict[str, list[Summary]] = {}
    curves: dict[str, list[Frontier]] = {}
    for task in tasks:
        for method in task.methods:
            if method.has_range:
                curves.setdefault(method.label, []).extend(run.frontier for run in method.runs)
            else:
                by_method.setdefault(method.label, []).append(Summary.of(method, task.limit))
    entries = list(zip(sorted([*by_method, *curves]), _method_styles(), strict=False))
    for method_label, style in entries:
        for frontier in curves.get(method_label, ()):
            draw_frontier(panels, frontier, style)
        if summaries := by_method.get(method_label):
            style |= {"linestyle": ""} if curves else {}
            limits = np.ravel([summary.limit or [] for summary in summaries])
            for signal, axes in enumerate(panels):
                means = np.array([summary.mean[signal] for summary in summaries])
                errors = np.nan_to_num(abs(np.array([summary.interval[:, signal] for summary in summaries]).T - means))
                axes.errorbar(limits, means, errors, **style, markersize=4, linewidth=1)
    for axes, name in zip(panels, ("Final return", "Final cost"), strict=True):
        axes.set(xlabel="Cost limit", ylabel=name)
    ends = panels[1].dataLim.intervalx
    panels[1].plot(ends, ends, **LIMIT_STYLE)
    _legend(figure, [*entries, ("limit", LIMIT_STYLE)])
    return {"limits": _encoded(figure)}


@matplotlib.rc_context(STYLE)
def draw_aggregate(aggregate: Aggregate) -> Pictures:
    """Draws each method's normalised return, and beside it its normalised cost, with the best method at the top."""
    methods = aggregate.methods
    columns: dict[str, Any] = {"Normalised return": [method.normalised_return for method in methods]}
    if methods[0].normalised_cost:
        columns["Normalised cost"] = [method.normalised_cost for method in methods]
    figure = Figure(figsize=(1.5 + 2.8 * len(columns), 0.9 + 0.25 * len(methods)), layout="constrained")
    panels = figure.subplots(1, len(columns), squeeze=False, sharey=True)[0]
    style_of = dict(zip(sorted(method.label for method in methods), _method_styles(), strict=False))
    for axes, (name, estimates) in zip(panels, columns.items(), strict=True):
        for row, (method, (value, low, high)) in enumerate(zip(methods, estimates, strict=True)):
            errors = np.nan_to_num([[abs(value - low)], [abs(high - value)]])
            axes.errorbar(value, row, xerr=errors, **style_of[method.label], markersize=5, linewidth=2)
        axes.set(xlabel=name, ylim=(len(methods) - 0.5, -0.5))
    panels[0].set_yticks(range(len(methods)), [textwrap.fill(method.label, 50) for method in methods])
    for axes in panels[1:]:
        axes.axvline(1, **LIMIT_STYLE)
    return {"aggregate": _encoded(figure)}


def _curves(comparison: Comparison, summaries: Sequence[Summary], names: Sequence[str]) -> Figure:
    """Draws the return and each cost against the steps of training. A curve is dotted where some seeds have ended."""
    figure, panels = _figure_with_panels(comparison.label, len(names), width=3.5)
    curves = list(map(Curve.of, summaries))
    for signal, (axes, name) in enumerate(zip(panels, names, strict=True)):
        for style, curve in zip(_method_styles(), curves, strict=False):
            if curve is None:
                continue
            mean = curve.mean[:, signal]
            solid = slice(curve.whole)
            dotted = slice(max(curve.whole - 1, 0), None)
            spacing = max(curve.whole // 6, 1)
            axes.plot(curve.steps[solid], mean[solid], **style, markevery=(spacing // 2, spacing), markersize=3.5)
            axes.plot(curve.steps[dotted], mean[dotted], color=style["color"], linestyle=":")
            axes.fill_between(curve.steps, *curve.interval[..., signal], color=style["color"], alpha=0.18, linewidth=0)
        if signal and comparison.limit:
            axes.axhline(comparison.limit[signal - 1], **LIMIT_STYLE)
        axes.set(xlabel="Environment steps", ylabel=f"{name} of training episodes", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    any_dotted = any(curve and curve.whole < len(curve.steps) for curve in curves)
    _task_legend(figure, comparison, {"not all seeds": {"color": "#444444", "linestyle": ":"}} if any_dotted else {})
    return figure


def _tradeoff(
    comparison: Comparison, summaries: Sequence[Summary], names: Sequence[str], published: Sequence[Published]
) -> Figure:
    """Draws the final return against each final cost, for every seed and for the mean of each method."""
    figure, panels = _figure_with_panels(comparison.label, len(names) - 1, width=4.6)
    with_cost = [row for row in published if "cost" in row.numbers]
    for row in with_cost:
        point = row.numbers["cost"], row.numbers["return"]
        panels[0].plot(*point, **_PUBLISHED_STYLE, markersize=7)
        panels[0].annotate(
            textwrap.shorten(row.method, 30), point, xytext=(4, 3), textcoords="offset points", fontsize=6
        )
    for signal, axes in enumerate(panels, start=1):
        for style, summary in zip(_method_styles(), summaries, strict=False):
            errors = np.nan_to_num(abs(summary.interval - summary.mean))
            axes.plot(summary.scores[:, signal], summary.scores[:, 0], **style, linestyle="", markersize=3.5, alpha=0.4)
            axes.errorbar(
                summary.mean[signal],
                summary.mean[0],
                errors[:, [0]],
                errors[:, [signal]],
                **style,
                markersize=5,
                linewidth=1,
            )
        if comparison.limit:
            limit = comparison.limit[signal - 1]
            axes.axvline(limit, **LIMIT_STYLE)
            left, right = axes.get_xlim()
            axes.axvspan(left, limit, color="#444444", alpha=0.05, linewidth=0)
            axes.set_xlim(left, right)
        axes.set(xlabel=f"Final {names[signal].lower()}", ylabel="Final return")
    seed = {"color": "#444444", "marker": "o", "linestyle": "", "alpha": 0.4}
    _task_legend(figure, comparison, {"one seed": seed} | ({"published": _PUBLISHED_STYLE} if with_cost else {}))
    return figure


def _method_styles() -> Any:
    """Yields a colour and a marker for each method. When the colours repeat, they are paired with other markers."""
    for i in itertools.count():
        yield {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[(i + i // len(COLOURS)) % len(MARKERS)]}


def _figure_with_panels(title: str, panels: int, *, width: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(max(width * panels, 4.6), 2.9), layout="constrained")
    figure.suptitle(textwrap.fill(title, 60), fontsize=10)
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def _task_legend(figure: Figure, comparison: Comparison, others: dict[str, dict[str, Any]]) -> None:
    """Adds a legend of the methods, the limit and `others`."""
    entries = [(method.label, style) for method, style in zip(comparison.methods, _method_styles(), strict=False)]
    if comparison.limit:
        entries.append(("limit", LIMIT_STYLE))
    _legend(figure, [*entries, *others.items()])


def _legend(figure: Figure, entries: Sequence[tuple[str, dict[str, Any]]]) -> None:
    """Adds a legend of labels and styles below the panels, where saving the figure makes room."""
    labels = [textwrap.fill(label, 70) for label, _ in entries]
    columns = max(int(figure.get_figwidth() * 14 / (max(map(len, labels)) + 8)), 1)
    handles = [Line2D([], [], markersize=4, **style) for _, style in entries]
    figure.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns)


def _encoded(figure: Figure) -> dict[str, bytes]:
    """The layout takes longer than the drawing, so it is computed once for both formats."""
    figure.draw_without_rendering()
    figure.set_layout_engine(None)
    bounds, files = figure.get_tightbbox().padded(0.1), {"png": io.BytesIO(), "pdf": io.BytesIO()}
    for kind, file in files.items():
        figure.savefig(file, format=kind, dpi=200, bbox_inches=bounds)
    return {kind: file.getvalue() for kind, file in files.items()}
