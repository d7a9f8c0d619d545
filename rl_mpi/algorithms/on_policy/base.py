"""What the on-policy algorithms share: a batch with advantages, minibatches of it, and the fit of the critics."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rl_mpi.algorithms.config import CriticDecayConfig
from rl_mpi.algorithms.stochastic import StochasticAlgorithm
from rl_mpi.algorithms.stochastic_config import StochasticConfig
from rl_mpi.config.options import Count, NonNegative
from rl_mpi.constraints.constraint import Constraint
from rl_mpi.core.seeding import Purpose, generator
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.experience.advantages import AdvantageEstimator, explained_variance
from rl_mpi.experience.batch import Batch
from rl_mpi.experience.minibatches import shuffled_rows, take_rows
from rl_mpi.experience.rollout import Rollout
from rl_mpi.mpi_tools import Group, Metrics
from rl_mpi.networks.recurrent import MOST_STEPS
from rl_mpi.ops.distributions import Distribution


class OnPolicyConfig(CriticDecayConfig, StochasticConfig):
    adv_estimation_method: Literal["gae", "plain", "vtrace"] = "gae"
    """How advantages are estimated. gae is generalised advantage estimation. plain is the one-step TD error, with the
    critics fitted to the discounted return. vtrace is gae, corrected again after each pass as the policy moves."""
    train_v_iterations: Count = 5
    """The number of passes of the critics over an epoch's steps."""
    num_mini_batches: Count = 16
    """The number of minibatches in each pass of the critics."""
    critic_l2: NonNegative = 0.0
    """Add this times the sum of a critic's squared weights to its loss."""
    sequence_length: Count | None = None
    """With --recurrent, through how many steps a gradient flows back. Unset, it is 32, or less if each environment
    would otherwise lack a sequence for some minibatch."""

    @property
    def steps_in_sequence(self) -> int:
        if not self.has_memory:
            return 1
        minibatches = max(self.num_mini_batches, getattr(self, "pi_mini_batches", 1))
        return self.sequence_length or min(32, max(self.transitions_per_env // minibatches, 1))

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        require_steps_for(self, self.num_mini_batches, "--num-mini-batches")
        if self.has_memory and self.transitions_per_epoch > MOST_STEPS:
            raise UsageError(f"With --recurrent, --steps-per-epoch may be {MOST_STEPS * self.action_repeat:,} at most.")
        if not self.has_memory:
            self.refuse_changed("sequence_length", because="without --recurrent")
        if self.adv_estimation_method == "plain":
            self.refuse_changed("lam", "lam_c", because="with --adv-estimation-method plain")


def require_steps_for(config: OnPolicyConfig, minibatches: int, name: str) -> None:
    """Every minibatch takes its share from every environment, so each environment needs a step for each minibatch."""
    steps = config.transitions_per_env
    held = f" (each held for {config.action_repeat})" if config.action_repeat > 1 else ""
    if steps < minibatches:
        raise UsageError(
            f"{name} {minibatches} is more than the {steps} steps{held} that each of {config.num_envs} environments "
            f"takes in an epoch; lower it, or raise --steps-per-epoch to {minibatches * config.epoch_unit}."
        )
    if (sequences := math.ceil(steps / config.steps_in_sequence)) < minibatches:
        raise UsageError(
            f"{name} {minibatches} is more than the {sequences} sequences of {config.steps_in_sequence} steps that "
            "each environment takes in an epoch; lower it or --sequence-length, or raise --steps-per-epoch."
        )


class Shuffle(IntEnum):
    """Each stage of an update shuffles the steps in an order of its own. The values are part of what a seed means."""

    CRITICS = 0
    POLICY = 1
    PROJECTION = 2
    USER = 3


class OnPolicyAlgorithm(StochasticAlgorithm):
    """An algorithm that learns from one fresh rollout an epoch. A subclass writes `update`."""

    config: OnPolicyConfig

    def build(self) -> None:
        super().build()
        self.critic_optimiser = self.add_optimiser("critic_optimiser", self.critic.parameters())
        # The critics' loss is the mean over all of them, and so is their penalty.
        self.critic_optimiser.l2 = self.config.critic_l2 / (len(self.gamma) * self.spec.num_rewards)
        gamma, lam = self.gamma.to(self.device), self.lam.to(self.device)
        method = self.config.adv_estimation_method
        self.estimator = AdvantageEstimator(method, gamma, lam, self.group, lookahead_discount=gamma * lam)

    @abstractmethod
    def update(self, batch: Batch) -> Metrics:
        """Improves the policy and the critics on the epoch's [time, env] batch, and returns what is to be logged."""

    def learn(self, rollout: Rollout) -> None:
        batch = self.make_batch(rollout)
        self.log("Entropy", batch.behaviour.entropy().mean().item(), count=len(batch))
        self.log("ExplainedVariance", explained_variance(batch, self.group))
        self.run_update(self.update, batch, rows=len(batch))
        self.update_exploration_noise()
        self.update_normaliser(rollout)  # Last, so that the update saw observations as the acting policy did.

    @torch.no_grad()
    def make_batch(self, rollout: Rollout) -> Batch:
        """Collective. Adds the policy's log-probabilities, the critics' values and the advantages to `rollout`."""
        if (envs := rollout.action.shape[1]) != len(self.env_indices):
            raise UsageError(
                f"The rollout has {envs} environments, and num_envs gives this rank {len(self.env_indices)}."
            )
        rollout = self.with_constrained_costs(rollout.to(self.device))
        rollout = self.normalised(self.with_cost_offset(self.transform_rollout(rollout)))
        self.update_return_scale(rollout)
        time_and_env = rollout.action.shape[:2]
        observation = rollout.observation.flatten(0, 1)
        behaviour = self.actor(observation)
        log_prob = behaviour.log_prob(rollout.action.flatten(0, 1))
        values = self.values(observation).unflatten(0, time_and_env)
        rollout = replace(rollout, log_prob=log_prob.view(time_and_env))
        batch = self._with_advantages(rollout, behaviour, values, self._next_values(rollout, values))
        self.set_loss_weights(batch)
        return batch

    def _with_advantages(self, rollout: Rollout, behaviour: Distribution, values: Tensor, next_values: Tensor) -> Batch:
        scale = self.return_scale.scale.to(self.device)
        return self.estimator.make_batch(rollout, behaviour, values=values, next_values=next_values, scale=scale)

    def fit_critics(self, batch: Batch) -> Metrics:
        """Collective. Regresses the reward's critic and the costs' critics on their targets, in minibatches."""
        config = self.config
        self.recompute_vtrace(batch)
        observation, targets = batch.observation.flatten(0, 1), batch.critic_targets.flatten(0, 1)
        losses = []
        for rows_of_pass in self.shuffled_passes(batch, self._critic_passes, config.num_mini_batches, Shuffle.CRITICS):
            for rows in rows_of_pass:
                loss = self.value_loss(take_rows(observation, rows), take_rows(targets, rows))
                self.critic_optimiser.minimise(loss, count=len(rows), lr=self.scheduled_critic_lr)
                losses.append(loss.item())
        return {"Loss/Value": np.mean(losses)}

    @property
    def _critic_passes(self) -> int:
        return self.config.train_v_iterations

    def value_loss(self, observation: Tensor, targets: Tensor) -> Tensor:
        """The critics' mean loss on rows of normalised observations."""
        values = self.values(observation)
        return self.critic_loss(values - targets).mean() if self.config.critic_loss else mse_loss(values, targets)

    @torch.no_grad()
    def kl_divergence(self, batch: Batch) -> float:
        """Collective. How far the policy has moved, as the mean of KL(behaviour || policy) over all ranks' steps."""
        kl = batch.behaviour.reshape_rows(len(batch)).kl(self.actor(batch.observation.flatten(end_dim=-2)))
        return float(self.group.mean(kl.mean().item(), len(batch)))

    @torch.no_grad()
    def recompute_vtrace(self, batch: Batch) -> bool:
        """Collective. With V-trace, corrects a [time, env] batch for the present policy, and returns True."""
        if batch.log_prob.dim() != 2:
            raise UsageError("Pass the [time, env] batch that update() was given, not a flattened one or a minibatch.")
        if self.config.adv_estimation_method != "vtrace":
            return False
        steps = batch.flatten()
        self.estimator.estimate(batch, importance=steps.ratio(self.actor(steps.observation)))
        return True

    def minibatches(self, batch: Batch, *, passes: int, count: int) -> Iterator[Batch]:
        """Goes through `batch` `passes` times, each time in `count` shuffled minibatches of rows.

        The minibatches of all ranks together hold the same steps on any number of ranks.
        """
        require_steps_for(self.config, count, "The minibatch count")
        steps = batch.flatten()
        for rows_of_pass in self.shuffled_passes(batch, passes, count, Shuffle.USER):
            yield from (steps[rows] for rows in rows_of_pass)

    def shuffled_passes(self, batch: Batch, passes: int, minibatches: int, stage: Shuffle) -> Iterator[list[Tensor]]:
        """For each pass over the flattened batch, the rows of each minibatch."""
        config = self.config
        streams = [generator(config.seed, Purpose.MINIBATCHES, i, self.epoch, stage) for i in self.env_indices]
        steps = len(batch) // len(streams)
        for _ in range(passes):
            yield shuffled_rows(streams, steps, minibatches, self.device, length=config.steps_in_sequence)


def episode_cost_advantage(batch: Batch, constraint: Constraint, group: Group) -> Tensor:
    """Collective. The costs' advantages, centred and multiplied by the horizon, shaped as `cost_advantage` is.

    The mean of ratio x this then predicts the change in the episode cost, in the same units as `constraint.excess`.
    """
    advantage = batch.cost_advantage
    mean = group.mean(advantage.flatten(end_dim=-2).mean(dim=0).numpy(force=True), len(batch))
    return (advantage - advantage.new_tensor(mean)) * constraint.horizon
