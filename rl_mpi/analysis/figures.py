"""The figures of a report: learning curves, and the final return against the final cost."""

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

from rl_mpi.analysis.records import Comparison
from rl_mpi.analysis.statistics import Curve, Summary
from rl_mpi.analysis.tables import signal_names

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vPX"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,
}
_LIMIT_STYLE: dict[str, Any] = {"color": "#444444", "linestyle": "--", "linewidth": 1}


@matplotlib.rc_context(STYLE)
def draw(comparison: Comparison) -> dict[str, dict[str, bytes]]:
    """Draws the figures of one task. The result maps each figure's name, and then "png" or "pdf", to a file's bytes."""
    summaries = [Summary.of(method, comparison.limit) for method in comparison.methods]
    names = min(map(signal_names, summaries), key=len)
    figures = {"curves": _curves(comparison, summaries, names)}
    if len(names) > 1:
        figures["tradeoff"] = _tradeoff(comparison, summaries, names)
    return {name: {kind: _encoded(figure, kind) for kind in ("png", "pdf")} for name, figure in figures.items()}


def _curves(comparison: Comparison, summaries: Sequence[Summary], names: Sequence[str]) -> Figure:
    """Draws the return and each cost against the steps of training. A curve is dotted where some seeds have ended."""
    figure, panels = _figure_with_panels(comparison, len(names), width=3.5)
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
            axes.axhline(comparison.limit[signal - 1], **_LIMIT_STYLE)
        axes.set(xlabel="Environment steps", ylabel=f"{name} of training episodes", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    any_dotted = any(curve and curve.whole < len(curve.steps) for curve in curves)
    _legend(figure, comparison, {"not all seeds": {"color": "#444444", "linestyle": ":"}} if any_dotted else {})
    return figure


def _tradeoff(comparison: Comparison, summaries: Sequence[Summary], names: Sequence[str]) -> Figure:
    """Draws the final return against each final cost, for every seed and for the mean of each method."""
    figure, panels = _figure_with_panels(comparison, len(names) - 1, width=4.6)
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
            axes.axvline(limit, **_LIMIT_STYLE)
            left, right = axes.get_xlim()
            axes.axvspan(left, limit, color="#444444", alpha=0.05, linewidth=0)
            axes.set_xlim(left, right)
        axes.set(xlabel=f"Final {names[signal].lower()}", ylabel="Final return")
    seed = {"color": "#444444", "marker": "o", "linestyle": "", "alpha": 0.4}
    _legend(figure, comparison, {"one seed": seed})
    return figure


def _method_styles() -> Any:
    """Yields a colour and a marker for each method. When the colours repeat, they are paired with other markers."""
    for i in itertools.count():
        yield {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[(i + i // len(COLOURS)) % len(MARKERS)]}


def _figure_with_panels(comparison: Comparison, panels: int, *, width: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(max(width * panels, 4.6), 2.9), layout="constrained")
    figure.suptitle(textwrap.fill(comparison.label, 60), fontsize=10)
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def _legend(figure: Figure, comparison: Comparison, others: dict[str, dict[str, Any]]) -> None:
    """Adds a legend of the methods, the limit and `others` below the panels, where saving the figure makes room."""
    entries = [(method.label, style) for method, style in zip(comparison.methods, _method_styles(), strict=False)]
    if comparison.limit:
        entries.append(("limit", _LIMIT_STYLE))
    entries += others.items()
    labels = [textwrap.fill(label, 70) for label, _ in entries]
    columns = max(int(figure.get_figwidth() * 14 / (max(map(len, labels)) + 8)), 1)
    handles = [Line2D([], [], markersize=4, **style) for _, style in entries]
    figure.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns)


def _encoded(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=200, bbox_inches="tight")
    return file.getvalue()
