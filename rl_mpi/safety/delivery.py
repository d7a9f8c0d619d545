"""What any test at the end of a run has: its budget, its episodes and its progress."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rl_mpi.constraints.claim import MOST_EPISODES
from rl_mpi.core.seeding import Purpose, generator
from rl_mpi.core.state import State
from rl_mpi.loops.base import Loop
from rl_mpi.policies.episode_runner import EpisodeRunner, PlayedEpisodes, with_episode_cap
from rl_mpi.policies.saved import SavedPolicy
from rl_mpi.safety.sequential import SequentialTest

KEPT_FOR_SCORE = 32
"""So many episodes of the budget are kept back, for the default --eval-episodes of the policy that is delivered."""


class Allowance(NamedTuple):
    steps: float
    longest: int
    """The most steps that an episode takes."""
    usual_length: float
    most: float
    """The most episodes in the test of one candidate."""


class Delivery(ABC):
    """Tests a run's candidates. Its methods are collective, and give the same results on any number of ranks."""

    _budget: float
    """The most steps that the test is expected to take."""

    def __init__(self, loop: Loop, copies: int) -> None:
        self._algorithm = algorithm = loop.algorithm
        config, history, constraint = algorithm.config, algorithm.history, algorithm.constraint
        assert constraint.claim
        self._task, self._copies = replace(loop.task, spec=replace(algorithm.spec, has_position=False)), copies
        # Each run has episodes of its own, so that one lucky set of them cannot mislead all seeds of an experiment.
        self._seed = int(generator(config.seed, Purpose.CERTIFICATE_EPISODE, algorithm.epoch).integers(2**31))
        self._claim = replace(constraint.claim, highest_known=history.highest_cost)

        experience, longest = loop.experience
        steps = np.inf if config.certify else max(constraint.test_share * experience - KEPT_FOR_SCORE * longest, 0)
        most = config.max_episodes or (MOST_EPISODES if config.certify else np.inf)
        self._allowed = Allowance(steps, longest, constraint.episode_length or longest, most)

    def rounds(self) -> Iterator[tuple[str, float, float]]:
        """Plays what remains of the test. Each round yields a status, the share done, and the most seconds left."""
        start_time, start_steps = time.perf_counter(), self._steps_played
        for status in self._rounds():
            steps = self._steps_played
            seconds_a_step = (time.perf_counter() - start_time) / max(steps - start_steps, 1)
            yield status, steps / max(self._budget, 1), seconds_a_step * max(self._budget - steps, 0)

    @abstractmethod
    def result(self) -> tuple[State, SequentialTest]:
        """The policy to deliver, and its test."""

    @abstractmethod
    def record(self, scored: SequentialTest) -> dict[str, Any]:
        """The content of delivery.json. `scored` is the test of `result`, with all episodes of its score."""

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any], /) -> None: ...

    @abstractmethod
    def _rounds(self) -> Iterator[str]: ...

    @property
    @abstractmethod
    def _steps_played(self) -> int: ...

    def _runner(self, policy: State) -> EpisodeRunner:
        saved = SavedPolicy.of(policy, self._algorithm.config)
        return EpisodeRunner(saved.actor, saved.samples_actions)

    def _play(self, policy: State, seed: int, purpose: Purpose, numbers: range) -> PlayedEpisodes:
        algorithm = self._algorithm
        played = self._runner(policy).episodes(
            with_episode_cap(self._task),
            algorithm.group,
            first=numbers.start,
            count=len(numbers),
            seed=seed,
            purpose=purpose,
            copies=self._copies,
        )
        if algorithm.config.certify:
            self._claim.require_bound_holds(played.episodes.costs.max(axis=0))
        # The task's own time limit is the one that the cost limit is meant for.
        return played._replace(cut_short=0) if algorithm.spec.max_ep_len else played
