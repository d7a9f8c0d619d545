"""Proximal policy optimisation: ppo, and its Lagrangian variants ppo-lag and ppo-pid."""

from torch import Tensor

from rl_mpi.algorithms.on_policy.compiled import CompiledPPO
from rl_mpi.algorithms.on_policy.sgd import SGDAlgorithm, SGDConfig, sgd_update
from rl_mpi.constraints.advantage import lagrangian_advantage
from rl_mpi.core.options import Positive
from rl_mpi.experience.batch import Batch
from rl_mpi.mpi_tools import Metrics
from rl_mpi.ops.distributions import Distribution
from rl_mpi.ops.losses import clipped_surrogate


class PPOConfig(SGDConfig):
    clip_ratio: Positive = 0.2
    """How far the probability ratio may leave 1 before a further change stops lowering the loss."""


class PPO(SGDAlgorithm):
    """Proximal policy optimisation (Schulman et al., 2017, https://arxiv.org/abs/1707.06347).

    With the probability ratio r = π(a|s) / π_old(a|s), the policy descends the clipped surrogate (equation 7):

        L = -mean(min(r A, clip(r, 1 - ε, 1 + ε) A))

    In ppo, A is the reward's advantage. ppo-lag and ppo-pid hold the cost limit with a Lagrange multiplier λ:

        λ rises while the measured episode cost is above the limit, and falls towards 0 while it is below
        A = (A_reward - λ A_cost) / (1 + λ)

    constraints/lagrangian.py has both of those lines in full.
    """

    config: PPOConfig
    compiled_update = CompiledPPO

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
