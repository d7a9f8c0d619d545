"""Behaviour cloning of the episodes within the limit: bc-safe."""

import numpy as np

from rl_mpi.algorithms.offline.base import LOWEST_STD, OfflineAlgorithm, OfflineConfig, make_stochastic_actor
from rl_mpi.datasets.dataset import BatchPlan
from rl_mpi.datasets.table import Summary
from rl_mpi.envs.budget import exceeds
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.experience.replay import Sample
from rl_mpi.mpi_tools import Metrics
from rl_mpi.networks.actors import StochasticActor

_OF_CRITICS = (
    *("gamma", "gamma_c", "vf_lr", "critic_loss"),
    *("critic_network", "critic_hidden_sizes", "critic_activation", "critic_weight_init"),
)


class BCSafeConfig(OfflineConfig):
    stock_name = "bc-safe"

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        self.refuse_changed(*_OF_CRITICS, because=f"in {self.alg}, which has no critic")


class BCSafe(OfflineAlgorithm):
    """The baseline BC-Safe of Liu et al. (2023, https://arxiv.org/abs/2306.09303).

    It maximises log π(a | s) over the steps of the episodes whose cost is within the limit, and ignores the reward.
    """

    config: BCSafeConfig
    actor: StochasticActor

    @classmethod
    def make_actor(cls, config: BCSafeConfig, spec: TaskSpec) -> StochasticActor:
        return make_stochastic_actor(config, spec)

    def build(self) -> None:
        self.actor_optimiser = self.add_optimiser("actor_optimiser", self.actor.parameters())

    def prepare(self, data: Summary) -> BatchPlan:
        return super().prepare(data)._replace(episodes=episodes_to_clone(data, self.constraint.target))

    def update(self, sample: Sample) -> Metrics:
        loss = -self.actor(sample.observation).log_prob(sample.action).mean()
        self.actor_optimiser.minimise(loss, count=sample.num_rows, lr=self.config.pi_lr * self.lr_scale)
        self.actor.clamp_std(LOWEST_STD)
        return {"Loss/Pi": loss.item()}


def episodes_to_clone(data: Summary, limit: np.ndarray) -> np.ndarray:
    """[episode]: whether each is within the limit. If none is, this raises a `UsageError`."""
    has_steps = data.terminated | (data.lengths > 1)  # The observation after a lone step may be unknown.
    is_within = has_steps & ~exceeds(data.full_costs, limit).any(axis=1)
    if not is_within.any():
        wanted, lowest = (" ".join(f"{one:g}" for one in own) for own in (limit, data.full_costs.min(axis=0)))
        raise UsageError(
            f"None of the data set's {len(is_within):,} episodes is within the limit {wanted}, so there is nothing to "
            f"clone. The lowest cost in {data.horizon:,} steps is {lowest}."
        )
    return is_within
