"""The actor of a run with --cost-limit-range, held at one position."""

import torch
from torch import Tensor, nn

from rl_mpi.networks.actors import Actor, ActorWrapper


class PositionedActor(ActorWrapper):
    """Takes the task's own observations, and appends the same position to each. So it acts as any other policy does."""

    def __init__(self, actor: Actor, position: float) -> None:
        super().__init__(actor)
        self.position = nn.Buffer(torch.tensor(position, dtype=torch.float32))

    def act(self, observation: Tensor, state: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.actor.act(torch.cat([observation, self.position.expand(observation.shape[0], 1)], 1), state, noise)
