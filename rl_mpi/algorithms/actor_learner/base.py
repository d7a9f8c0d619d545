"""What IMPALA and APPO share: V-trace on unrolls, and one gradient step of the actor and the critics together."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from rl_mpi.algorithms.actor_learner.config import ActorLearnerConfig
from rl_mpi.algorithms.stochastic import StochasticAlgorithm
from rl_mpi.experience.advantages import AdvantageEstimator, explained_variance
from rl_mpi.experience.batch import Batch
from rl_mpi.experience.rollout import Rollout
from rl_mpi.mpi_tools import Metrics
from rl_mpi.ops.distributions import Distribution
from rl_mpi.optim.optimisers import Optimiser


class ActorLearnerAlgorithm(StochasticAlgorithm):
    """An algorithm whose actors run ahead of its learners. A subclass writes `update`, which only learners run."""

    config: ActorLearnerConfig
    optimiser: Optimiser
    actor_weights: Tensor

    @abstractmethod
    def update(self, rollout: Rollout) -> Metrics:
        """Takes a gradient step on this learner's unrolls of one batch, and returns what is to be logged.

        `rollout` is [time, unroll]. Its observations are normalised, and its `log_prob` is that of the actors' policy.
        """

    # What an update uses.

    @torch.no_grad()
    def make_batch(self, rollout: Rollout, values: Tensor, policy: Distribution, importance: Tensor | None) -> Batch:
        """Collective. The rollout's steps as rows, with V-trace's advantages and targets for `policy`.

        The other arguments have a row for each step. `values` are the critics', and `importance` is the probability of
        each action under `policy`, divided by that under the actors' policy.
        """
        values = values.unflatten(0, rollout.log_prob.shape)
        batch = self.estimator.make_batch(
            rollout,
            policy,
            values=values,
            next_values=self._next_values(rollout, values),
            scale=self.return_scale.scale.to(self.device),
            importance=importance,
        )
        self.set_loss_weights(batch)
        self.log("ExplainedVariance", explained_variance(batch, self.learners))
        return batch.flatten()

    def gradient_step(self, policy: Distribution, policy_loss: Tensor, value_errors: Tensor) -> Metrics:
        """Collective. Takes one step of the actor and the critics together. `value_errors` is [row, signal]."""
        config = self.config
        value_loss = self.critic_loss(value_errors).mean()
        objective = self.regularised(policy_loss, policy) + config.vf_coef * value_loss / 2
        self.optimiser.minimise(objective, count=len(value_errors), lr=config.pi_lr * self.lr_scale)
        entropy = policy.entropy().mean()
        return {"Loss/Pi": policy_loss.item(), "Loss/Value": value_loss.item(), "Entropy": entropy.item()}

    # What the loop uses.

    def learn(self, rollout: Rollout) -> None:
        with self.among_learners():
            with torch.no_grad():
                rollout = self.transform_rollout(self.with_constrained_costs(rollout))
                rollout = self.normalised(self.with_cost_offset(rollout))
            self.run_update(self.update, rollout, rows=rollout.log_prob.numel())

    def batches_after(self, fresh: Tensor, kept: deque[Tensor]) -> Iterator[Tensor]:
        """Yields the batches to learn from when a `fresh` one arrives. Those that are put into `kept` are saved.

        A batch is a packed tensor of [time, unroll, number].
        """
        yield fresh

    @property
    def acting_weights(self) -> Tensor:
        """What the actors need. A critic with memory follows the episodes on their ranks, so that is part of it."""
        return self.optimiser.flat.values if self.config.has_memory else self.actor_weights

    def update_statistics(self, experience: Rollout) -> None:
        """Collective. Takes in all that this rank has collected in the epoch, and sets the next epoch's noise."""
        self.update_normaliser(experience)
        self.update_return_scale(self.with_constrained_costs(experience))
        self.update_exploration_noise()

    def end_epoch(self) -> None:
        self.log("Updates", self.optimiser.steps, count=self.is_learner)

    def build(self) -> None:
        super().build()
        config = self.config
        gamma, lam = self.gamma.to(self.device), self.lam.to(self.device)
        self.estimator = AdvantageEstimator(
            "vtrace", gamma, lam, self.learners, gamma, rho_bar=config.rho_bar, c_bar=config.c_bar
        )

        # One optimiser moves the actor and the critics, each at its own learning rate. The actor's weights come first.
        self.optimiser = self.add_optimiser("optimiser", [*self.actor.parameters(), *self.critic.parameters()])
        actor_size = sum(weight.numel() for weight in self.actor.parameters() if weight.requires_grad)
        self.actor_weights = self.optimiser.flat.values[:actor_size]
        self.optimiser.scale_lr(config.vf_lr / config.pi_lr, start=actor_size)
