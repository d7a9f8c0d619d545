"""Rollouts packed into one array, so that they can cross ranks, and can be cut and joined."""

from dataclasses import replace

import torch
from torch import Tensor

from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.rollout import Rollout


class UnrollLayout:
    """An unroll is `length` consecutive steps of one environment. Packed unrolls are [time, unroll, number]."""

    def __init__(self, spec: TaskSpec, length: int, signals: int, state_size: int = 0) -> None:
        self.length, self._signals = length, signals
        # The fields of a `Rollout` in their order, and then the version of the weights that acted.
        self._widths = [spec.observation_size, spec.actions.size, signals, spec.observation_size, 1, 1, 1]
        self._widths += [state_size, state_size, 1]
        self.bytes_per_step = 4 * sum(self._widths)

    def pack(self, rollout: Rollout, version: int) -> Tensor:
        """Only the signals that the algorithm learns are kept."""
        log_prob = rollout.log_prob[..., None]
        steps = [rollout.observation, rollout.action, rollout.signal[..., : self._signals], rollout.next_observation]
        states = [state for state in (rollout.state, rollout.next_state) if state is not None]
        versions = torch.full_like(log_prob, version)
        return torch.cat([*steps, rollout.terminated, rollout.ended, log_prob, *states, versions], dim=-1)

    def unpack(self, packed: Tensor) -> Rollout:
        *steps, terminated, ended, log_prob, state, next_state, _ = packed.split(self._widths, -1)
        observation, action, signal, next_observation = steps
        rollout = Rollout(
            observation, action, signal, next_observation, terminated.bool(), ended.bool(), log_prob[..., 0]
        )
        return replace(rollout, state=state, next_state=next_state) if state.shape[-1] else rollout

    def versions(self, packed: Tensor) -> Tensor:
        """For each unroll, the version of the weights that made it."""
        return packed[0, :, -1]

    def from_message(self, flat: Tensor) -> Tensor:
        """The packed unrolls that a flat message holds. An empty message holds none."""
        width = sum(self._widths)
        return flat.view(self.length, len(flat) // (self.length * width), width)
