"""Constrained update projection: cup."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from rl_mpi.algorithms.on_policy.base import Shuffle
from rl_mpi.algorithms.on_policy.ppo import ClippedConfig
from rl_mpi.algorithms.on_policy.sgd import SGDAlgorithm, sgd_update
from rl_mpi.config.formulas import Recipes
from rl_mpi.config.options import Count, Fraction, NonNegative, Positive
from rl_mpi.config.recipes import LEARNED_NOISE
from rl_mpi.constraints.advantage import weighed_advantages
from rl_mpi.constraints.config import DualAscentConfig
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.experience.batch import Batch
from rl_mpi.experience.rollout import COSTS, REWARD
from rl_mpi.mpi_tools import Metrics
from rl_mpi.ops.distributions import Distribution
from rl_mpi.ops.losses import clipped_surrogate


class CUPConfig(DualAscentConfig, ClippedConfig):
    stock_name = "cup"

    min_std: NonNegative = 0.05
    std_fade: Fraction = 0.3
    # Two stages that each run to their own optimum do not balance at the Lagrangian's, so both are kept short.
    train_pi_iterations: Count = 1
    pi_mini_batches: Count = 8
    pi_lr: Positive = 3e-3
    # Clipping would give both stages' gradients the same length, and then no price could outweigh the reward.
    max_grad_norm: NonNegative | None = None
    projection_factor: Positive | None = 1.0
    """The factor on λ in the projection. With none, it is the paper's (1 - gamma lam) / (1 - gamma)."""

    recipes: ClassVar[Recipes] = (LEARNED_NOISE,)

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        if self.cost_limit_range:
            raise UsageError("cup projects with one price for all steps, so it has no --cost-limit-range; use ppo-lag.")


class CUP(SGDAlgorithm):
    """Constrained update projection (Yang et al., 2022, https://arxiv.org/abs/2209.07089).

    An update has two stages. With r = π(a|s) / π_old(a|s):

        1. Improvement.  π' descends PPO's clipped surrogate of the reward alone.
        2. Projection.   π descends mean(KL(π' || π) + λ r A_cost), starting from π'.

    The multiplier λ moves on the measured episode cost before each update, as constraints/price.py describes.
    """

    config: CUPConfig

    def update(self, batch: Batch) -> Metrics:
        batch.advantage = self.policy_advantage(batch)
        metrics = sgd_update(self, batch, self.policy_loss)

        # The projection measures its distance from π', so π' takes the place of the old policy.
        with torch.no_grad():
            improved = replace(batch, behaviour=self.actor(batch.observation))
        projection = sgd_update(self, improved, self.projection_loss, regularised=False, stage=Shuffle.PROJECTION)

        metrics |= {f"Projection/{name}": value for name, value in projection.items()}
        return metrics | {"KL": self.kl_divergence(batch)} | self.fit_critics(batch)

    def policy_advantage(self, batch: Batch) -> Tensor:
        """The reward's advantage alone."""
        return self._advantages(batch)[..., REWARD]

    def policy_loss(self, policy: Distribution, batch: Batch) -> Tensor:
        return clipped_surrogate(batch.ratio(policy), batch.advantage, clip=self.config.clip_ratio).mean()

    def projection_loss(self, policy: Distribution, batch: Batch) -> Tensor:
        assert self.multiplier
        cost_advantage = self._advantages(batch)[..., COSTS]
        weighted_cost_advantage = cost_advantage @ cost_advantage.new_tensor(self.cost_factor * self.multiplier.value)
        return (batch.behaviour.kl(policy) + batch.ratio(policy) * weighted_cost_advantage).mean()

    @property
    def cost_factor(self) -> float:
        """The factor on the multiplier."""
        config, hold = self.config, self.config.action_repeat
        gamma, lam = min(config.gamma_c, 0.999) ** hold, config.lam_c**hold
        return config.projection_factor or (1 - gamma * lam) / (1 - gamma)

    def _advantages(self, batch: Batch) -> Tensor:
        return weighed_advantages(batch, self.multiplier, standardised=self.config.standardize_advantages)
