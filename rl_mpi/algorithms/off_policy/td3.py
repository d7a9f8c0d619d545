"""Twin delayed DDPG: td3, td3-lag and td3-pid."""

from typing import ClassVar

import torch
from torch import Tensor

from rl_mpi.algorithms.off_policy.compiled import CompiledTD3
from rl_mpi.algorithms.off_policy.config import CompiledConfig
from rl_mpi.algorithms.off_policy.deterministic import DeterministicAlgorithm, DeterministicConfig
from rl_mpi.config.formulas import Recipes
from rl_mpi.config.options import Count, NonNegative, Positive
from rl_mpi.config.recipes import TD3_STEERED
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.replay import Sample
from rl_mpi.mpi_tools import Metrics
from rl_mpi.networks.critics import combine_twin_critics


class TD3Config(CompiledConfig, DeterministicConfig):
    stock_name = "td3"

    policy_delay: Count = 2
    target_noise: NonNegative = 0.2
    """The standard deviation of the noise on the target policy's continuous actions."""
    target_noise_clip: Positive = 0.5
    """Where --target-noise is cut off."""
    actor_follows_twins: bool = False
    """Judge the actor by both twin critics, combined as in the targets, instead of by the first alone."""

    recipes: ClassVar[Recipes] = (TD3_STEERED,)

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        if spec.actions.discrete:
            self.refuse_changed("target_noise", "target_noise_clip", because="with discrete actions")


class TD3(DeterministicAlgorithm):
    """Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018, https://arxiv.org/abs/1802.09477).

    With the policy μ, two critics Q1 and Q2, and their target networks μ', Q1' and Q2':

        Critics  minimise (Qi(s, a) - y)², where y = r + γ min(Q1', Q2')(s', μ'(s') + clipped noise)
        Actor    maximise Q1(s, μ(s)), in every second update only
        Targets  move each weight the share τ towards the online one

    With a Lagrange multiplier λ, each cost has two critics too, whose targets take their mean instead of the lower one.
    The actor then follows both twins too, and maximises min Q_reward - λ mean Q_cost, where λ is the price that
    constraints/price.py moves.
    """

    config: TD3Config
    compiled_update = CompiledTD3
    twins = 2

    def update(self, sample: Sample) -> Metrics:
        td_errors = self.td_errors(sample, self.next_value(sample))
        metrics = self.update_critics(sample, td_errors)
        if self.actor_is_due:
            metrics |= self.update_actor(sample, self.actor_loss(sample))
        self.update_targets()
        return metrics

    @torch.no_grad()
    def next_value(self, sample: Sample) -> Tensor:
        """[signal, agent, row]: the value of the next state, smoothed by noise on the target policy's action."""
        next_action = self.target_action(sample.next_observation)
        if not self.spec.actions.discrete:
            clip = self.config.target_noise_clip
            noise = (self.config.target_noise * self.normal_noise()).clamp(-clip, clip)
            next_action = (next_action + noise).clamp(-1, 1)
        return combine_twin_critics(self.critics.target_values(sample.next_observation, next_action))

    def actor_loss(self, sample: Sample) -> Tensor:
        """[agent, row]."""
        action, output_penalty = self.policy_action(sample.observation)
        twins = self.critics.values(sample.observation, action)
        values = combine_twin_critics(twins) if self.config.actor_follows_twins else twins[0]
        return output_penalty - self.lagrangian(values)
