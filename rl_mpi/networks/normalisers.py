"""Running statistics that bring observations, rewards and costs to a scale at which networks learn well."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl_mpi.core.devices import CPU
from rl_mpi.core.state import State
from rl_mpi.envs.images import Image
from rl_mpi.kernels.elementwise import standardised
from rl_mpi.mpi_tools import Group, RunningMoments

CLIP = 10.0
"""Normalised observations are clipped at this many standard deviations.

Otherwise, a feature that has hardly varied so far would swamp the others when it does vary.
"""
MISFIT = 3.0
"""Statistics do not fit a feature that lies so many of their standard deviations away."""


class ObservationNormaliser(nn.Module):
    """Standardises each feature as (x - mean) / std, with the statistics of all observations so far.

    Until its first update, it leaves the features as they are. Images are an exception: they are scaled to [0, 1] from
    the start and never standardised, because a convolution needs all pixels on one scale. The columns
    `unchanged`, which hold an action mask or a position, always stay as they are.
    """

    def __init__(self, size: int, images: Sequence[Image] = (), unchanged: slice = slice(0)) -> None:
        super().__init__()
        self.moments = RunningMoments(size)
        self._images, self._unchanged = images, unchanged
        self._refresh()

    def forward(self, observation: Tensor) -> Tensor:
        if observation.device not in self._copies:
            self._copies[observation.device] = self._mean.to(observation.device), self._std.to(observation.device)
        mean, std = self._copies[observation.device]
        scaled = (observation - mean).div_(std)
        return scaled.clamp_(-CLIP, CLIP) if self._is_clipped else scaled

    def on_arrays(self) -> Callable[[np.ndarray], np.ndarray]:
        """Returns `forward` as a function on NumPy arrays."""
        return self._on_arrays

    def _on_arrays(self, observation: np.ndarray) -> np.ndarray:
        return standardised(np.ascontiguousarray(observation), *self._arrays)

    def update(self, observations: Tensor, group: Group) -> None:
        """Collective. Adds every rank's observations, of shape [..., feature], to the statistics."""
        self.moments.update(observations.flatten(end_dim=-2).numpy(), group)
        self._refresh()

    def shift(self, amounts: np.ndarray) -> None:
        """Adapts the statistics to observations to which these `amounts` are added."""
        self.moments.mean = self.moments.mean + amounts
        self._refresh()

    def replace_misfits(self, observations: np.ndarray, farthest: float = MISFIT) -> None:
        """Starts anew the statistics of each feature whose place or scale is quite another in these [row, feature].

        On the old statistics, the network would see such a feature as clipped or as constant, and the new data would
        take as long as the old to outweigh them. A mean may have moved by `farthest` standard deviations.
        """
        moments, rows = self.moments, observations.astype(np.float64)
        old_std, std = np.sqrt(moments.variance + 1e-8), rows.std(axis=0)
        has_moved = np.abs(rows.mean(axis=0) - moments.mean) > farthest * old_std
        is_misfit = has_moved | (std > MISFIT * old_std) | ((std > 0) & (std < old_std / CLIP / MISFIT))
        if is_misfit.any():
            moments.count = np.where(is_misfit, len(rows), moments.count)
            moments.mean = np.where(is_misfit, rows.mean(axis=0), moments.mean)
            moments.variance = np.where(is_misfit, std**2, moments.variance)
            self._refresh()

    def get_extra_state(self) -> State:
        return self.moments.state_dict()

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        self.moments.load_state_dict(state)
        self._refresh()

    def _refresh(self) -> None:
        """Recomputes the float32 mean and standard deviation that `forward` uses."""
        self._is_clipped = bool(np.any(self.moments.count))
        self._mean = torch.tensor(self.moments.mean, dtype=torch.float32)
        self._std = torch.tensor(np.sqrt(self.moments.variance + 1e-8), dtype=torch.float32)
        self._copies: dict[torch.device, tuple[Tensor, Tensor]] = {CPU: (self._mean, self._std)}
        self._mean[self._unchanged], self._std[self._unchanged] = 0, 1
        for image in self._images:
            self._mean[image.columns] = image.low
            self._std[image.columns] = (image.high - image.low) or 1
        self._arrays = self._mean.numpy(), self._std.numpy(), np.float32(CLIP if self._is_clipped else np.inf)


class SignalScale(RunningMoments):
    """The running standard deviation of each signal (a reward or a cost), or of its discounted return."""

    @property
    def scale(self) -> Tensor:
        """[signal]: the number by which each signal is divided."""
        # A constant signal has no spread to divide by, so the scale is at least a tenth of the mean's magnitude.
        # A signal that is always zero gets the scale 1.
        spread = np.maximum(np.sqrt(self.variance), 0.1 * np.abs(self.mean))
        return torch.tensor(np.where(spread > 0, spread, 1.0), dtype=torch.float32)

    def update_provisionally(self, signals: Tensor, group: Group) -> None:
        """Collective. Uses [..., signal] as `update` does, but without counting it, so that later data replaces it."""
        count = self.count
        self.update(signals.flatten(end_dim=-2).numpy(), group)
        self.count = count

    def start_from(self, state: Mapping[str, Any], *, is_provisional: bool) -> None:
        """Copies another run's statistics, for the leading signals that both runs have.

        Those of another task are provisional, which means that the first data replaces them.
        """
        shared = min(len(self.mean), len(state["mean"]))
        # Each signal gets its own count, so that a signal which the other run lacked is scaled by its first data.
        self.count = np.zeros(len(self.mean), dtype=np.int64)
        if not is_provisional:
            self.count[:shared] = np.broadcast_to(np.asarray(state["count"]), len(state["mean"]))[:shared]
        self.mean[:shared] = state["mean"][:shared].numpy()
        self.variance[:shared] = state["variance"][:shared].numpy()
