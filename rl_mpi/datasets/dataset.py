"""A data set as a source of experience. The root draws every batch, so it is the same on any number of ranks."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from rl_mpi.core.devices import CPU
from rl_mpi.datasets.options import DatasetOptions
from rl_mpi.datasets.steps import NUMBERS_IN_BLOCK
from rl_mpi.datasets.table import Summary, Table
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.replay import Sample
from rl_mpi.mpi_tools import Group


class BatchPlan(NamedTuple):
    """What a learner wants in its batches."""

    episodes: np.ndarray
    """[episode]: whether the steps of each are drawn."""
    batch_size: int
    action_repeat: int
    """How many steps a transition spans. It begins at a multiple of that within its episode."""
    n_step: int
    gamma: np.ndarray
    """[signal]: the discount of the reward, and of each cost."""


class Dataset:
    """Collective. Reads the files that `options` name, for the task of `spec` if there is one."""

    def __init__(self, options: DatasetOptions, spec: TaskSpec | None, max_ep_len: int | None, group: Group) -> None:
        def read() -> Summary:
            self._table = Table(options, spec, max_ep_len)
            return self._table.summary

        self.summary = group.on_root(read)

    def batches(
        self, plan: BatchPlan, count: int, rng: np.random.Generator, group: Group, device: torch.device = CPU
    ) -> Iterator[Sample]:
        """Collective. Yields this rank's rows of `count` batches, in which each decision is equally likely."""
        size = plan.batch_size
        at_once = math.ceil(8 * NUMBERS_IN_BLOCK / (size * (self.summary.spec.task_observation_size + plan.n_step)))
        shares = [group.share(size, rank) for rank in range(group.size)]
        for done in range(0, count, at_once):
            whole = self._draw(plan, (min(at_once, count - done), size), rng) if group.is_root else []
            own = group.scatter([[part[:, rows.start : rows.stop] for part in whole] for rows in shares])
            for parts in zip(*(torch.from_numpy(part).to(device) for part in own), strict=True):
                yield Sample(*parts)

    def _draw(self, plan: BatchPlan, shape: tuple[int, int], rng: np.random.Generator) -> list[np.ndarray]:
        """The parts of a `Sample`, each with the leading axes `shape`."""
        table, arrays = self._table, self._table.arrays
        repeat = plan.action_repeat
        decisions = -(-table.usable // repeat) * plan.episodes
        stops = np.cumsum(decisions)
        numbers = rng.integers(stops[-1], size=math.prod(shape))
        episode = np.searchsorted(stops, numbers, side="right")
        step = repeat * (numbers - (stops - decisions)[episode])
        first, steps_left = table.starts[episode] + step, table.usable[episode] - step
        steps = np.minimum(steps_left, repeat * plan.n_step)
        signal = np.zeros((len(first), len(plan.gamma)))
        for ahead in range(steps.max()):
            signal[steps > ahead] += plan.gamma**ahead * arrays["signal"][first[steps > ahead] + ahead]
        goes_on = (steps < steps_left) | ~table.terminated[episode]
        parts = (
            arrays["observation"][first],
            self.summary.spec.single_agent_actions.encode_rows(arrays["action"][first]),
            signal,
            plan.gamma ** steps[:, None] * goes_on[:, None],
            arrays["next_observation"][first + steps - 1],
        )
        return [part.astype(np.float32, copy=False).reshape(*shape, -1) for part in parts]
