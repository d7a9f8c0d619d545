"""The actors of a run with --controller, whose actions are corrections of the controller's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rl_mpi.envs.task import TaskSpec
from rl_mpi.networks.actors import Actor, ActorWrapper

FADE = 0.25
"""A shield withdraws the correction gradually, while this share of the limit is spent."""


def authority(left: Tensor, reserve: Tensor) -> Tensor:
    """[row, 1]: the share of the correction that a shield allows, given the [row, cost] shares of the budget `left`."""
    return ((left - reserve) / FADE).amin(dim=1, keepdim=True).clamp(0.0, 1.0)


class IdleActor(Actor):
    """Corrects nothing."""

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self._size = spec.actions.size

    def choose_action(self, observation: Tensor, noise: Tensor | None) -> Tensor:
        return observation.new_zeros(observation.shape[0], self._size)


class RestrainedActor(ActorWrapper):
    """Makes only a `share` of an actor's correction. At a share of 0, the controller acts alone.

    With a shield, the correction also fades out as the budget that is left of some cost falls to that cost's `reserve`.
    """

    def __init__(self, actor: Actor, share: float, reserve: Sequence[float]) -> None:
        super().__init__(actor)
        self.share = nn.Buffer(torch.tensor(share, dtype=torch.float32))
        self.reserve = nn.Buffer(torch.tensor(reserve, dtype=torch.float32))

    def act(self, observation: Tensor, state: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        correction, state = self.actor.act(observation, state, noise)
        correction = self.share * correction.clamp(-1, 1)
        if costs := len(self.reserve):
            correction = correction * authority(observation[:, -costs:], self.reserve)
        return correction, state
