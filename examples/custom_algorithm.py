"""A new algorithm: PPO with a quadratic pull on the ratio in place of the clip. MPI, resume and -lag come with it.

rl-mpi train --alg custom_algorithm:Tethered-lag --env SafetyRing-v0 --slack 0.3 --total-steps 1e5
"""

from rl_mpi.extend import IWPG, Count, IWPGConfig, Positive


class TetheredConfig(IWPGConfig):
    slack: Positive = 0.2
    """The loss is least where the probability ratio has moved this far from 1."""

    steps_per_epoch: Count = 4096
    train_pi_iterations: Count = 8
    pi_mini_batches: Count = 4
    pi_lr: Positive = 1e-3


class Tethered(IWPG):
    config: TetheredConfig

    def policy_loss(self, policy, batch):
        ratio, advantage = batch.ratio(policy), batch.advantage
        return (advantage.abs() * (ratio - 1) ** 2 / (2 * self.config.slack) - ratio * advantage).mean()
