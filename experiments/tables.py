"""Rewrites the tables of docs/benchmarks.md from the files in experiments/results.

    python experiments/tables.py

What stands between `<!-- begin NAME -->` and `<!-- end -->` is replaced by the table of NAME.csv.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from rl_mpi.tasks import fuel

RESULTS = Path(__file__).with_name("results")
PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
BLOCK = re.compile(r"<!-- begin (\w+) -->.*?<!-- end -->", re.DOTALL)

Row = dict[str, str]
"""A line of a data file or of a table, by column. Figures stay text, so that they keep their recorded digits."""


def read(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def grouped(rows: list[Row], *columns: str) -> dict[tuple[str, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return groups


def span(rows: list[Row], column: str) -> str:
    """The lowest and the highest figure of a column."""
    figures = sorted((row[column] for row in rows), key=float)
    low, high = figures[0], figures[-1]
    if float(low) == float(high):
        return low
    # A dash would be hard to read beside a minus sign.
    return f"{low} to {high}" if low.startswith("-") else f"{low}\N{EN DASH}{high}"


def certified(rows: list[Row]) -> str:
    return f"{sum(row['verdict'] == 'certified' for row in rows)}/{len(rows)}"


def millions(steps: str) -> str:
    return f"{int(steps) / 1e6:g}M"


def defaults(file: Path) -> list[Row]:
    published = {"10": _published(file, "FCSRL"), "25": _published(file, "best")}
    return [
        {
            "Algorithm, limit": f"`{algorithm}`, {limit}",
            "Task": task,
            "Steps": millions(steps),
            "Return": span(runs, "return"),
            "Cost": span(runs, "cost"),
            "Certified": certified(runs),
            "Training cost": span(runs, "training_cost"),
            "CPU minutes": span(runs, "cpu_minutes"),
            "Published": published.get(limit, {}).get(task, ""),
        }
        for (algorithm, limit, task, steps), runs in grouped(read(file), "algorithm", "limit", "task", "steps").items()
    ]


def _published(beside: Path, *methods: str) -> Row:
    """The returns of these methods, by task."""
    return {row["task"]: row["return"] for row in read(beside.with_name("published.csv")) if row["method"] in methods}


def algorithms(file: Path) -> list[Row]:
    return [
        {
            "Task": task,
            "Algorithms": ", ".join(dict.fromkeys(f"`{run['algorithm']}`" for run in runs)),
            "Steps": millions(steps),
            "Return": span(runs, "return"),
            "Cost": span(runs, "cost"),
            "Certified": certified(runs),
        }
        for (task, _, steps), runs in grouped(read(file), "task", "family", "steps").items()
    ]


def tasks(file: Path) -> list[Row]:
    published = _published(file, "best", "MAPPO-Lagrangian")
    return [
        {
            "Task": task,
            "Steps": millions(steps),
            "Return": span(runs, "return"),
            "Cost": span(runs, "cost"),
            "Published": published.get(task, ""),
        }
        for (task, steps), runs in grouped(read(file), "task", "steps").items()
    ]


def optima(file: Path) -> list[Row]:
    return [
        {
            "Algorithm": f"`{algorithm}`",
            "Return, %": span(runs, "return_gap"),
            "Cost, %": span(runs, "cost_gap"),
            "Certified": certified(runs),
        }
        for (algorithm,), runs in grouped(read(file), "algorithm").items()
    ]


def ranges(file: Path) -> list[Row]:
    def mean(rows: list[Row]) -> float:
        return sum(float(row["return"]) for row in rows) / len(rows)

    table = []
    for (task, algorithm, limit), runs in grouped(read(file), "task", "algorithm", "limit").items():
        own, singles = [run for run in runs if run["range"]], [run for run in runs if not run["range"]]
        against = span(singles, "return") if singles else f"{fuel.best_return(20, float(limit)):.4g}"
        share = mean(own) / (mean(singles) if singles else float(against))
        figures = {
            "Return": span(own, "return"),
            "Cost": span(own, "cost"),
            "Against": against,
            "Share": f"{share:.0%}",
        }
        run = f"{task}, `{algorithm}`, {millions(own[0]['steps'])}, {own[0]['range']}"
        table.append({"Run": run, "Seeds": str(len(own)), "Limit": limit} | figures)
    return table


def offline(file: Path) -> list[Row]:
    table = []
    for (task, limit), runs in grouped(read(file), "task", "limit").items():
        row = {"Task": task, "Limit": limit}
        for algorithm in "caps", "bc-safe":
            own = [run for run in runs if run["algorithm"] == algorithm]
            row |= {f"`{algorithm}`, {column}": span(own, column) for column in ("return", "cost")}
        table.append(row)
    return table


def speed(file: Path) -> list[Row]:
    return [{name: cell for name, cell in row.items() if name not in ("version", "processor")} for row in read(file)]


def simulators(file: Path) -> list[Row]:
    return [
        {
            "Task": row["task"],
            "Steps a second": f"{int(row['steps_per_second']):,}",
            "The original": row["original_steps_per_second"],
            "Ratio (range)": f"{row['ratio']} ({row['ratio_low']} to {row['ratio_high']})",
        }
        for row in read(file)
        if row["actions"] != "random"
    ]


def scaling(file: Path) -> list[Row]:
    table = []
    for (task,), (two, *others) in grouped(read(file), "task").items():
        same = [row for row in others if row["steps_per_epoch"] == two["steps_per_epoch"]]
        for epoch, rows in ("the same", same), ("grows with the ranks", [row for row in others if row not in same]):
            speeds = {f"{row['ranks']} ranks": f"{int(row['steps_per_second']):,}" for row in [two, *rows]}
            table.append({"Task": task, "Epoch": epoch} | speeds)
    return table


def compiled_updates(file: Path) -> list[Row]:
    return [
        {
            "Algorithm": f"`{row['algorithm']}`",
            "Compiled, s": row["compiled_seconds"],
            "Torch, s": row["torch_seconds"],
            "Ratio": row["ratio"],
        }
        for row in read(file)
    ]


# The name of a data file -> what the page calls its table, and what makes the table's rows.
TABLES: dict[str, tuple[str, Callable[[Path], list[Row]]]] = {
    "defaults": ("the defaults", defaults),
    "algorithms": ("constrained algorithms", algorithms),
    "optima": ("exact optima", optima),
    "ranges": ("ranges of limits", ranges),
    "offline": ("offline algorithms", offline),
    "tasks": ("other tasks", tasks),
    "speed": ("speed", speed),
    "navigation_speed": ("simulators", simulators),
    "scaling": ("many ranks", scaling),
    "compiled_updates": ("compiled updates", compiled_updates),
}


def markdown(rows: list[Row]) -> str:
    header, *body = (f"| {' | '.join(cells)} |" for cells in [rows[0].keys(), *(row.values() for row in rows)])
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def listed(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} and {last}" if others else last


def versions(results: Path) -> str:
    """One sentence for each version of the code, with the tables that it measured and their processors."""
    rows = [row | {"table": title} for name, (title, _) in TABLES.items() for row in read(results / f"{name}.csv")]
    sentences = []
    for (version,), own in grouped(rows, "version").items():
        titles = listed(row["table"] for row in own)
        code = f"release {version}" if "." in version else f"commit `{version}`"
        processors = listed([row["processor"] for row in own if row["processor"]] or ["unrecorded"])
        sentences.append(f"- The figures for {titles} are from {code} ({processors}).")
    return "\n".join(sentences)


def updated(page: str, results: Path) -> str:
    def block(match: re.Match[str]) -> str:
        name = match[1]
        if name == "versions":
            text = versions(results)
        else:
            _, make_rows = TABLES[name]
            text = markdown(make_rows(results / f"{name}.csv"))
        return f"<!-- begin {name} -->\n\n{text}\n\n<!-- end -->"

    return BLOCK.sub(block, page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8"), RESULTS), encoding="utf-8")
