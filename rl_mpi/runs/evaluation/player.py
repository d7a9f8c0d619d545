"""Playing an evaluation's episodes, and saving them if --save-episodes asks for that."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rl_mpi.core.seeding import Purpose
from rl_mpi.envs.task import Task
from rl_mpi.mpi_tools import Group
from rl_mpi.policies.episode_runner import EpisodeRunner, PlayedEpisodes
from rl_mpi.policies.recording import Recorder
from rl_mpi.runs.storage.episode_file import EpisodeFile

EPISODES_IN_MEMORY = 64
"""Saved episodes go to the file in groups of so many. It is a multiple of the policy's batch size."""


class Player:
    """All methods are collective."""

    def __init__(self, runner: EpisodeRunner, task: Task, group: Group, copies: int) -> None:
        self._runner, self._task, self._group, self._copies = runner, task, group, copies
        self._is_saving = False

    @contextmanager
    def saving(self, path: Path | None, description: Mapping[str, Any]) -> Iterator[None]:
        """The episodes that are played within this context go to the file at `path`, if there is one."""

        def open_file(path: Path) -> None:
            self._file = EpisodeFile(path)
            self._file.open(description)

        if path:
            self._group.on_root(partial(open_file, path))
        self._is_saving, is_whole = path is not None, False
        try:
            yield
            is_whole = True
        finally:
            if path and self._group.is_root:
                self._file.close(is_whole=is_whole)

    def play(self, seed: int, purpose: Purpose, numbers: range) -> PlayedEpisodes:
        if not self._is_saving or purpose == Purpose.SELECTION_EPISODE:
            return self._play(self._runner, seed, purpose, numbers)
        played = PlayedEpisodes.none(self._task.spec)
        for start in range(0, len(numbers), EPISODES_IN_MEMORY):
            recorder, part = Recorder(), numbers[start : start + EPISODES_IN_MEMORY]
            played = played.followed_by(self._play(replace(self._runner, recorder=recorder), seed, purpose, part))
            self._save(self._group.gather(recorder.episodes))
        return played

    def _save(self, by_rank: Any) -> None:
        self._group.on_root(lambda: self._file.append([episode for own in by_rank for episode in own]))

    def _play(self, runner: EpisodeRunner, seed: int, purpose: Purpose, numbers: range) -> PlayedEpisodes:
        which: dict[str, Any] = {"first": numbers.start, "count": len(numbers), "seed": seed, "purpose": purpose}
        return runner.episodes(self._task, self._group, copies=self._copies, **which)
