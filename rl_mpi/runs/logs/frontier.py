"""A run's frontier.csv and frontier.png: what each limit of --cost-limit-range buys."""

import csv
import io
import logging
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_mpi.core.files import write_bytes, write_text
from rl_mpi.runs.logs.plot_style import COLOURS, LIMIT_STYLE, STYLE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

log = logging.getLogger(__name__)

TABLE, PLOT = "frontier.csv", "frontier.png"
COLUMNS = (
    *("cost_limit", "return_mean", "cost_mean", "cost_upper_bound"),
    *("return_lower_bound", "return_upper_bound", "episodes", "position"),
)
Frontier = Sequence[Mapping[str, Any]]
"""A row with the `COLUMNS` for each limit that was shown, from the lowest up."""


def write_frontier(directory: Path, rows: Frontier, title: str) -> None:
    table = io.StringIO()
    writer = csv.DictWriter(table, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(directory / TABLE, table.getvalue())
    if not find_spec("matplotlib"):
        log.warning("%s needs matplotlib. After `pip install matplotlib`, `rl-mpi report` draws the curve.", PLOT)
    elif rows:
        write_bytes(directory / PLOT, _picture(rows, title))


def delete_frontier(directory: Path) -> None:
    for name in TABLE, PLOT:
        (directory / name).unlink(missing_ok=True)


def draw_frontier(panels: Sequence["Axes"], rows: Frontier, style: Mapping[str, Any]) -> None:
    """Draws the return with its interval, and the cost with its upper bound, against the limit, as steps."""
    limits = [row["cost_limit"] for row in rows]
    figures = (
        ("return_mean", "return_lower_bound", "return_upper_bound"),
        ("cost_mean", "cost_mean", "cost_upper_bound"),
    )
    for axes, names in zip(panels, figures, strict=True):
        mean, low, high = ([row[names[0]] if row[name] is None else row[name] for row in rows] for name in names)
        axes.plot(limits, mean, **style, markersize=3, linewidth=1, drawstyle="steps-post")
        axes.fill_between(limits, low, high, color=style["color"], alpha=0.18, linewidth=0, step="post")
        axes.vlines(limits[-1:], low[-1:], high[-1:], color=style["color"], alpha=0.18, linewidth=5)


def _picture(rows: Frontier, title: str) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE):
        figure, file = Figure(figsize=(7, 2.9), layout="constrained"), io.BytesIO()
        figure.suptitle(title, fontsize=10, wrap=True)
        returns, costs = figure.subplots(1, 2)
        draw_frontier([returns, costs], rows, {"color": COLOURS[0], "marker": "o"})
        ends = [rows[0]["cost_limit"], rows[-1]["cost_limit"]]
        costs.plot(ends, ends, **LIMIT_STYLE, label="limit")
        costs.legend()
        returns.set(xlabel="Cost limit", ylabel="Return, with its 95% interval")
        costs.set(xlabel="Cost limit", ylabel="Cost, up to its upper bound")
        figure.savefig(file, format="png", dpi=150)
    return file.getvalue()
