"""The policies from the second half of a run, among which its final one and its certified one are chosen."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.core.state import State
from rl_mpi.storage.saved_policy import snapshot

KEPT_SHARES = (0.5, 0.7, 0.8, 0.9, 0.95)
"""The policies after these shares of the run are kept."""


class LatePolicies:
    """Keeps a few late policies, and the mean of the weights over the epochs that --average-last names.

    A multiplier holds the cost at its target on average, while single policies scatter around that target. Late in a
    run the weights change little, so the cost of their mean is near the mean of their costs.
    """

    def __init__(self, algorithm: PolicyGradientAlgorithm) -> None:
        self._algorithm = algorithm
        self._kept: list[State] = []
        self._mean: State | None = None
        self._epochs_in_mean = 0

    def after_epoch(self) -> None:
        config, epoch = self._algorithm.config, self._algorithm.epoch
        kept_epochs = {math.floor(share * config.num_epochs) for share in KEPT_SHARES}
        if (config.is_certifying or config.check_final_policy) and epoch in kept_epochs:
            self._kept = [deepcopy(snapshot(self._algorithm)), *self._kept][: len(KEPT_SHARES)]
        if config.num_epochs - epoch < (config.average_last or 0) * config.num_epochs:
            present = deepcopy(snapshot(self._algorithm))
            self._epochs_in_mean += 1
            self._mean = blend(self._mean, present, 1 / self._epochs_in_mean) if self._mean else present
        else:  # There is a mean to forget only if the run has been extended.
            self._mean, self._epochs_in_mean = None, 0

    def newest_first(self) -> list[State]:
        """The mean of the weights if there is one, then the present policy, and then the kept ones."""
        return [
            *([self._mean] if self._epochs_in_mean > 1 and self._mean else []),
            snapshot(self._algorithm),
            *self._kept,
        ]

    def state_dict(self) -> State:
        return {"kept": self._kept, "mean": self._mean, "epochs_in_mean": self._epochs_in_mean}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        self._kept, self._mean, self._epochs_in_mean = state["kept"], state["mean"], state["epochs_in_mean"]


def blend(first: State, second: State, share: float) -> State:
    """The policy whose weights lie this `share` of the way from `first` to `second`.

    So do its observation statistics, but they never go beyond those of `second`, where a variance might be negative.
    """

    def between(start: Any, end: Any, share: float) -> Any:
        if isinstance(end, dict):
            return {name: between(start[name], value, min(share, 1)) for name, value in end.items()}
        return start.lerp(end, share) if isinstance(end, torch.Tensor) and end.is_floating_point() else end

    actor = {name: between(first["actor"][name], value, share) for name, value in second["actor"].items()}
    return second | {"actor": actor}
