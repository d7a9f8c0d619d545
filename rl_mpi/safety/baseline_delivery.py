"""The end of a run with --controller, whose test also compares its choice with that controller."""

from collections.abc import Mapping
from typing import Any

import torch

from rl_mpi.core.state import State
from rl_mpi.experience.episodes import Episodes
from rl_mpi.safety.baseline_test import BaselineTest
from rl_mpi.safety.ordered_delivery import OrderedDelivery
from rl_mpi.safety.report import student_interval
from rl_mpi.safety.sequential import SequentialTest


class BaselineDelivery(OrderedDelivery):
    kind_of_test = BaselineTest
    test: BaselineTest

    def record(self, scored: SequentialTest) -> dict[str, Any]:
        record, gains = super().record(scored), self.test.gains
        for episodes in self.test.compared:
            record["test_steps"] += int(episodes.lengths.sum())
            record["test_cost"] = (record["test_cost"] + episodes.costs.sum(axis=0)).tolist()
        if len(gains):
            chosen = {"candidate": (self.test.challenger or 0) + 1, "episodes": len(gains)}
            record["gain"] = chosen | {"mean": float(gains.mean()), "interval": student_interval(gains)}
        return record

    def state_dict(self) -> State:
        compared = [torch.tensor(episodes.table) for episodes in self.test.compared]
        return super().state_dict() | {"challenger": self.test.challenger, "compared": compared}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        super().load_state_dict(state)
        self.test.challenger = state["challenger"]
        self.test.compared = [Episodes(table.numpy(), self._task.spec) for table in state["compared"]]
