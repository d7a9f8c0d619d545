"""The end of a run with one limit: the ordered test of its candidates."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from rl_mpi.core.seeding import Purpose
from rl_mpi.core.state import State
from rl_mpi.experience.episodes import Episodes
from rl_mpi.loops.base import Loop
from rl_mpi.policies.episode_runner import PlayedEpisodes
from rl_mpi.safety.candidates import blend
from rl_mpi.safety.delivery import Delivery
from rl_mpi.safety.ordered_test import Candidate, OrderedTest
from rl_mpi.safety.sequential import SequentialTest


class OrderedDelivery(Delivery):
    kind_of_test = OrderedTest

    def __init__(self, loop: Loop, policies: Mapping[str, State], copies: int) -> None:
        super().__init__(loop, copies)
        self._names, self._policies = list(policies), list(policies.values())
        allowed = self._allowed
        self.test = self.kind_of_test.of(
            len(policies), self._claim, self._task.spec, seed=self._seed, **allowed._asdict()
        )
        self._budget = min(allowed.steps, allowed.most * len(policies) * allowed.usual_length)

    @property
    def _steps_played(self) -> int:
        return self.test.steps_played

    def _rounds(self) -> Iterator[str]:
        for index in self.test.rounds(self._play_candidate):
            candidate = self.test.candidates[index]
            status = candidate.test.progress() if len(candidate.test) else f"pilot of {len(candidate.pilot):,} episodes"
            yield f"candidate {index + 1}, {self._name(index)}  {status}"

    def result(self) -> tuple[State, SequentialTest]:
        self._delivered, test = self.test.result()
        return self.policy(self._delivered), test

    def policy(self, index: int) -> State:
        if made_of := self.test.candidates[index].blend:
            first, second, share = made_of
            return blend(self.policy(first), self.policy(second), share)
        return self._policies[index]

    def _name(self, index: int) -> str:
        if made_of := self.test.candidates[index].blend:
            return f"a blend of candidates {made_of[0] + 1} and {made_of[1] + 1}"
        return self._names[index]

    def _play_candidate(self, index: int, purpose: Purpose, numbers: range) -> PlayedEpisodes:
        return self._play(self.policy(index), self._seed, purpose, numbers)

    def record(self, scored: SequentialTest) -> dict[str, Any]:
        self.test.candidates[self._delivered].test.played = scored.played
        rows = []
        for index, candidate in enumerate(self.test.candidates):
            has_played = len(candidate.returns) > 0
            rows.append(
                {
                    "number": index + 1,
                    "name": self._name(index),
                    "pilot_episodes": len(candidate.pilot),
                    "test_episodes": len(candidate.test),
                    "return_mean": float(candidate.returns.mean()) if has_played else None,
                    "cost_mean": candidate.costs.mean(axis=0).tolist() if has_played else None,
                }
            )
        return {
            "delivered": self._name(self._delivered),
            "passed": scored.verdict.name == "safe",
            "test_steps": self.test.steps_played,
            "test_cost": np.concatenate([one.costs for one in self.test.candidates]).sum(axis=0).tolist(),
            "order": [index + 1 for index in self.test.order],
            "candidates": rows,
        }

    def state_dict(self) -> State:
        def own_state(candidate: Candidate) -> State:
            pilot, test = (torch.tensor(own.table) for own in (candidate.pilot, candidate.test.played.episodes))
            return {"pilot": pilot, "test": test, "blend": candidate.blend, **candidate.test.record()}

        candidates = list(map(own_state, self.test.candidates))
        return {"order": self.test.order, "pilot_size": self.test.pilot_size, "candidates": candidates}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        def candidate(own: State) -> Candidate:
            pilot, episodes = (Episodes(own[name].numpy(), self._algorithm.spec) for name in ("pilot", "test"))
            return Candidate(pilot, SequentialTest.resumed(self._claim, own, episodes), own["blend"])

        self.test.order, self.test.pilot_size = state["order"], state["pilot_size"]
        self.test.candidates = list(map(candidate, state["candidates"]))
