"""Improving a policy by stochastic gradient descent, as IWPG, PPO, FOCOPS, CUP and P3O do."""

from collections.abc import Callable

import numpy as np
from torch import Tensor, nn

from rl_mpi.algorithms.on_policy.base import OnPolicyAlgorithm, OnPolicyConfig, Shuffle, require_steps_for
from rl_mpi.config.options import Count, NonNegative, Positive
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.batch import Batch
from rl_mpi.experience.rollout import Rollout
from rl_mpi.mpi_tools import Metrics
from rl_mpi.networks.actors import CategoricalActor, GaussianActor
from rl_mpi.networks.builders import make_critic_network
from rl_mpi.networks.cost_head import NEARNESS_DECAY, CostHead
from rl_mpi.networks.mlp import MLP
from rl_mpi.ops.distributions import Distribution
from rl_mpi.ops.returns import nearness

PolicyLoss = Callable[[Distribution, Batch], Tensor]
"""From the present policy and a minibatch of rows to the mean loss over those rows."""
_NEEDS_MLP = "unless the actor is one agent's plain MLP"


class SGDConfig(OnPolicyConfig):
    num_mini_batches: Count = 4
    vf_lr: Positive = 3e-3
    pi_lr: Positive = 1.2e-3
    """The actor's learning rate."""
    train_pi_iterations: Count = 8
    """The most passes that the actor makes over an epoch's steps."""
    pi_mini_batches: Count = 4
    """The number of minibatches in each pass of the actor."""
    target_kl: NonNegative | None = 0.05
    """No further pass starts once the policy has moved this far, in mean KL divergence. 0 is off."""
    critics_follow_actor: bool = False
    """Let the critics make as many passes as the actor has made in the epoch, in place of --train-v-iterations."""
    shared_weights: bool = False
    """Make the critics linear heads on the actor's last hidden layer."""
    vf_coef: NonNegative = 0.5
    """With --shared-weights, the weight of the critics' loss in the updates of the shared layers."""
    cost_head: NonNegative = 0.0
    """The weight of a loss with which the actor's last hidden layer learns to predict how near a cost is. 0 is off."""

    cost_options = (*OnPolicyConfig.cost_options, "cost_head")

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        require_steps_for(self, self.pi_mini_batches, "--pi-mini-batches")
        if self.critics_follow_actor:
            self.refuse_changed("train_v_iterations", because="with --critics-follow-actor")
        if self.has_memory or self.network or spec.multi_agent or spec.images:
            self.refuse_changed("cost_head", because=_NEEDS_MLP)
        if self.shared_weights:
            unused = "critic_hidden_sizes", "critic_activation", "network", "critic_network"
            self.refuse_changed(*unused, because="with --shared-weights")
        else:
            self.refuse_changed("vf_coef", because="without --shared-weights")


class SGDAlgorithm(OnPolicyAlgorithm):
    """An on-policy algorithm whose actor has an optimiser, and may share its hidden layers with the critics."""

    config: SGDConfig
    _actor_passes = 1
    """How many passes the latest `sgd_update` of the policy made."""

    @property
    def _critic_passes(self) -> int:
        return self._actor_passes if self.config.critics_follow_actor else super()._critic_passes

    def build(self) -> None:
        super().build()
        parameters = list(self.actor.parameters())
        self.cost_head = self._make_cost_head()
        if self.cost_head:
            parameters += self.add_network("cost_head", self.cost_head).parameters()
        self.actor_optimiser = self.add_optimiser("actor_optimiser", parameters)

    def _make_cost_head(self) -> CostHead | None:
        if not (self.config.cost_head and self.constraint.num_learned_costs):
            return None
        if type(self.actor) in (GaussianActor, CategoricalActor) and isinstance(self.actor.body, MLP):
            return CostHead(self.actor.body.num_features, self.constraint.num_learned_costs)
        self.config.refuse_changed("cost_head", because=_NEEDS_MLP)
        return None

    def make_batch(self, rollout: Rollout) -> Batch:
        batch = super().make_batch(rollout)
        if self.cost_head:
            cost = batch.cost + batch.signal.new_tensor(self.constraint.cost_offset)
            batch.extras["nearness"] = nearness(cost, batch.ended[..., None], decay=NEARNESS_DECAY)
        return batch

    def make_critic(self) -> nn.Module:
        if self.config.shared_weights:
            return make_critic_network(self.config, self.actor.body.num_features, len(self.gamma), linear=True)
        return super().make_critic()

    def values(self, observation: Tensor) -> Tensor:
        return super().values(self.actor.body.features(observation) if self.config.shared_weights else observation)


def sgd_update(
    algorithm: SGDAlgorithm,
    batch: Batch,
    policy_loss: PolicyLoss,
    *,
    regularised: bool = True,
    stage: Shuffle = Shuffle.POLICY,
) -> Metrics:
    """Collective. Descends `policy_loss` in minibatches, pass after pass, until the policy has moved --target-kl.

    If the loss is `regularised`, the entropy bonus, the penalty on the action bounds and the cost head's loss join it.
    """
    config = algorithm.config
    lr = config.pi_lr * algorithm.lr_scale
    losses, passes = [], 0
    for rows_of_pass in algorithm.shuffled_passes(batch, config.train_pi_iterations, config.pi_mini_batches, stage):
        steps = batch.flatten()
        for rows in rows_of_pass:
            minibatch = steps[rows] if config.pi_mini_batches > 1 else steps
            losses.append(_gradient_step(algorithm, minibatch, policy_loss, regularised, lr))
        passes += 1

        if algorithm.recompute_vtrace(batch):
            batch.advantage = algorithm.policy_advantage(batch)
        if config.target_kl or passes == config.train_pi_iterations:
            kl = algorithm.kl_divergence(batch)
            if config.target_kl and kl > config.target_kl:
                break
    if stage == Shuffle.POLICY:
        algorithm._actor_passes = passes
    return {"KL": kl, "Passes": passes, "Loss/Pi": np.mean(losses)}


def _gradient_step(
    algorithm: SGDAlgorithm, minibatch: Batch, policy_loss: PolicyLoss, regularised: bool, lr: float
) -> float:
    """Returns the policy's loss."""
    config = algorithm.config
    policy = algorithm.actor(minibatch.observation)
    loss = policy_loss(policy, minibatch)
    if regularised:
        loss = algorithm.regularised(loss, policy)
    objective = loss
    if config.shared_weights:
        # The shared layers learn values only here, where the KL stop sees what that does to the policy.
        objective = loss + config.vf_coef * algorithm.value_loss(minibatch.observation, minibatch.critic_targets)
    if algorithm.cost_head and regularised:
        features = algorithm.actor.body.features(minibatch.observation)
        prediction_loss = algorithm.cost_head.loss(features, minibatch.extras["nearness"], minibatch.critic_targets)
        objective = objective + config.cost_head * prediction_loss
    algorithm.actor_optimiser.minimise(objective, count=len(minibatch), lr=lr)
    return loss.item()
