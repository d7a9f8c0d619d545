"""Fixed-length runs of experience, packed so that they cross ranks, and can be cut and joined, as one array."""

from typing import NamedTuple

import torch
from torch import Tensor

from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.collector import Rollout


class Unrolls(NamedTuple):
    """A `Rollout`, and the policy that made it. Shapes are [time, unroll, feature]."""

    observation: Tensor
    action: Tensor
    signal: Tensor
    next_observation: Tensor
    terminated: Tensor
    ended: Tensor
    log_prob: Tensor
    """Of the action, under the policy that took it."""


class UnrollLayout:
    """Packed unrolls are [time, unroll, number]. An unroll is `length` steps of one environment."""

    def __init__(self, spec: TaskSpec, length: int, signals: int) -> None:
        self.length, self._signals = length, signals
        self._widths = [spec.observation_size, spec.actions.size, signals, spec.observation_size, 1, 1, 1, 1]
        self.bytes_per_step = 4 * sum(self._widths)

    def pack(self, rollout: Rollout, log_prob: Tensor, version: int) -> Tensor:
        learned = rollout._replace(signal=rollout.signal[..., : self._signals])
        return torch.cat([*learned, log_prob, torch.full_like(log_prob, version)], dim=-1)

    def unpack(self, packed: Tensor) -> Unrolls:
        observation, action, signal, following, terminated, ended, log_prob, _ = packed.split(self._widths, dim=-1)
        return Unrolls(observation, action, signal, following, terminated.bool(), ended.bool(), log_prob)

    def versions(self, packed: Tensor) -> Tensor:
        """For each unroll, that of the weights which made it."""
        return packed[0, :, -1]

    def shaped(self, flat: Tensor) -> Tensor:
        return flat.view(self.length, len(flat) // (self.length * sum(self._widths)), sum(self._widths))
