"""The policies among which a run chooses the one that it delivers."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.core.state import State
from rl_mpi.policies.saved import snapshot

STRETCHES, STRETCH = 3, 0.15
"""The weights are averaged over each of so many stretches at the end of the run. The last one is --average-last, and
each of the others is this share of the run."""


class LateMeans:
    """Keeps the mean of the actor's weights over each of the run's last stretches.

    A multiplier holds the cost at its target on average, while single policies scatter around that target. Late in a
    run the weights change little, so the cost of their mean is near the mean of their costs.
    """

    def __init__(self, algorithm: PolicyGradientAlgorithm) -> None:
        self._algorithm = algorithm
        self._means: list[State] = []
        """The newest first. Each has the entries `policy` and `first_epoch`."""

    def after_epoch(self) -> None:
        epoch, stretch = self._algorithm.epoch, self._stretch_of(self._algorithm.epoch)
        if stretch is None:
            return
        present = deepcopy(snapshot(self._algorithm))
        # Once a run has been extended, the epochs of its earlier means lie in other stretches.
        newest = self._means[0] if self._means else None
        if newest and newest["policy"]["epoch"] == epoch - 1 and self._stretch_of(newest["first_epoch"]) == stretch:
            newest["policy"] = blend(newest["policy"], present, 1 / (epoch - newest["first_epoch"] + 1))
        else:
            self._means = [{"policy": present, "first_epoch": epoch}, *self._means][:STRETCHES]

    def _stretch_of(self, epoch: int) -> int | None:
        """The number of the stretch that holds `epoch`, counted from 0 at the end, or None if none is kept for it."""
        config = self._algorithm.config
        before_last = 1 - epoch / config.num_epochs - (config.average_last or 0)
        stretch = 0 if before_last < -1e-9 else 1 + int(before_last / STRETCH + 1e-9)
        return stretch if stretch < (STRETCHES if config.is_testing else 1) else None

    def candidates(self, best: State | None) -> dict[str, State]:
        """The distinct candidates by their names. The first is the one that a run delivers if it makes no test."""
        last = snapshot(self._algorithm)
        named = [((mean["first_epoch"], mean["policy"]["epoch"]), mean["policy"]) for mean in self._means]
        has_last_mean = bool(named) and self._stretch_of(named[0][0][0]) == 0
        named.insert(int(has_last_mean), ((last["epoch"],) * 2, last))
        named += [((best["epoch"],) * 2, best)] if best else []
        learned = {
            f"the weights of epoch {end}" if start == end else f"the mean weights of epochs {start} to {end}": policy
            for (start, end), policy in named
        }
        if self._algorithm.spec.has_controller and self._algorithm.config.is_testing:
            return {"the controller alone": named[0][1] | {"share": 0.0}} | learned
        return learned

    def state_dict(self) -> State:
        return {"means": self._means}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        self._means = state["means"]


def blend(first: State, second: State, share: float) -> State:
    """The policy whose weights lie this `share` of the way from `first` to `second`.

    So do its observation statistics, but they never go beyond those of `second`, where a variance might be negative.
    """

    def between(start: Any, end: Any, share: float) -> Any:
        if isinstance(end, dict):
            return {name: between(start[name], value, min(share, 1)) for name, value in end.items()}
        return start.lerp(end, share) if isinstance(end, torch.Tensor) and end.is_floating_point() else end

    if "share" in second:
        # A policy that corrects nothing has no weights of its own.
        amount = {"share": min(max(first["share"] + share * (second["share"] - first["share"]), 0.0), 1.0)}
        if not (first["share"] and second["share"]):
            return (second if second["share"] else first) | amount
        second = second | amount
    actor = {name: between(first["actor"][name], value, share) for name, value in second["actor"].items()}
    return second | {"actor": actor}
