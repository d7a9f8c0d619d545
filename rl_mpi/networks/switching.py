"""The actor of CAPS, which at every step takes the best of its heads' actions that the episode can still afford."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn

from rl_mpi.envs.task import TaskSpec
from rl_mpi.networks.actors import Actor, StochasticActor
from rl_mpi.networks.critics import ActionCritic
from rl_mpi.networks.normalisers import ObservationNormaliser
from rl_mpi.ops.distributions import Distribution

TWINS = 2


def pessimistic(values: Tensor) -> Tensor:
    """From the critics' output to the lower twin's, as [signal, row]. Costs are negated, so that is the higher cost."""
    return values[..., 0].unflatten(0, (TWINS, -1)).amin(dim=0)


class SwitchingActor(Actor):
    """Its observation ends in the share of each limit that is left, and its state is the number of steps taken."""

    state_size = 1

    def __init__(
        self,
        spec: TaskSpec,
        policy: StochasticActor,
        critic: ActionCritic,
        limit: Sequence[float],
        margin: float,
        gamma_c: float,
        action_repeat: int,
    ) -> None:
        """`spec` has no budget. The network of `policy` has the outputs of all heads side by side."""
        nn.Module.__init__(self)
        self.policy, self.critic = policy, critic
        self._codec, self._margin, self._gamma_c = spec.single_agent_actions, margin, gamma_c
        self._action_repeat = action_repeat
        self.limit = nn.Buffer(torch.tensor(limit, dtype=torch.float32))
        self.horizon = nn.Buffer(torch.ones(()))
        self.ends_at_horizon = nn.Buffer(torch.ones(()))
        """The share of the data's episodes of full length that terminate."""
        self.units = nn.Buffer(torch.ones(1 + len(limit)))
        """What the critics' 1 stands for, in the reward and in each cost. The costs' units are negative."""

    @property
    def normaliser(self) -> ObservationNormaliser:  # type: ignore[override]
        return self.policy.normaliser

    def with_limit(self, limit: Sequence[float]) -> Self:
        copy = deepcopy(self)
        copy.limit.copy_(torch.tensor(limit))
        return copy

    def heads(self, normalised: Tensor) -> Distribution:
        """The policies of all heads, as [head, row]."""
        outputs = self.policy.body(normalised).unflatten(1, (-1, self._codec.size))
        return self.policy.distribution(outputs.transpose(0, 1))

    def act(self, observation: Tensor, state: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        features, left = observation[:, : -len(self.limit)], observation[:, -len(self.limit) :]
        normalised = self.normaliser(features)
        heads = self.heads(normalised)
        actions = heads.mode() if noise is None else heads.sample(noise)
        if not self._codec.discrete:
            actions = actions.clamp(*(end.to(actions.device) for end in self._codec.unclipped_range))
        values = pessimistic(self.critic(normalised.repeat(len(actions), 1), actions.flatten(0, 1)))
        values = values.T.unflatten(0, (len(actions), -1))  # [head, row, signal]
        is_affordable = ((values * self.units)[..., 1:] <= self._allowance(left, state)).all(dim=-1)
        best = values[..., 0].masked_fill(~is_affordable, -torch.inf).argmax(dim=0)
        safest = values[..., 1:].sum(dim=-1).argmax(dim=0)
        choice = torch.where(is_affordable.any(dim=0), best, safest)
        is_chosen = torch.arange(len(actions), device=choice.device)[:, None] == choice
        return (actions * is_chosen[..., None]).sum(dim=0), state + self._action_repeat

    def _allowance(self, left: Tensor, steps_taken: Tensor) -> Tensor:
        """[row, cost]: the value of a steady cost that would just spend what is left in the episode's steps."""
        steps, gamma = (self.horizon - steps_taken).clamp(min=1), self._gamma_c
        # The critics look beyond a time limit, unless the episodes terminate there.
        beyond = self.ends_at_horizon * gamma**steps
        discounted_steps = (1 - beyond) / (1 - gamma) if gamma < 1 else steps
        return (left - self._margin) * self.limit / steps * discounted_steps

    def choose_action(self, observation: Tensor, noise: Tensor | None) -> Tensor:
        """The action of an episode that has spent nothing yet, for observations without the budget."""
        whole = torch.cat([observation, observation.new_ones(len(observation), len(self.limit))], dim=1)
        return self.act(whole, self.initial_state(len(observation)), noise)[0]
