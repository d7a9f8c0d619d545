"""Reading a CSV log. A row holds an observation, the action that was taken on it, and what that action earned."""

import csv
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO

import numpy as np

from rl_mpi.config.options import flag
from rl_mpi.datasets.options import COLUMN_OPTIONS, DatasetOptions
from rl_mpi.datasets.steps import NUMBERS_IN_BLOCK, Ending, Steps
from rl_mpi.errors import UsageError, suggestion

DELIMITERS = ",", ";", "\t"
LINES_ABOVE_HEADER = 100
_MARKERS = "episode_column", "terminated_column", "truncated_column"
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


@dataclass
class _Row:
    line: int
    episode: str
    observation: list[float]
    outcome: list[float]
    """The action, the reward and the costs. It is empty in a row that holds only an episode's last observation."""
    ending: Ending = Ending.GOES_ON


def read_csv(path: Path, options: DatasetOptions) -> Iterator[Steps]:
    if not (options.observation_columns and options.action_columns):
        raise UsageError(f"{path} is a CSV log, so it needs --observation-columns and --action-columns.")
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        steps = _with_next_observations(_Log(path, file, options).rows(), path)
        size = len(options.action_columns)
        while block := list(islice(steps, NUMBERS_IN_BLOCK // (len(options.observation_columns) + 20) + 1)):
            rows, next_observations = zip(*block, strict=True)
            actions, rewards, costs = np.hsplit(np.array([row.outcome for row in rows]), [size, size + 1])
            yield Steps(
                np.array([row.observation for row in rows]),
                actions,
                rewards,
                costs,
                np.array(next_observations),
                np.array([row.ending for row in rows]),
                lambda index, rows=rows: f"{path}, line {rows[index].line}",  # type: ignore[misc]
            )


def _with_next_observations(rows: Iterable[_Row], path: Path) -> Iterator[tuple[_Row, list[float]]]:
    """Yields each row that has an action, with its ending and with the observation that followed."""
    ended: set[str] = set()
    is_running = False
    for row, following in pairwise(chain(rows, [None])):
        assert row
        if following and following.episode != row.episode:
            ended.add(row.episode)
            if following.episode in ended:
                raise UsageError(
                    f"{path}, line {following.line}: the episode {following.episode} goes on after another has begun. "
                    "Sort the log by episode, and then by time."
                )
            following = None
        if not row.outcome and (not is_running or (following and row.episode)):
            raise UsageError(
                f"{path}, line {row.line}: the action is missing. A row holds an observation and the action that was "
                "taken on it, and only an episode's last row may hold an observation alone."
            )
        is_running = bool(row.outcome and following)
        if not row.outcome:
            continue
        if following and not following.outcome:
            row.ending = max(row.ending, following.ending, Ending.TRUNCATED)
        elif not following or row.ending:
            following, row.ending = row, Ending.TERMINATED if row.ending == Ending.TERMINATED else Ending.UNSEEN
        yield row, following.observation


class _Log:
    """An open file, from its header on."""

    def __init__(self, path: Path, file: IO[str], options: DatasetOptions) -> None:
        self._path, self._options = path, options
        self._outcome = *options.action_columns, options.reward_column, *options.cost_columns
        markers = [getattr(options, name) for name in _MARKERS]
        needed = [*options.observation_columns, *self._outcome]
        needed += [column for name, column in zip(_MARKERS, markers, strict=True) if not options.has_default(name)]
        self._header_line, delimiter, self._header = self._find_header(file, needed, markers)
        self._reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        for column in (column for column in needed + markers if self._header.count(column) > 1):
            raise UsageError(f"{path}, line {self._header_line}: two columns are called {column}; rename one.")
        self._places = {column: self._header.index(column) for column in needed + markers if column in self._header}

    def _find_header(self, file: IO[str], needed: list[str], markers: list[str]) -> tuple[int, str, list[str]]:
        """The header is the first line in which some delimiter separates all the columns that the options name."""
        nearest: list[str] = []
        spellings = {column.casefold(): column for column in needed + markers}
        for number, line in enumerate(islice(file, LINES_ABOVE_HEADER + 1), start=1):
            for delimiter in DELIMITERS:
                cells = next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True), [])
                names = [cell.strip() for cell in cells]
                # Case matters only where it tells two columns apart, as with T and t.
                unmatched = {key: column for key, column in spellings.items() if column not in names}
                names = [name if name in needed else unmatched.get(name.casefold(), name) for name in names]
                if {*needed} <= {*names}:
                    return number, delimiter, names
                nearest = max(nearest, names, key=lambda names: len({*needed} & {*names}))
        missing = next(column for column in needed if column not in nearest)
        if not nearest:
            raise UsageError(
                f"{self._path} has no header with columns such as {missing}. It must be UTF-8 text, with commas, "
                "semicolons or tabs between the columns."
            )
        option = next(
            name for name in COLUMN_OPTIONS if missing in np.atleast_1d(getattr(self._options, name)).tolist()
        )
        hint = suggestion(missing, nearest) or f" Its columns are {', '.join(nearest[:50])}."
        raise UsageError(f"{self._path} has no column {missing}, which {flag(option)} names.{hint}")

    @property
    def _line(self) -> int:
        return self._header_line + self._reader.line_num

    def _error(self, fault: str) -> UsageError:
        return UsageError(f"{self._path}, line {self._line}: {fault}")

    def rows(self) -> Iterator[_Row]:
        options, places = self._options, self._places
        for cells in self._reader:
            if not "".join(cells).strip():
                continue
            if len(cells) <= max(places.values()) or "".join(cells[len(self._header) :]).strip():
                raise self._error(f"it has {len(cells)} cells, and the header has {len(self._header)}.")
            texts = {column: cells[place].strip() for column, place in places.items()}
            observation = [self._number(texts, column) for column in options.observation_columns]
            row = _Row(self._line, texts.get(options.episode_column, ""), observation, [])
            if options.episode_column in texts and not row.episode:
                raise self._error(f"the column {options.episode_column} is empty.")
            if any(texts[column] for column in self._outcome):
                row.outcome = [self._number(texts, column) for column in self._outcome]
            if self._is_true(texts, options.truncated_column):
                row.ending = Ending.TRUNCATED
            if self._is_true(texts, options.terminated_column):
                row.ending = Ending.TERMINATED
            yield row

    def _number(self, texts: dict[str, str], column: str) -> float:
        text, has_comma = texts[column], self._options.decimal_comma
        if has_comma and "." in text:
            raise self._error(f"the column {column} holds {text!r}, and with --decimal-comma a number has no point.")
        try:
            value = float(text.replace(",", ".") if has_comma else text)
        except ValueError:
            value = _TRUTH.get(text.lower(), math.nan)
        if not math.isfinite(value):
            remedy = " If the comma is a decimal one, add --decimal-comma." * ("," in text and not has_comma)
            content = f"holds {text[:40]!r}, which is not a finite number" if text else "is empty"
            raise self._error(f"the column {column} {content}.{remedy}")
        return value

    def _is_true(self, texts: dict[str, str], column: str) -> bool:
        value = self._number(texts, column) if texts.get(column) else 0
        if value not in (0, 1):
            raise self._error(f"the column {column} holds {texts[column]}, and must be true, false, 1 or 0.")
        return bool(value)
