"""What the on-policy and actor-learner families share: a stochastic actor, state-value critics, and advantages."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.stochastic_config import StochasticConfig
from rl_mpi.constraints.advantage import lagrangian_advantage
from rl_mpi.core.state import State
from rl_mpi.envs.spaces import ActionCodec
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.batch import Batch
from rl_mpi.experience.memory import as_sequences, sampler_with_critic, state_size
from rl_mpi.experience.return_windows import WINDOW, ReturnWindows
from rl_mpi.experience.rollout import Rollout
from rl_mpi.networks.actors import CategoricalActor, GaussianActor, Sampler, StochasticActor
from rl_mpi.networks.builders import make_actor_network, make_critic_network
from rl_mpi.networks.memory import recurrent_network
from rl_mpi.networks.network import Network
from rl_mpi.networks.normalisers import SignalScale
from rl_mpi.ops.distributions import Distribution, Gaussian
from rl_mpi.ops.losses import action_bound_penalty

LAST_SHARE_OF_FLOOR = 0.1


class StochasticAlgorithm(PolicyGradientAlgorithm):
    """An algorithm with a Gaussian or categorical policy, and a state-value critic for each learned signal."""

    config: StochasticConfig
    actor: StochasticActor
    _entropy_shortfall = 1.0
    """By what share the entropy of the present batch lies below --entropy-floor. Without a floor, it is 1."""

    @classmethod
    def make_actor(cls, config: StochasticConfig, spec: TaskSpec) -> StochasticActor:
        make_body = partial(make_actor_network, config, outputs=spec.actions.size)
        if config.has_memory:
            body: Network = recurrent_network(config, spec, make_body)
        else:
            body = make_body(spec.observation_size, images=spec.images)
        if spec.actions.discrete:
            return CategoricalActor(spec, body)
        return GaussianActor(spec, body, std=config.init_std, learned=config.final_std is None)

    def build(self) -> None:
        config = self.config
        self.gamma = self.per_transition(config.gamma, config.gamma_c)
        self.lam = self.per_transition(config.lam, config.lam_c)
        self.return_scale = self.add_state("return_scale", SignalScale(len(self.gamma)))
        self._return_windows = ReturnWindows(len(self.env_indices), self.gamma)
        self.critic = self.add_network("critic", self.make_critic())

    def make_critic(self) -> nn.Module:
        make_body = partial(make_critic_network, self.config, members=len(self.gamma))
        if self.config.has_memory:
            return recurrent_network(self.config, self.spec, make_body, stored_at=self.actor.state_size)
        return make_body(self.spec.observation_size, images=self.spec.images)

    def initial_policy_state(self, envs: int) -> Tensor:
        return torch.zeros(envs, state_size(self.actor, self.critic))

    def make_sampler(self, noise: Tensor) -> Sampler:
        """What acts in a rollout with this [time, env, action] noise."""
        return sampler_with_critic(self.actor, self.critic, noise)

    def values(self, observation: Tensor) -> Tensor:
        """[row, signal]: the critics' values for rows of normalised observations, in the critics' units."""
        return self.critic(observation).squeeze(-1).T

    def _next_values(self, rollout: Rollout, values: Tensor) -> Tensor:
        """The values of the next observations, which within an episode are the `values` of the next step."""
        next_values, is_unknown = values.roll(-1, dims=0), rollout.ended[..., 0].clone()
        is_unknown[-1] = True
        next_values[is_unknown] = self.values(rollout.next_observation[is_unknown])
        return next_values

    def transform_rollout(self, rollout: Rollout) -> Rollout:
        """A method may change the rewards and costs here, before advantages are estimated. Observations are raw."""
        return rollout

    def with_constrained_costs(self, rollout: Rollout) -> Rollout:
        """Under a limit on the tail, `rollout` with each step's share of the constraint's statistic as its cost."""
        if self.constraint.statistic.kind == "mean":
            return rollout
        assert self.spec.budget
        spent = self.spec.budget.spent_in(rollout.observation.numpy(force=True))
        cost = self.constraint.statistic.of_steps(spent, rollout.cost.numpy(force=True))
        return rollout.with_signals(cost=rollout.signal.new_tensor(cost))

    def with_cost_offset(self, rollout: Rollout) -> Rollout:
        """`rollout` with the constraint's `cost_offset` taken off each cost. A method's own changes come first."""
        offset = self.constraint.cost_offset
        return rollout.with_signals(cost=rollout.cost - rollout.signal.new_tensor(offset)) if offset.any() else rollout

    def normalised(self, rollout: Rollout) -> Rollout:
        """`rollout` with normalised observations. With --recurrent, the networks' states are appended to them."""
        normalise = self.actor.normaliser
        rollout = replace(
            rollout, observation=normalise(rollout.observation), next_observation=normalise(rollout.next_observation)
        )
        return as_sequences(rollout, self.config.steps_in_sequence) if self.config.has_memory else rollout

    def set_loss_weights(self, batch: Batch) -> None:
        """Collective. Sets the weights of the entropy bonus and of the costs for an update on `batch`."""
        if share := self.config.entropy_floor:
            floor = self._highest_entropy(batch) * share * (1 - (1 - LAST_SHARE_OF_FLOOR) * self.progress)
            entropy = float(self.learners.mean(-batch.log_prob.mean().item(), len(batch)))
            self._entropy_shortfall = max(1 - entropy / floor, 0) if floor else 0.0
        if self.multiplier:  # Its `value` gets the units in which a method weighs the advantages.
            units = batch.scale.numpy(force=True)
            self.multiplier.express_in(units * batch.spread if self.config.standardize_advantages else units)

    def _highest_entropy(self, batch: Batch) -> float:
        """Collective. The mean entropy of a policy that takes all allowed actions equally often."""
        choices = self.spec.single_agent_actions.choices
        if not self.spec.mask:
            return sum(map(math.log, choices))
        masks = batch.observation[..., self.spec.mask.columns].split(list(choices), dim=-1)
        entropies = torch.stack([mask.sum(dim=-1).log() for mask in masks]).sum(dim=0)
        return float(self.learners.mean(entropies.mean().item(), len(batch)))

    def policy_advantage(self, batch: Batch) -> Tensor:
        """Collective. For each step, the advantage that the policy follows, which is that of the Lagrangian."""
        standardised = self.config.standardize_advantages
        return lagrangian_advantage(batch, self.multiplier, self.learners, standardised=standardised)

    @property
    def entropy_weight(self) -> float:
        """The weight of the entropy bonus in this epoch."""
        first, final = self.config.entropy_coef, self.config.final_entropy_coef
        return self._entropy_shortfall * (first if final is None else first + (final - first) * self.progress)

    def regularised(self, loss: Tensor, policy: Distribution) -> Tensor:
        """A policy's `loss`, less the entropy bonus, plus the penalty on a mean beyond the action bounds."""
        if weight := self.entropy_weight:
            loss = loss - weight * policy.entropy().mean()
        if self.config.bound_penalty and isinstance(policy, Gaussian):
            loss = self._with_bound_penalty(loss, policy.mean, self.spec.single_agent_actions)
        return loss

    def _with_bound_penalty(self, loss: Tensor, mean: Tensor, codec: ActionCodec) -> Tensor:
        rows = max(math.prod(mean.shape[:-1]), 1)
        low, high = (end.to(mean.device) for end in codec.unclipped_range)
        return loss.add(action_bound_penalty(mean, low, high), alpha=self.config.bound_penalty / rows)

    def update_return_scale(self, rollout: Rollout) -> None:
        """Collective. Adds the epoch's discounted returns to the statistics that give the critics their units."""
        if not self.config.scale_rewards:
            return
        signal, ended = rollout.signal[..., : len(self.gamma)].cpu(), rollout.ended.cpu()
        returns = self._return_windows.add(signal, ended)
        if self.history.scheduled_steps < WINDOW * self.config.num_envs * self.config.action_repeat:
            # The first updates need a scale too, although no window is full yet.
            self.return_scale.update_provisionally(self._return_windows.unfinished_returns(), self.group)
        self.return_scale.update(returns.flatten(0, 1).numpy(), self.group)

    def update_normaliser(self, rollout: Rollout) -> None:
        """Collective. Adds the epoch's raw observations to the statistics that normalise them."""
        if self.config.standardize_obs:
            self.actor.normaliser.update(rollout.observation, self.group)

    def update_exploration_noise(self) -> None:
        """At the end of an epoch, anneals a Gaussian's standard deviation, or holds a learned one within its range."""
        config, actor = self.config, self.actor
        if not actor.log_stds:
            return
        progress = (self.epoch + 1) / config.num_epochs
        if config.final_std is None:
            last_floor = min(config.min_std, config.init_std)
            first_floor = max(min(config.init_min_std, config.init_std), last_floor)
            if progress > 1 - config.std_fade:  # Each remaining epoch goes an equal part of the way that is left.
                actor.move_std_towards(last_floor, share=1 / (config.num_epochs - self.epoch + 1))
            actor.clamp_std(first_floor + (last_floor - first_floor) * progress)
        else:
            std = config.init_std + (config.final_std - config.init_std) * progress
            actor.clamp_std(std, std)
        self.log("Std", torch.cat(actor.log_stds).exp().mean().item())

    def env_states(self) -> list[State]:
        return [{"return_window": self._return_windows.env_state(row)} for row in range(len(self.env_indices))]

    def load_env_states(self, states: Sequence[State], restarted: Sequence[int]) -> None:
        if states:  # A rank that only learns has no environments.
            self._return_windows.load_env_states([state["return_window"] for state in states], restarted)
