"""The steps of a data set in temporary files, so that it may be larger than the memory. Only the root has them."""

import hashlib
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from gymnasium import spaces

from rl_mpi.core.state import State
from rl_mpi.datasets.options import DatasetOptions
from rl_mpi.datasets.reading import read_files
from rl_mpi.datasets.steps import NUMBERS_IN_BLOCK, Ending, Steps
from rl_mpi.envs.holding import LONGEST_HOLD
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.networks.normalisers import SignalScale

MOST_OPTIONS = 1000
"""Without a task, an action of integers is a choice among at most so many options."""
FEWEST_DECISIONS = 10
"""With fewer in an episode, actions that stay the same are a step test or a schedule, and not a hold."""


class Summary(NamedTuple):
    """What all ranks know of a data set."""

    spec: TaskSpec
    """The task's, or without one, what the data shows. Its `action_repeat` is always that of the data."""
    steps: int
    horizon: int
    """The time limit, or else the length that only the episodes with a tenth of the steps exceed."""
    returns: np.ndarray
    costs: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    """These four have a row for each episode."""
    observation_moments: State
    signal_scale: np.ndarray
    """The spread of a step's reward, and of each of its costs."""
    digest: str

    @property
    def full_costs(self) -> np.ndarray:
        """[episode, cost]. An episode that was cut off before the horizon is taken to have gone on as it began."""
        return self.costs * np.where(self.terminated, 1, self.horizon / self.lengths)[:, None]


class Table:
    """Reads and checks all files. With `max_ep_len`, the time limit cuts a longer episode into several."""

    def __init__(self, options: DatasetOptions, spec: TaskSpec | None, max_ep_len: int | None) -> None:
        time_limit = spec.max_ep_len if spec else max_ep_len
        self._offset = np.array(spec.observation_offset or 0) if spec else 0
        self._rows = 0
        self._moments: dict[str, SignalScale] = {}
        self._action_range: np.ndarray | None = None
        self._endings: dict[int, int] = {}
        """For the last row of each episode, how that ends."""
        with ExitStack() as stack:
            files: dict[str, IO[bytes]] = defaultdict(lambda: stack.enter_context(tempfile.TemporaryFile()))
            try:
                for blocks in read_files(options, spec):
                    for steps in blocks:
                        self._append(steps, files)
                    self._endings.setdefault(self._rows - 1, Ending.TRUNCATED)
            except OSError as error:
                raise UsageError(f"Cannot copy the data to {tempfile.gettempdir()}: {error}. Set TMPDIR.") from error
            self._cut_episodes(max_ep_len and time_limit)
            self._require_episodes(options.dataset, time_limit)
            # A mapping outlives its file, which the system deletes however the process ends.
            self.arrays = {
                name: np.asarray(np.memmap(file, np.float32, "r")).reshape(self._rows, -1)
                for name, file in files.items()
            }
        lengths = np.sort(self.lengths)
        horizon = time_limit or int(lengths[np.searchsorted(lengths.cumsum(), 0.9 * self._rows)])
        spec = replace(spec or self._spec_of_data(time_limit), action_repeat=self._action_repeat(horizon))
        self.summary = self._summarise(spec, horizon)

    def _append(self, steps: Steps, files: dict[str, IO[bytes]]) -> None:
        actions = steps.actions.reshape(len(steps.actions), -1)
        parts = {
            "observation": steps.observations - self._offset,
            "action": actions,
            "signal": np.hstack([steps.rewards, steps.costs]),
            "next_observation": steps.next_observations - self._offset,
        }
        for name, part in parts.items():
            files[name].write(part.astype(np.float32).tobytes())
            files[name].flush()
        for name in "observation", "signal":
            self._moments.setdefault(name, SignalScale(parts[name].shape[1])).update(parts[name], Group())
        seen = actions if self._action_range is None else np.vstack([self._action_range, actions])
        self._action_range, self._action_shape = np.array([seen.min(axis=0), seen.max(axis=0)]), steps.actions.shape[1:]
        self._endings |= {self._rows + row: steps.endings[row] for row in np.flatnonzero(steps.endings).tolist()}
        self._rows += len(actions)

    def _cut_episodes(self, time_limit: int | None) -> None:
        """Sets each episode's first row, its length, and the number of its steps that can be learned from."""
        endings: dict[int, int] = {}
        start = 0
        for last, ending in (item for item in self._endings.items() if item[0] >= 0):
            # A log may have started anew at a cut, so the next observation there is not trusted.
            cuts = range(start + time_limit - 1, last, time_limit) if time_limit else ()
            endings |= dict.fromkeys(cuts, Ending.UNSEEN.value) | {last: ending}
            start = last + 1
        stops, kinds = np.array(list(endings), dtype=np.int64) + 1, np.array(list(endings.values()))
        self.lengths = np.diff(stops, prepend=0)
        self.starts, self.terminated = stops - self.lengths, kinds == Ending.TERMINATED
        self.usable = self.lengths - (kinds == Ending.UNSEEN)
        self._endings.clear()

    def _require_episodes(self, path: Path | None, time_limit: int | None) -> None:
        """A stretch that is too long, or that is all there is, shows that the ends of the episodes were not marked."""
        if not self.usable.any():
            raise UsageError(f"--dataset {path} holds no step whose next observation is known.")
        longest, is_one_stretch = self.lengths.max(), len(self.lengths) == 1 and not self.terminated[0]
        if (longest > time_limit) if time_limit else is_one_stretch:
            beside_limit = f", and the time limit is {time_limit}" if time_limit else ""
            raise UsageError(
                f"--dataset {path} has a stretch of {longest:,} steps in which no episode ends{beside_limit}. In a CSV "
                "log, name the ends with --episode-column or --terminated-column. Cut a continuous log with "
                "--max-ep-len."
            )

    def _action_repeat(self, horizon: int) -> int:
        """The largest K for which actions change only at every K-th step of an episode.

        In between, an action is no decision. If it shows in the observation, a clone would learn to copy it.
        """
        actions, repeat = self.arrays["action"], 0
        for start in range(1, self._rows, NUMBERS_IN_BLOCK):
            block = actions[start - 1 : start + NUMBERS_IN_BLOCK]
            changes = start + np.flatnonzero((block[1:] != block[:-1]).any(axis=1))
            steps = changes - self.starts[np.searchsorted(self.starts, changes, side="right") - 1]
            repeat = int(np.gcd.reduce(steps, initial=repeat))
        return repeat if 1 <= repeat <= min(horizon / FEWEST_DECISIONS, LONGEST_HOLD) else 1

    def _spec_of_data(self, time_limit: int | None) -> TaskSpec:
        """A policy then never leaves the range of the recorded actions."""
        assert self._action_range is not None
        action_space: spaces.Space
        if self._action_range.dtype.kind == "f":
            low, high = self._action_range.astype(np.float32).reshape(2, *self._action_shape or (1,))
            action_space = spaces.Box(low, high)
        else:
            low, high = self._action_range.astype(np.int64).reshape(2, *self._action_shape)
            if ((options := high - low + 1) > MOST_OPTIONS).any():
                raise UsageError(
                    f"The data set's actions are integers with over {MOST_OPTIONS} options. If they are not discrete, "
                    "store them as floats, or give --env."
                )
            action_space = spaces.MultiDiscrete(options, start=low) if low.ndim else spaces.Discrete(options, start=low)
        features, signals = (self.arrays[name].shape[1] for name in ("observation", "signal"))
        return TaskSpec(spaces.Box(-np.inf, np.inf, (features,)), action_space, signals - 1, max_ep_len=time_limit)

    def _summarise(self, spec: TaskSpec, horizon: int) -> Summary:
        digest = hashlib.sha256()
        for array in *self.arrays.values(), self.lengths, self.usable, self.terminated:
            digest.update(array.data)
        signals = self.arrays["signal"]
        spans = zip(self.starts, self.starts + self.lengths, strict=True)
        sums = np.array([signals[start:stop].sum(axis=0, dtype=np.float64) for start, stop in spans])
        return Summary(
            spec,
            self._rows,
            horizon,
            sums[:, 0],
            sums[:, 1:],
            self.lengths,
            self.terminated,
            self._moments["observation"].state_dict(),
            self._moments["signal"].scale.numpy(),
            digest.hexdigest(),
        )
