"""The ordered test of a run that starts from a controller, which must not deliver anything worse than that."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from rl_mpi.core.seeding import Purpose
from rl_mpi.experience.episodes import Episodes
from rl_mpi.safety.cost_bounds import standard_error
from rl_mpi.safety.ordered_test import CERTAIN, SMALLEST_PILOT, SURE, OrderedTest, Play, likelihood_within
from rl_mpi.safety.sequential import SequentialTest

MOST_PAIRS = 500


@dataclass
class BaselineTest(OrderedTest):
    """Candidate 0 is the controller. If the test chooses another, the two then play the same fresh episodes.

    One that clearly earns more replaces the controller, unless only the controller seems to keep the limit. Any other
    replaces it only by being more likely to keep the limit.
    """

    usual_choice = 1
    challenger: int | None = None
    """The candidate that the ordered test has chosen."""
    compared: list[Episodes] = field(default_factory=list)
    """The episodes of the controller, and then those of the challenger. They have a budget of their own."""

    def rounds(self, play: Play) -> Iterator[int]:
        if self.challenger is None:
            yield from super().rounds(play)
            self.challenger, _ = super().result()
        pairs = int(np.clip(self.steps / self.longest / 2, SMALLEST_PILOT, MOST_PAIRS))
        for index in (0, self.challenger)[len(self.compared) :] if self.challenger else ():
            played = play(index, Purpose.EVALUATION_EPISODE, range(pairs))
            self._allow_for(played.episodes.costs)
            self.compared.append(played.episodes.with_costs(replace(self.candidates[index].test, played=played).costs))
            yield index
        # The order may go on, at no cost in confidence, only if none of its tests has failed.
        if self._keeps_controller and 0 not in self.order and self._passed() == self.order:
            self.order.append(0)
        if self._keeps_controller and self.order[-1] == 0 != self.challenger:
            yield from super().rounds(play)

    @property
    def gains(self) -> np.ndarray:
        """[episode]: how much more the challenger has earned."""
        return (self.compared[1].returns - self.compared[0].returns)[:, 0] if self.challenger else np.zeros(0)

    @property
    def _keeps_controller(self) -> bool:
        if not self.challenger:
            return True
        controller, challenger = (
            likelihood_within(self._excesses(index, np.concatenate([self.candidates[index].costs, own.costs])))
            for index, own in zip((0, self.challenger), self.compared, strict=True)
        )
        passed = self._passed()
        controller, challenger = (
            CERTAIN if 0 in passed else controller,
            CERTAIN if self.challenger in passed else challenger,
        )
        earns_more = self.gains.mean() > SURE * standard_error(self.gains)
        return controller > 1 / 2 > challenger if earns_more else controller >= challenger

    def result(self) -> tuple[int, SequentialTest]:
        index = 0 if self._keeps_controller else self.challenger or 0
        return index, replace(self.candidates[index].test, may_pass=index in (*self._passed(), self.order[0]))
