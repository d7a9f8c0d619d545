"""The choice of a run's best policy."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from rl_mpi.algorithms.base import Metrics, PolicyGradientAlgorithm
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.episodes import Episodes
from rl_mpi.runs.playing import Player
from rl_mpi.runs.policy import snapshot
from rl_mpi.seeding import Purpose
from rl_mpi.state import SavedAttributes, State

BEST_WINDOW = 32
"""How many recent training episodes judge a policy, when there are no evaluations."""


def episode_cap(spec: TaskSpec) -> int:
    """Where the evaluations that training makes cut an episode. They must not fail on a task with no time limit."""
    return spec.max_ep_len or 10_000


class BestPolicy(SavedAttributes):
    """The highest return within the limit, or else the least cost above it."""

    saved = ("score", "snapshot")

    def __init__(self, limit: Sequence[float] | None) -> None:
        self._limit = limit
        self.score: tuple[float, float] | None = None
        self.snapshot: State | None = None

    def offer(self, policy: State, episodes: Episodes) -> None:
        if not episodes:
            return
        excess = np.maximum(episodes.costs.mean(axis=0) - self._limit, 0).sum() if self._limit else 0
        score = (-float(excess), float(episodes.returns.mean()))
        if self.score is None or score >= self.score:
            self.score, self.snapshot = score, deepcopy(policy)


class Judge:
    def __init__(self, algorithm: PolicyGradientAlgorithm) -> None:
        self._algorithm, self.best = algorithm, BestPolicy(algorithm.config.cost_limit)
        self._episodes = 0  # Those since any warm-up. Only they may judge the policy.

    def review(self) -> Metrics:
        """Collective. Offers the policy as the best, on an evaluation or else on training episodes."""
        algorithm, config, spec = self._algorithm, self._algorithm.config, self._algorithm.spec
        if not config.eval_freq:
            recent = algorithm.history.latest(BEST_WINDOW)
            self._episodes = 0 if algorithm.warming_up else self._episodes + algorithm.history.new
            if algorithm.history.new and self._episodes >= max(len(recent), min(config.num_envs, BEST_WINDOW)):
                self.best.offer(snapshot(algorithm), recent)
            return {}
        if not (algorithm.is_due(config.eval_freq) or algorithm.epoch == config.num_epochs):
            return {"Eval/EpRet": np.nan, "Eval/EpCosts": np.full(spec.num_costs, np.nan)}
        task = replace(algorithm.task, spec=replace(spec, max_ep_len=episode_cap(spec)))
        episodes = Player(algorithm.actor).episodes(
            task, algorithm.group, count=config.eval_episodes, seed=config.seed, purpose=Purpose.SELECTION_EPISODE
        )
        self.best.offer(snapshot(algorithm), episodes)
        return {"Eval/EpRet": episodes.returns.mean(), "Eval/EpCosts": episodes.costs.mean(axis=0)}

    def state_dict(self) -> State:
        return {"best": self.best.state_dict(), "episodes": self._episodes}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        self.best.load_state_dict(state["best"])
        self._episodes = state["episodes"]
