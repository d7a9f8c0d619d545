"""The ordered test, which chooses the policy that a run delivers.

A pilot puts the candidates in order, from the safest to the one that earns most. They are then tested in that order on
other episodes, each only after all before it have passed. A wrong result needs the first candidate that breaks the
limit to pass its own test, so choosing among those that passed spends none of the confidence.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, pairwise, takewhile
from typing import ClassVar, Self

import numpy as np
import scipy

from rl_mpi.constraints.claim import Claim
from rl_mpi.core.seeding import Purpose
from rl_mpi.envs.budget import ROUNDING
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.episodes import Episodes
from rl_mpi.policies.episode_runner import POLICY_BATCH_SIZE, PlayedEpisodes
from rl_mpi.safety.cost_bounds import standard_error
from rl_mpi.safety.sequential import SequentialTest

PILOT_SHARE, SMALLEST_PILOT = 1 / 8, 8
"""The pilot takes this share of the budget, but gives each candidate at least so many episodes."""
BLENDS = 6
"""The most candidates that the pilot adds."""
SURE = 2
"""A candidate is sure to pass, or to fail, if it still would with its cost moved by so many standard errors."""
DISTINCT = 3
"""Only candidates whose costs differ by so many standard errors show in which direction of the weights cost lies."""
CERTAIN = 0.99
"""Candidates that keep the limit with at least this likelihood count as equally safe, and their returns decide."""

Blend = tuple[int, int, float]
"""The weights that lie this share of the way from those of one candidate to those of another."""
Play = Callable[[int, Purpose, range], PlayedEpisodes]
"""Plays the episodes with these numbers, with the candidate of this index. All candidates get the same episodes."""


@dataclass
class Candidate:
    pilot: Episodes
    test: SequentialTest
    blend: Blend | None = None

    @property
    def costs(self) -> np.ndarray:
        """All that is known of the candidate, which may guide any choice but proves nothing."""
        return np.concatenate([self.pilot.costs, self.test.costs])

    @property
    def returns(self) -> np.ndarray:
        return np.concatenate([self.pilot.returns, self.test.played.episodes.returns]).mean(axis=1)


@dataclass
class OrderedTest:
    unplayed: SequentialTest
    """The test with which each candidate starts."""
    pilot_size: int
    """How many episodes each candidate plays in the pilot. It is 0 if the budget is too small to choose among them."""
    steps: float
    """The budget."""
    longest: int
    """The most steps that an episode takes."""
    most: float
    """The most episodes in the test of one candidate."""
    candidates: list[Candidate] = field(default_factory=list)
    order: list[int] = field(default_factory=list)
    """The candidates in the order of their tests, once the pilot has fixed that."""
    usual_choice: ClassVar[int] = 0
    """The only candidate that is tested if there is no pilot."""

    @classmethod
    def of(
        cls,
        count: int,
        claim: Claim,
        spec: TaskSpec,
        *,
        seed: int,
        steps: float,
        longest: int,
        usual_length: float,
        most: float,
    ) -> Self:
        """The test of `count` candidates that have not played yet."""
        episodes = min(steps / usual_length, most)
        size = max(int(PILOT_SHARE * episodes / count), SMALLEST_PILOT)
        size = size if size * count <= episodes / 2 else 0
        test = cls(SequentialTest(claim, seed, PlayedEpisodes.none(spec)), size, steps, longest, most)
        for _ in range(count):
            test._add(None)
        return test

    def _add(self, blend: Blend | None) -> None:
        self.candidates.append(Candidate(self.unplayed.played.episodes, replace(self.unplayed), blend))
        self._allow_for(self.candidates[0].test.claim.highest_known)

    def rounds(self, play: Play) -> Iterator[int]:
        """Plays what remains of the pilot and the test. After each round, it yields the index of who played."""
        while not self.order:
            for index, candidate in enumerate(self.candidates):
                if self.pilot_size and not candidate.pilot:
                    played, test = play(index, Purpose.SELECTION_EPISODE, range(self.pilot_size)), candidate.test
                    self._allow_for(played.episodes.costs)
                    candidate.pilot = played.episodes.with_costs(replace(test, played=played).costs)
                    episodes = min(self.steps / candidate.pilot.lengths.mean(), self.most)
                    test.claim = test.claim.planned_for(candidate.pilot.costs, episodes / 2)
                    yield index
            made = [candidate.blend for candidate in self.candidates if candidate.blend]
            # The smallest pilot would place blends by chance.
            has_room = len(made) < BLENDS and SMALLEST_PILOT < self.pilot_size <= self._room(self.unplayed) / 2
            if has_room and (blend := next((one for one in self._blends_to_try() if one not in made), None)):
                self._add(blend)
            else:
                self.order = self._order_of_pilot()
        while (turn := self._next()) is not None:
            test, smallest = self.candidates[turn].test, max(self.pilot_size, POLICY_BATCH_SIZE)
            test.play_round(partial(play, turn, Purpose.CERTIFICATE_EPISODE), self._room(test), smallest)
            self._allow_for(test.played.episodes.costs)
            yield turn

    def _allow_for(self, costs: np.ndarray) -> None:
        """A costly episode of any candidate raises the worst cost that is known, and may disprove the bound."""
        for candidate in self.candidates:
            candidate.test.allow_for(costs)

    def _order_of_pilot(self) -> list[int]:
        """The candidate that earns most comes last. Before each stands the best one that is clearly safer.

        The order begins with the first that is sure to pass, since any safer one would only use up the budget.
        """
        if not self.pilot_size:
            return [self.usual_choice]
        best, *others = self._by_return()
        order = [best]
        for index in others:
            if self._passes_in_budget(order[0], SURE):
                break
            if self._is_safer(index, than=order[0]):
                order.insert(0, index)
        return order

    def _blends_to_try(self) -> Iterator[Blend]:
        """The candidates should lead in small steps from one that is sure to pass to one that is sure to fail."""

        def passes(index: int, standard_errors: float) -> bool:
            return self._passes_in_budget(index, standard_errors) or not self.candidates[index].costs.any()

        def cost(index: int) -> float:
            return float(self._excesses(index, self.candidates[index].costs).mean())

        ranking = self._by_return()
        safe, costliest = min(ranking, key=cost), max(ranking, key=cost)
        safe = next((index for index in ranking if passes(index, SURE)), safe)
        if not passes(safe, SURE) and self._is_safer(safe, than=costliest, standard_errors=DISTINCT):
            yield costliest, safe, 2
        if passes(safe, SURE) and safe == ranking[0] != ranking[-1]:
            yield ranking[-1], safe, 2
        rising = ranking[ranking.index(safe) :: -1]
        steps = takewhile(lambda pair: passes(pair[0], -SURE), pairwise(rising))
        for lower, upper in sorted(steps, key=lambda pair: cost(pair[0]) - cost(pair[1])):
            if self._is_safer(lower, than=upper, standard_errors=DISTINCT):
                yield lower, upper, 1 / 2

    def _by_return(self) -> list[int]:
        return sorted(range(len(self.candidates)), key=lambda index: -self.candidates[index].pilot.returns.mean())

    def _is_safer(self, index: int, *, than: int, standard_errors: float = 1) -> bool:
        own, other = (self._excesses(one, self.candidates[one].pilot.costs) for one in (index, than))
        return bool((other - own).mean() > standard_errors * standard_error(other - own))

    def result(self) -> tuple[int, SequentialTest]:
        """The candidate to deliver: the best that passed, or else the one most likely to keep the limit."""
        if passed := self._passed():
            shared = min(len(self.candidates[index].returns) for index in passed)
            index = max(passed, key=lambda index: self.candidates[index].returns[:shared].mean())
        else:
            index = self._likeliest()
        return index, replace(self.candidates[index].test, may_pass=index in (*passed, self.order[0]))

    @property
    def steps_played(self) -> int:
        return sum(int(one.pilot.lengths.sum() + one.test.played.episodes.lengths.sum()) for one in self.candidates)

    def _next(self) -> int | None:
        """The candidate whose turn it is, as long as it may still pass within the budget.

        If not even the first one can, the rest of the budget goes to finding one that probably keeps the limit.
        """
        passed = self._passed()
        if len(passed) == len(self.order):
            return None
        index = self.order[len(passed)]
        if not self._passes_in_budget(index, -SURE):
            if passed:
                return None
            index = min(self._contenders(), key=lambda one: len(self.candidates[one].test))
        test = self.candidates[index].test
        return index if self._room(test) >= 1 and test.verdict.name != "unsafe" else None

    def _passed(self) -> list[int]:
        return list(takewhile(lambda index: self.candidates[index].test.verdict.name == "safe", self.order))

    def _room(self, test: SequentialTest) -> float:
        """How many more episodes are sure to fit into the budget."""
        return min((self.steps - self.steps_played) / self.longest, self.most - len(test))

    def _passes_in_budget(self, index: int, standard_errors: float) -> bool:
        """Whether the budget would do if the candidate's cost were so many standard errors above what it seems."""
        candidate = self.candidates[index]
        test, costs = candidate.test, candidate.costs
        if not len(costs):
            return True
        length = np.concatenate([candidate.pilot.lengths, test.played.episodes.lengths]).mean()
        affordable = min(len(test) + (self.steps - self.steps_played) / length, self.most)
        return test.claim.episodes_needed(test.costs, costs, standard_errors) <= affordable

    def _contenders(self) -> list[int]:
        """The candidate that would be delivered now, and the best-earning one that may yet replace it."""
        likeliest, *others = [self._likeliest(), *self._by_return()] if self.pilot_size else [self.usual_choice]
        better = takewhile(lambda index: index != likeliest, others)
        return [likeliest, *islice((index for index in better if self._likelihood(index) > 1 / 2), 1)]

    def _likeliest(self) -> int:
        def rank(index: int) -> tuple[float, float]:
            excess = self._excesses(index, self.candidates[index].costs).mean()
            return self._likelihood(index), -max(excess, ROUNDING - 1)

        return max(self._by_return(), key=rank) if self.pilot_size else self.usual_choice

    def _likelihood(self, index: int) -> float:
        return likelihood_within(self._excesses(index, self.candidates[index].costs))

    def _excesses(self, index: int, costs: np.ndarray) -> np.ndarray:
        """[episode]: by what share of its limit the candidate's worst cost passes that limit."""
        statistic = self.candidates[index].test.claim.statistic.fitted_to(costs)
        excesses = statistic.relative_excesses(costs)
        return excesses[:, excesses.mean(axis=0).argmax()]


def likelihood_within(excesses: np.ndarray) -> float:
    """That a candidate keeps the limit, by Student's t. It only guides a choice, so it need not be exact."""
    mean, error = excesses.mean(), standard_error(excesses)
    likelihood = scipy.special.stdtr(len(excesses) - 1, -mean / error) if error else mean <= ROUNDING - 1
    return float(np.clip(likelihood, 1 - CERTAIN, CERTAIN))
