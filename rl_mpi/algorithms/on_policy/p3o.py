"""Penalised proximal policy optimisation: p3o."""

import numpy as np
import torch
from torch import Tensor

from rl_mpi.algorithms.on_policy.base import episode_cost_advantage
from rl_mpi.algorithms.on_policy.ppo import PPOConfig
from rl_mpi.algorithms.on_policy.sgd import SGDAlgorithm, sgd_update
from rl_mpi.constraints.config import ConstraintConfig
from rl_mpi.core.options import Positive
from rl_mpi.experience.batch import Batch
from rl_mpi.mpi_tools import Metrics, pooled_moments
from rl_mpi.ops.distributions import Distribution
from rl_mpi.ops.losses import clipped_surrogate


class P3OConfig(ConstraintConfig, PPOConfig):
    kappa: Positive = 5.0
    """The weight of the penalty on a predicted excess of cost. It must be above the optimal Lagrange multiplier."""


class P3O(SGDAlgorithm):
    """Penalised proximal policy optimisation (Zhang et al., 2022, https://arxiv.org/abs/2205.11814).

    An exact penalty takes the place of a multiplier. With r = π(a|s) / π_old(a|s), the policy descends

        L = PPO's clipped surrogate of the reward + κ sum over costs of max(0, c + L_cost)
        L_cost = mean(max(r A_cost, clip(r, 1 - ε, 1 + ε) A_cost))

    Here c is the measured episode cost less its target, and L_cost is a pessimistic prediction of its change. Both are
    divided by the standard deviation of A_cost, so that κ does not depend on the units of the cost.
    """

    config: P3OConfig

    def update(self, batch: Batch) -> Metrics:
        batch.advantage = self.policy_advantage(batch)
        metrics = sgd_update(self, batch, self.policy_loss) | self.fit_critics(batch)
        return metrics | {"CostExcess": self.constraint.measured_cost - self.constraint.target}

    def policy_advantage(self, batch: Batch) -> Tensor:
        """The reward's advantage. A_cost and c go into the batch's extras, where each minibatch finds them."""
        cost_advantage = episode_cost_advantage(batch, self.constraint, self.group)
        _, _, variance = pooled_moments(cost_advantage.flatten(0, 1).numpy(force=True), self.group)
        std = np.sqrt(variance) + 1e-8
        batch.extras["cost_advantage"] = cost_advantage / cost_advantage.new_tensor(std)
        batch.extras["excess"] = (
            torch.from_numpy(self.constraint.excess / std).to(self._learning_device).expand_as(cost_advantage)
        )
        return super().policy_advantage(batch)

    def policy_loss(self, policy: Distribution, batch: Batch) -> Tensor:
        ratio, clip = batch.ratio(policy), self.config.clip_ratio
        cost_advantage, excess = batch.extras["cost_advantage"], batch.extras["excess"][0]

        # L_cost, less its value at the old policy. That value is 0 over the batch, but not over a minibatch.
        cost_change = (clipped_surrogate(ratio[:, None], -cost_advantage, clip=clip) - cost_advantage).mean(dim=0)
        # All ranks must agree on which limits are broken, so that is decided from their rows together.
        pooled_change = self.group.mean(cost_change.numpy(force=True), len(batch))
        is_broken = excess + excess.new_tensor(pooled_change) > 0
        penalty = (cost_change + excess.float())[is_broken].sum()

        return clipped_surrogate(ratio, batch.advantage, clip=clip).mean() + self.config.kappa * penalty
