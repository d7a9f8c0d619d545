"""Constraint-adaptive policy switching on implicit Q-learning: caps."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rl_mpi.algorithms.offline.base import LOWEST_STD, OfflineAlgorithm, OfflineConfig, make_stochastic_actor
from rl_mpi.config.options import Count, Fraction, NonNegative, PositiveFraction, ProperFraction
from rl_mpi.datasets.dataset import BatchPlan
from rl_mpi.datasets.table import Summary
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.replay import Sample
from rl_mpi.mpi_tools import Metrics
from rl_mpi.networks.builders import make_critic_network
from rl_mpi.networks.critics import ActionCritic
from rl_mpi.networks.switching import TWINS, SwitchingActor, pessimistic
from rl_mpi.networks.targets import TargetNetwork
from rl_mpi.ops.losses import expectile_loss

HIGHEST_WEIGHT = 100.0


class CAPSConfig(OfflineConfig):
    stock_name = "caps"
    takes_any_limit = True

    gamma: Fraction = 0.997  # With 0.99, a robot that lunges and falls looks as good as one that stays up.
    cost_margin: ProperFraction = 0.1  # The policy spends all that it may, and a test needs room below the limit.
    heads: Annotated[Count, Field(ge=2, le=64)] = 4
    """How many policies there are to switch between, from the one for the reward to the one against the costs."""
    expectile: Annotated[ProperFraction, Field(ge=0.5)] = 0.8
    """A state's value is this expectile of its recorded actions' values. 0.5 is their mean, and near 1 their best."""
    advantage_weight: NonNegative = 1.0
    """A head weighs each recorded action by the exponential of this times its standardised advantage. 0 is cloning."""
    n_step: Annotated[Count, Field(le=1000)] = 5
    """The number of transitions of reward and cost in a critic's target, before it bootstraps."""
    tau: PositiveFraction = 0.02
    """The share of the way that the target networks move towards the online networks. 1 copies them."""


class CAPS(OfflineAlgorithm):
    """CAPS (Chemingui et al., 2025, https://arxiv.org/abs/2412.18946), on IQL (Kostrikov et al., 2022).

    The reward and each negated cost have a value V, and twin action values Q with the target networks Q':

        V      minimise the expectile loss of A = min Q'(s, a) - V(s), so that V is the value of good recorded actions
        Q      minimise (Q(s, a) - y)², where y = signal + γ V(s')
        Heads  maximise exp(β A_k) log π_k(a | s), where A_k moves from the reward's advantage to the costs' with k

    No update asks for the value of an action outside the data, and none depends on the limit. The limit only decides
    which head acts, as networks/switching.py shows.
    """

    config: CAPSConfig
    actor: SwitchingActor

    def update(self, sample: Sample) -> Metrics:
        config, actor, rows = self.config, self.actor, sample.num_rows
        with torch.no_grad():  # All values are [signal, row].
            signal = (sample.signal - (1 - sample.discount) * self._usual_value) / actor.units
            target = signal.T + sample.discount.T * self.critic(sample.next_observation)[..., 0]
            action_value = pessimistic(self.target_critic.network(sample.observation, sample.action))
        advantage = action_value - self.critic(sample.observation)[..., 0]
        value_loss = expectile_loss(advantage, expectile=config.expectile).mean()
        errors = actor.critic(sample.observation, sample.action).view(TWINS, -1, rows) - target
        critic_loss = self.critic_loss(errors).mean()
        self.critic_optimiser.minimise(value_loss + critic_loss, count=rows, lr=self.scheduled_critic_lr)
        self.target_critic.soft_update(config.tau)

        weights = self.head_weights(advantage.detach())
        log_probs = actor.heads(sample.observation).log_prob(sample.action.expand(config.heads, -1, -1))
        loss = -(weights * log_probs).mean()
        self.actor_optimiser.minimise(loss, count=rows, lr=config.pi_lr * self.lr_scale)
        actor.policy.clamp_std(LOWEST_STD)
        return {"Loss/Value": value_loss.item(), "Loss/Q": critic_loss.item(), "Loss/Pi": loss.item()}

    def head_weights(self, advantage: Tensor) -> Tensor:
        """Collective. From [signal, row] to [head, row]. Standardising frees β of the task's units."""
        standardised = advantage / (self.mean_over_ranks(advantage.square(), dim=1).sqrt()[:, None] + 1e-8)
        caution = torch.linspace(0, 1, self.config.heads, device=self.device)[:, None]
        blended = (1 - caution) * standardised[0] + caution * standardised[1:].mean(dim=0)
        return (self.config.advantage_weight * blended).exp().clamp(max=HIGHEST_WEIGHT)

    @classmethod
    def make_actor(cls, config: CAPSConfig, spec: TaskSpec) -> SwitchingActor:
        assert spec.budget
        plain = replace(spec, budget=None)  # The networks do not see the budget.
        inputs, members = plain.observation_size + plain.actions.size, TWINS * (1 + spec.num_costs)
        critic = ActionCritic(make_critic_network(config, inputs, members, plain.images))
        policy = make_stochastic_actor(config, plain, config.heads)
        return SwitchingActor(
            plain, policy, critic, spec.budget.limit, config.cost_margin, config.gamma_c, config.action_repeat
        )

    def build(self) -> None:
        actor, spec = self.actor, self.spec
        value = make_critic_network(self.config, spec.task_observation_size, 1 + spec.num_costs, spec.images)
        self.critic = self.add_network("critic", value)
        self.critic_optimiser = self.add_optimiser(
            "critic_optimiser", [*actor.critic.parameters(), *value.parameters()]
        )
        self.target_critic = self.add_state("target_critic", TargetNetwork(actor.critic, self.critic_optimiser.flat))
        self.actor_optimiser = self.add_optimiser("actor_optimiser", actor.policy.parameters())

    def prepare(self, data: Summary) -> BatchPlan:
        plan = super().prepare(data)._replace(n_step=self.config.n_step)
        # The critics learn how far a value lies from the usual one, in units in which that is of the order 1.
        steps = 1 / np.maximum(1 - plan.gamma, 1 / data.horizon)
        self._usual_value = torch.zeros_like(self.actor.units)
        self._usual_value[0] = steps[0] * data.returns.sum() / data.steps
        units = data.signal_scale * np.sqrt(steps)
        self.actor.units.copy_(torch.tensor([units[0], *-units[1:]]))
        self.actor.horizon.fill_(data.horizon)
        is_full = data.lengths >= min(data.horizon, data.lengths.max())
        self.actor.ends_at_horizon.fill_(data.terminated[is_full].mean())
        return plan
