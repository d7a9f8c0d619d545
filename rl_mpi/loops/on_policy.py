"""The on-policy epoch: one fresh rollout, and one update on it."""

from rl_mpi.algorithms.on_policy.base import OnPolicyAlgorithm
from rl_mpi.loops.online import OnlineLoop


class OnPolicyLoop(OnlineLoop):
    algorithm: OnPolicyAlgorithm

    def run_epoch(self) -> None:
        config = self.algorithm.config
        rollout = self.collector.collect(self.algorithm.make_sampler, config.transitions_per_env)
        self.measure_cost()
        self.algorithm.learn(rollout)
