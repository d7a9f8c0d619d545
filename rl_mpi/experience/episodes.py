"""Finished episodes, and the record of them that all ranks share."""

from copy import copy
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from rl_mpi.core.state import SavedAttributes
from rl_mpi.envs.batch import EnvBatch
from rl_mpi.envs.positions import KNOTS, nearest_knot
from rl_mpi.envs.task import TaskSpec
from rl_mpi.mpi_tools import Group, Metrics

RECENT = 3000
"""How many episodes are remembered, unless there are more environments. They tell a verdict how large a cost can be."""


@dataclass(frozen=True)
class Episodes:
    """A table with a row for each episode: each agent's return, each undiscounted cost, each entry of
    --log-info, any position within --cost-limit-range, whether the task terminated it, and the length."""

    table: np.ndarray
    spec: TaskSpec

    @classmethod
    def none(cls, spec: TaskSpec) -> Self:
        return cls(np.empty((0, spec.num_rewards + spec.num_costs + len(spec.info_keys) + spec.has_position + 2)), spec)

    @classmethod
    def running_in(cls, envs: EnvBatch) -> Self:
        return cls(envs.totals(), envs.task.spec)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def returns(self) -> np.ndarray:
        return self.table[:, : self.spec.num_rewards]

    @property
    def costs(self) -> np.ndarray:
        return self.table[:, self.spec.num_rewards : self.spec.num_rewards + self.spec.num_costs]

    def with_costs(self, costs: np.ndarray) -> "Episodes":
        changed = Episodes(self.table.copy(), self.spec)
        changed.costs[:] = costs
        return changed

    def info_means(self) -> dict[str, float]:
        """For each entry of --log-info, the mean of its sum over an episode. It is NaN if there is no episode."""
        sums = self.table[:, self.spec.num_rewards + self.spec.num_costs : -2 - self.spec.has_position]
        means = sums.mean(axis=0) if len(sums) else np.full(sums.shape[1], np.nan)
        return dict(zip(self.spec.info_keys, means.tolist(), strict=True))

    @property
    def positions(self) -> np.ndarray:
        assert self.spec.has_position
        return self.table[:, -3]

    @property
    def terminated_share(self) -> float:
        """The share of the episodes that the task itself ended. It is NaN if there is no episode."""
        return float(self.table[:, -2].mean()) if len(self) else np.nan

    @property
    def lengths(self) -> np.ndarray:
        return self.table[:, -1].astype(np.int64)


@dataclass(frozen=True)
class CollectionSummary:
    """What one rank's environments did since the last summary."""

    steps: int
    cost: np.ndarray
    finished: np.ndarray
    """Rows of `Episodes.table`."""
    finished_at: np.ndarray
    """For each of those episodes, how many steps after the last summary it ended."""
    is_noise_free: np.ndarray | None = None
    """For each of those episodes, whether it was played without exploration noise. None means that none was."""
    saturated_share: float = 0.0
    """The share of the actions' entries that were at their bounds, if the actions are continuous and have any."""
    steps_spared: int = 0
    """The steps that were not taken, because an episode ended while its action was held."""
    shielded_share: float = 0.0
    """The mean share of a correction that the shield has withheld."""


class EpisodeHistory(SavedAttributes):
    """The steps, the cost and the recent episodes of the training so far. It is the same on every rank."""

    saved: ClassVar = {
        "steps": "steps",
        "scheduled_steps": "scheduled_steps",
        "cumulative_cost": "cumulative_cost",
        "table": "table",
        "new": "num_new_episodes",
        "highest_cost": "highest_cost",
        "episodes_since_high_cost": "episodes_since_high_cost",
        "restarts": "restarts",
        "lowest_mean_reward": "lowest_mean_reward",
    }

    def __init__(self, spec: TaskSpec, num_envs: int) -> None:
        self.spec, self._kept = spec, max(RECENT, num_envs)
        self.steps = 0
        self.scheduled_steps = 0
        """The steps as schedules count them, which is as if no episode had cut the hold of an action short."""
        self.cumulative_cost = np.zeros(spec.num_costs)
        self.table = Episodes.none(spec).table
        """The recent episodes of the exploring policy."""
        self.num_new_episodes = 0
        """How many of them the last `add` brought."""
        self.noise_free = Episodes.none(spec)
        """The episodes without exploration noise that the last `add` brought."""
        self.highest_cost = np.zeros(spec.num_costs)
        """The highest value of each cost in any episode of the whole run."""
        self.episodes_since_high_cost = np.zeros(spec.num_costs, dtype=np.int64)
        """For each cost, how many episodes have ended since the last one that cost at least half of the highest."""
        self.restarts = 0
        """How often an isolated environment has been started again, over all of the run's jobs."""
        self.lowest_mean_reward = 0.0
        """The lowest return of any episode divided by its length, or 0 if no return was negative."""

    def add(self, summary: CollectionSummary, group: Group) -> None:
        """Collective. Episodes are put in the order they ended, which does not depend on the rank count."""
        totals = group.sum([summary.steps, summary.steps_spared, *summary.cost])
        self.steps += int(totals[0])
        self.scheduled_steps += int(totals[0] + totals[1])
        self.cumulative_cost = self.cumulative_cost + totals[2:]
        is_noise_free = np.zeros(len(summary.finished)) if summary.is_noise_free is None else summary.is_noise_free
        timed = group.concatenate(np.column_stack([summary.finished_at, is_noise_free, summary.finished]))
        timed = timed[timed[:, 0].argsort(kind="stable")]
        is_noise_free, finished = timed[:, 1] > 0, timed[:, 2:]
        self.noise_free = Episodes(finished[is_noise_free], self.spec)
        self.num_new_episodes = len(finished) - len(self.noise_free)
        self.table = np.concatenate([self.table[-self._kept :], finished[~is_noise_free]])
        episodes = Episodes(finished, self.spec)
        self._note_high_costs(episodes.costs)
        self.lowest_mean_reward = (episodes.returns[:, 0] / episodes.lengths).min(initial=self.lowest_mean_reward)

    def _note_high_costs(self, costs: np.ndarray) -> None:
        if not len(costs):
            return
        self.highest_cost = np.maximum(self.highest_cost, costs.max(axis=0))
        is_high = costs[::-1] >= self.highest_cost / 2
        none_is_high = self.episodes_since_high_cost + len(costs)
        self.episodes_since_high_cost = np.where(is_high.any(axis=0), is_high.argmax(axis=0), none_is_high)

    def latest(self, at_least: int = 0) -> Episodes:
        """The episodes of the last `add`, and as many earlier ones as it takes to make `at_least`."""
        return Episodes(self.table[max(len(self.table) - max(self.num_new_episodes, at_least), 0) :], self.spec)

    def near_knot(self, index: int) -> Self:
        """A copy with only the episodes whose positions are nearest to that knot, and with their share of the steps."""
        own, part = nearest_knot(self.remembered().positions) == index, copy(self)
        part.table, part.num_new_episodes = self.table[own], int(own[len(own) - self.num_new_episodes :].sum())
        part.noise_free = Episodes(self.noise_free.table[nearest_knot(self.noise_free.positions) == index], self.spec)
        part.scheduled_steps = self.scheduled_steps // len(KNOTS)
        return part

    def remembered(self) -> Episodes:
        return Episodes(self.table, self.spec)

    def metrics(self) -> Metrics:
        """The log's columns on the episodes of the last `add`. They are NaN if none ended."""
        episodes, num_costs = self.latest(), self.spec.num_costs
        returns = episodes.returns.mean(axis=1) if episodes else np.full(1, np.nan)
        has_costs = len(episodes) > 0 and num_costs > 0
        metrics: Metrics = {
            "TotalEnvSteps": self.steps,
            "Episodes": len(episodes),
            "EpRet/Mean": returns.mean(),
            "EpRet/Std": returns.std(),
            "EpCosts/Mean": episodes.costs.mean(axis=0) if has_costs else np.full(num_costs or 1, np.nan),
            "EpLen/Mean": episodes.lengths.mean() if episodes else np.nan,
            "EpLen/TerminatedShare": episodes.terminated_share,
        }
        named_costs = zip(self.spec.cost_names, np.ravel(metrics["EpCosts/Mean"]), strict=False)
        metrics |= {f"Costs/{name}": cost for name, cost in named_costs}
        metrics |= {f"Info/{key}": mean for key, mean in episodes.info_means().items()}
        return metrics | ({"CumulativeCost": self.cumulative_cost} if num_costs else {})

    def noise_free_metrics(self) -> Metrics:
        """The same for the episodes without exploration noise."""
        episodes = self.noise_free
        return {
            "NoiseFree/Episodes": len(episodes),
            "NoiseFree/EpRet": episodes.returns.mean() if episodes else np.nan,
            "NoiseFree/EpCosts": episodes.costs.mean(axis=0) if episodes else np.full(self.spec.num_costs, np.nan),
        }
