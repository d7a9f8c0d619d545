"""Proximal policy optimisation: ppo, and its Lagrangian variants ppo-lag and ppo-pid."""

from typing import ClassVar

from torch import Tensor

from rl_mpi.algorithms.on_policy.sgd import SGDAlgorithm, SGDConfig, sgd_update
from rl_mpi.config.formulas import Recipes
from rl_mpi.config.options import Count, Fraction, NonNegative, Positive
from rl_mpi.config.recipes import (
    BATCHED,
    CLONED,
    EARLY_ENDS,
    GOALS,
    LONG_EPISODES,
    PPO_HELD,
    PPO_LENGTH,
    SHORT_EPISODES,
    SINGLE_STEPS,
)
from rl_mpi.constraints.advantage import lagrangian_advantage
from rl_mpi.experience.batch import Batch
from rl_mpi.mpi_tools import Metrics
from rl_mpi.networks.mlp import Activation
from rl_mpi.ops.distributions import Distribution
from rl_mpi.ops.losses import clipped_surrogate


class ClippedConfig(SGDConfig):
    clip_ratio: Positive = 0.2
    """How far the probability ratio may leave 1 before a further change stops lowering the loss."""


class PPOConfig(ClippedConfig):
    stock_name = "ppo"

    gamma: Fraction = 0.99
    lam: Fraction = 0.95
    activation: Activation = "relu"
    pi_lr: Positive = 2e-3
    train_pi_iterations: Count = 3
    pi_mini_batches: Count = 8
    train_v_iterations: Count = 3
    num_mini_batches: Count = 8
    final_std: Positive | None = None
    min_std: NonNegative = 0.05
    std_fade: Fraction = 0.3

    recipes: ClassVar[Recipes] = (
        PPO_LENGTH,
        BATCHED,
        EARLY_ENDS,
        LONG_EPISODES,
        CLONED,
        SINGLE_STEPS,
        PPO_HELD,
        GOALS,
        SHORT_EPISODES,
    )


class PPO(SGDAlgorithm):
    """Proximal policy optimisation (Schulman et al., 2017, https://arxiv.org/abs/1707.06347).

    With the probability ratio r = π(a|s) / π_old(a|s), the policy descends the clipped surrogate (equation 7):

        L = -mean(min(r A, clip(r, 1 - ε, 1 + ε) A))

    In ppo, A is the reward's advantage. ppo-lag and ppo-pid hold the cost limit with a Lagrange multiplier λ:

        A = A_reward - λ A_cost, in the task's own units, and then standardised over all ranks
        λ is a price, in reward for each unit of cost. It rises by factors while the measured episode cost is above the
        limit, and falls towards 0 while it is below.

    constraints/price.py has that rule in full. The policy is a Gaussian or a softmax, and the reward and each cost have
    a critic of the state's value.
    """

    config: PPOConfig

    def update(self, batch: Batch) -> Metrics:
        """`batch` holds the epoch's steps with their GAE advantages. λ has already moved on the epoch's episodes."""
        batch.advantage = self.policy_advantage(batch)
        # Passes of minibatches over the batch, which stop early once the KL divergence exceeds --target-kl.
        policy_metrics = sgd_update(self, batch, self.policy_loss)
        # Regression of the reward's critic, and of each cost's, on the batch's returns.
        critic_metrics = self.fit_critics(batch)
        return policy_metrics | critic_metrics

    def policy_advantage(self, batch: Batch) -> Tensor:
        """A, from the reward's and the costs' advantages. The multiplier is None in plain ppo."""
        standardised = self.config.standardize_advantages
        return lagrangian_advantage(batch, self.constraint.multiplier, self.group, standardised=standardised)

    def policy_loss(self, policy: Distribution, batch: Batch) -> Tensor:
        """L on one minibatch."""
        return clipped_surrogate(batch.ratio(policy), batch.advantage, clip=self.config.clip_ratio).mean()
