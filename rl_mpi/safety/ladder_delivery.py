"""The end of a run with --cost-limit-range: one set of weights, and a position for each limit that was shown."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rl_mpi.constraints.config import limit_range
from rl_mpi.core.seeding import Purpose
from rl_mpi.core.state import State
from rl_mpi.experience.episodes import Episodes
from rl_mpi.loops.base import Loop
from rl_mpi.policies.episode_runner import PlayedEpisodes, with_episode_cap
from rl_mpi.safety.delivery import Delivery
from rl_mpi.safety.independence import has_independent_episodes
from rl_mpi.safety.ladder_curve import LADDER
from rl_mpi.safety.ladder_test import GRIDS, Attempt, LadderTest, grid_of
from rl_mpi.safety.report import student_interval
from rl_mpi.safety.sequential import SequentialTest
from rl_mpi.safety.verdict import lacks_reported_cost


class LadderDelivery(Delivery):
    """The candidates are the first of `policies` at each position of the ladder."""

    def __init__(self, loop: Loop, policies: Mapping[str, State], copies: int) -> None:
        super().__init__(loop, copies)
        self._name, self._policy = next(iter(policies.items()))
        low, high = limit_range(loop.algorithm.config) or ()
        steps, longest, length, most = self._allowed
        self._budget = min(steps, most * len(grid_of(low, high, GRIDS[0])) * length)
        self.test = LadderTest(self._claim, low, high, self._task.spec, self._seed, self._budget, longest, length, most)
        self._frontier: dict[float, Attempt] = {}

    @property
    def _steps_played(self) -> int:
        return self.test.steps_played

    def _rounds(self) -> Iterator[str]:
        for attempt in self.test.rounds(self._play_rung):
            yield f"position {LADDER[attempt.rung]:.3f}  {attempt.test.progress()}" if attempt else "pilot"

    def _at(self, rung: int) -> State:
        return self._policy | {"position": float(LADDER[rung])}

    def _play_rung(self, rung: int, seed: int, purpose: Purpose, numbers: range) -> PlayedEpisodes:
        return self._play(self._at(rung), seed, purpose, numbers)

    def result(self) -> tuple[State, SequentialTest]:
        """The policy for the lowest limit, which also holds the positions for all that were shown."""
        self._frontier = self.test.frontier() if self._algorithm.group.on_root(self._has_sound_episodes) else {}
        lowest = self._frontier.get(self.test.low) or self.test.likeliest_for_lowest_limit()
        positions = [(limit, float(LADDER[attempt.rung])) for limit, attempt in self._frontier.items()]
        # The confidence that a bet needed depends on the episodes, so only the run's own can be stated.
        test = replace(lowest.test, claim=replace(lowest.test.claim, confidence=self._claim.confidence))
        return self._at(lowest.rung) | {"frontier": positions}, test

    def _has_sound_episodes(self) -> bool:
        """These are the conditions that an evaluation puts on the verdict `safe`."""
        if not (passed := self.test.passed):
            return False
        test, runner = passed[-1].test, self._runner(self._at(passed[-1].rung))
        if lacks_reported_cost(self._task.spec, test.claim.highest_known, test.played.episodes.costs):
            return False
        fewest = min(test.claim.fewest_episodes, len(test)) if test.is_proof else 0
        return has_independent_episodes(with_episode_cap(self._task), runner, fewest)

    def record(self, scored: SequentialTest) -> dict[str, Any]:
        def row(limit: float, attempt: Attempt) -> dict[str, Any]:
            test, returns = attempt.test, attempt.test.played.episodes.returns[:, 0]
            lowest, highest = student_interval(returns)
            return {
                "cost_limit": limit,
                "return_mean": float(returns.mean()),
                "cost_mean": float(test.costs.mean()),
                "cost_upper_bound": test.upper_bounds[0],
                "return_lower_bound": lowest,
                "return_upper_bound": highest,
                "episodes": len(test),
                "position": float(LADDER[attempt.rung]),
            }

        played = [own for _, own in self.test.played]
        played += [] if self.test.low in self._frontier else [scored.played.episodes]
        return {
            "delivered": self._name,
            "passed": scored.verdict.name == "safe",
            "test_steps": sum(int(own.lengths.sum()) for own in played),
            "test_cost": np.concatenate([own.costs for own in played]).sum(axis=0).tolist(),
            "is_proof": scored.is_proof,
            "obstacle": self._obstacle(),
            "frontier": [row(*entry) for entry in self._frontier.items()],
        }

    def _obstacle(self) -> str | None:
        """Why the lowest limit was not shown, if it was not."""
        if self.test.low in self._frontier:
            return None
        if self.test.passed and not self._frontier:
            return "unsound_episodes"
        if self.test.is_spoiled:
            return "broken_episodes"
        return "out_of_reach" if self.test.pilots and self.test.curve.cost.min() >= self.test.low else "budget"

    def state_dict(self) -> State:
        def own_state(attempt: Attempt) -> State:
            test = attempt.test
            claimed = {"rung": attempt.rung, "limit": attempt.limit, "confidence": test.claim.confidence}
            return claimed | {"test": torch.tensor(test.played.episodes.table), **test.record()}

        return {
            "pilots": [torch.tensor(pilot.table) for pilot in self.test.pilots],
            "highest_known": torch.tensor(self.test.claim.highest_known),
            "limits": self.test.limits,
            "attempts": list(map(own_state, self.test.attempts)),
        }

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        test, spec = self.test, self._task.spec
        test.pilots, test.limits = [Episodes(table.numpy(), spec) for table in state["pilots"]], state["limits"]
        test.allow_for(state["highest_known"].numpy())
        for own in state["attempts"]:
            claim, episodes = test.claim_for(own["limit"], own["confidence"]), Episodes(own["test"].numpy(), spec)
            test.attempts.append(Attempt(own["rung"], SequentialTest.resumed(claim, own, episodes)))
