"""The actor of a run with --cost-limit-range, held at one position."""

import torch
from torch import Tensor, nn

from rl_mpi.networks.actors import Actor


class PositionedActor(Actor):
    """Takes the task's own observations, and appends the same position to each. So it acts as any other policy does."""

    def __init__(self, actor: Actor, position: float) -> None:
        nn.Module.__init__(self)
        self.actor, self.state_size = actor, actor.state_size
        self.position = nn.Buffer(torch.tensor(position, dtype=torch.float32))

    def initial_state(self, rows: int) -> Tensor:
        return self.actor.initial_state(rows)

    def act(self, observation: Tensor, state: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.actor.act(torch.cat([observation, self.position.expand(observation.shape[0], 1)], 1), state, noise)

    def choose_action(self, observation: Tensor, noise: Tensor | None) -> Tensor:
        return self.act(observation, self.initial_state(len(observation)), noise)[0]
