"""What the off-policy algorithms share: the steps of the critics, the actor and the targets, and their batches."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.off_policy.compiled import CompiledOffPolicy
from rl_mpi.algorithms.off_policy.config import OffPolicyConfig
from rl_mpi.constraints.price import PriceMultiplier
from rl_mpi.constraints.price_curve import PriceCurve
from rl_mpi.errors import UsageError
from rl_mpi.experience.noise import uniform
from rl_mpi.experience.replay import Sample
from rl_mpi.experience.rollout import COSTS, REWARD, Transition
from rl_mpi.mpi_tools import Metrics
from rl_mpi.networks.bounded_actors import BoundedActor
from rl_mpi.networks.builders import make_critic_network
from rl_mpi.networks.critics import ActionCritic, Critics
from rl_mpi.networks.normalisers import SignalScale
from rl_mpi.networks.targets import TargetNetwork
from rl_mpi.optim.optimisers import Optimiser

Noise = Callable[[int], np.ndarray]
"""Gives standard normal noise of some width, with a row for each row of the present sample."""


class Errors(NamedTuple):
    """Some items of the replay buffer, and the size of the TD error of each."""

    items: np.ndarray
    sizes: np.ndarray


class OffPolicyAlgorithm(PolicyGradientAlgorithm):
    """An algorithm that learns action values from replayed steps. A subclass writes `update`.

    Values have the axes [twin, signal, agent, row], or the last three or two of them. Twins are independent critics of
    the same thing. The signals are the reward and then each learned cost. A single agent has an agent axis of length 1.
    """

    config: OffPolicyConfig
    actor: BoundedActor
    twins = 1
    compiled_update: ClassVar[type[CompiledOffPolicy]]
    """A faster form of the update. It serves only the class that declares it, so a subclass runs in torch."""
    kernels: CompiledOffPolicy | None = None
    """In an epoch in which that form is used, its instance."""
    _errors: Errors | None = None

    @abstractmethod
    def update(self, sample: Sample) -> Metrics:
        """Learns from this rank's rows of one batch, with normalised observations. Returns what is to be logged."""

    # The three steps of an update.

    def td_errors(self, sample: Sample, next_value: Tensor) -> Tensor:
        """[twin, signal, agent, row]: Q(s, a) - y for the stored action, where y = signal + discount x `next_value`."""
        with torch.no_grad():
            columns = self._signal_columns_on_device
            signal, discount = sample.signal.T[columns], sample.discount.T[columns]
            target = signal.addcmul_(discount, next_value)
        return self.critics.trainable_values(sample.observation, sample.action) - target

    def update_critics(self, sample: Sample, td_errors: Tensor) -> Metrics:
        """Collective. Takes one step on the critics' loss. The reward's errors are also the new replay priorities."""
        loss = weighted_mean(self.critic_loss(td_errors), sample)
        if "critic" not in self.config.freeze:
            self.critic_optimiser.minimise(loss, count=sample.num_rows, lr=self.scheduled_critic_lr)
        if self.config.per_alpha:
            self.note_errors(sample.items, td_errors.numpy(force=True))
        return {"Loss/Value": loss.item()}

    @property
    def actor_is_due(self) -> bool:
        """Whether the present update moves the actor, which every --policy-delay-th one does."""
        return self.update_number % self.config.policy_delay == 0 and "actor" not in self.config.freeze

    def update_actor(self, sample: Sample, losses: Tensor, extra_losses: Tensor | None = None) -> Metrics:
        """Collective. Takes one step on the mean of the rows' `losses`. `extra_losses` join them unlogged."""
        rows = sample.num_rows
        if losses.shape not in ((), (rows,), (1, rows), (self.spec.num_rewards, rows)):
            raise UsageError(
                f"The actor's loss has the shape {tuple(losses.shape)}, but must be [row] or [agent, row], with {rows} "
                "rows. A figure of the costs needs .sum(dim=-1)."
            )
        loss = weighted_mean(losses, sample)
        objective = loss if extra_losses is None else loss + weighted_mean(extra_losses, sample)
        self.actor_optimiser.minimise(objective, count=rows, lr=self.config.pi_lr * self.lr_scale)
        return {"Loss/Pi": loss.item()}

    def update_targets(self) -> None:
        """In every --target-update-freq-th update, moves each target network the share --tau towards its own."""
        if self.update_number % self.config.target_update_freq == 0 and "targets" not in self.config.freeze:
            for target in self._targets:
                target.soft_update(self.config.tau)

    def lagrangian(self, values: Tensor) -> Tensor:
        """From [signal, agent, row] to [agent, row]: Q_reward - λ k Q_cost. Without a multiplier, it is Q_reward.

        k converts λ from the task's units into the critics', which differ with --scale-rewards.
        """
        return (values * self._signal_weights).sum(0) if self.multiplier else values[REWARD]

    def critic_loss(self, error: Tensor) -> Tensor:
        if delta := self.config.huber_delta:
            return 2 * functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=delta)
        return super().critic_loss(error)

    def normal_noise(self, draws: int = 1) -> Tensor:
        """Standard normal noise from the run's seed, with `draws` actions' worth for each row of the sample."""
        return torch.from_numpy(self._draw_noise(draws * self.spec.actions.size)).to(self.device)

    # From a replayed sample to an update.

    def learn(self, sample: Sample, noise: Noise | None = None) -> Errors | None:
        """Collective. Makes one update. With prioritised replay, it returns the errors that are the new priorities."""
        self.update_number += 1
        self._errors = None
        if self.kernels:
            self._draw_noise = noise or _torch_noise(sample.num_rows)
            self.run_update(self.kernels.update, self.kernels.make_batch(sample), rows=sample.num_rows)
        else:
            self.run_update(self.update, self.make_batch(sample, noise), rows=sample.num_rows)
        return self._errors

    def make_batch(self, sample: Sample, noise: Noise | None = None) -> Sample:
        """The sample as `update` takes it, with normalised observations, and signals in the critics' units."""
        self._draw_noise = noise or _torch_noise(sample.num_rows)
        if self.spec.has_position:
            weights = self.signal_weights(sample.observation.numpy(force=True))
            self._signal_weights = torch.from_numpy(weights).to(self.device)[:, None]
        if self.config.scale_rewards or self.constraint.statistic.kind != "mean":
            signal = self.learned_signals(sample.observation.numpy(force=True), sample.signal.numpy(force=True))
            sample = sample._replace(signal=sample.signal.new_tensor(signal))
        return sample.normalised(self.actor.normalise)

    def note_errors(self, items: np.ndarray, td_errors: np.ndarray) -> None:
        """Keeps the size of each row's error on the reward, from [twin, signal, agent, row], as its new priority."""
        self._errors = Errors(items, np.abs(td_errors[:, REWARD]).mean(axis=(0, 1)))

    def learned_signals(self, observation: np.ndarray, signal: np.ndarray) -> np.ndarray:
        """From the task's [row, signal] rewards and costs to those that the critics learn. Observations are raw."""
        signal = self._with_constrained_costs(observation, signal)
        return signal / self._signal_units if self.config.scale_rewards else signal

    def _with_constrained_costs(self, observation: np.ndarray, signal: np.ndarray) -> np.ndarray:
        """Under a limit on the tail, each step's cost becomes its share of the constraint's statistic."""
        if self.constraint.statistic.kind == "mean":
            return signal
        assert self.spec.budget
        cost = self.constraint.statistic.of_steps(self.spec.budget.spent_in(observation), signal[:, COSTS])
        return np.column_stack([signal[:, REWARD], cost]).astype(np.float32)

    # Acting.

    @property
    def warming_up(self) -> bool:
        return self.history.scheduled_steps <= self.config.warmup_steps

    @torch.inference_mode()
    def random_actions(self, observation: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Uniformly random actions, made from [env, action] of standard normal noise."""
        output = uniform(torch.from_numpy(noise)).atanh()
        return self.actor.squash(self.actor.masked(output, torch.from_numpy(observation))).numpy()

    def explore(self, observation: np.ndarray, state: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The actor's exploring actions for raw observations, and its next state."""
        noise = self.exploration_noise(noise)
        if self.kernels:
            return self.kernels.choose_actions(observation, noise), state
        with torch.inference_mode():
            action, next_state = self.actor.act(
                *(torch.from_numpy(part).to(self.device) for part in (observation, state, noise))
            )
        # A view would keep the states of all earlier steps alive.
        return action.numpy(force=True), next_state.numpy(force=True).copy()

    def exploration_noise(self, normal: np.ndarray) -> np.ndarray:
        """The noise that the actor explores with in one step, made from [env, action] of standard normal noise."""
        return normal

    def observe(self, transition: Transition) -> Transition:
        """Sees each step that is taken, and returns it as replay is to hold it."""
        return transition

    # What changes once an epoch.

    def begin_epoch(self) -> None:
        compiled = vars(type(self)).get("compiled_update")
        self.kernels = compiled(self) if compiled and compiled.covers(self) else None
        self._weigh_signals()
        for column in "Loss/Value", "Loss/Pi":  # So that the log has these columns during the warm-up too.
            self.log(column, math.nan, count=0)

    def end_epoch(self) -> None:
        self._weigh_signals()  # So that the log shows the new multiplier.
        self.log("Updates", self.critic_optimiser.steps)

    def _weigh_signals(self) -> None:
        """Sets the weights of `lagrangian`. Those of the costs turn λ from the task's units into the critics'."""
        agents, scales = self.spec.num_rewards, self.signal_scale.scale.numpy().copy()
        scales[:agents] = scales[:agents].mean()
        self._signal_units = scales if self.config.scale_rewards else np.ones_like(scales)
        self._price_units = self._signal_units[agents:] / self._signal_units[REWARD]
        weights = torch.ones(self._signal_columns.shape)
        if multiplier := self.multiplier:
            multiplier.express_in(scales[agents - 1 :])
            if self.config.scale_costs:
                self._price_units = self._price_units / scales[agents:]
            if not isinstance(multiplier, PriceCurve):
                price = multiplier.price if isinstance(multiplier, PriceMultiplier) else multiplier.value
                weights[COSTS] = -torch.tensor(price * self._price_units)[:, None]
        self._signal_weights, self._weights_of_any_row = weights.to(self.device)[..., None], weights.numpy()

    def signal_weights(self, observation: np.ndarray) -> np.ndarray:
        """[signal, row]: one agent's weights in `lagrangian`. If all rows have the same price, there is one column."""
        if not isinstance(self.multiplier, PriceCurve):
            return self._weights_of_any_row
        price = self.multiplier.price_of(observation) * self._price_units
        return np.array([np.ones_like(price), -price], dtype=np.float32)

    def update_statistics(self, transitions: list[Transition]) -> None:
        """Collective. Adds steps to the statistics that normalise the observations and scale the signals."""
        if not transitions:
            return
        observations = np.concatenate([transition.observation for transition in transitions])
        signals = np.concatenate([transition.signal for transition in transitions])
        signals = self._with_constrained_costs(observations, signals)
        self.signal_scale.update(signals[:, : len(self.signal_scale.mean)], self.group)
        if self.config.standardize_obs:
            self.actor.update_normaliser(torch.from_numpy(observations), self.group)
        self._weigh_signals()

    # Building.

    def build(self) -> None:
        agents, costs = self.spec.num_rewards, self.constraint.num_learned_costs
        self.update_number = 0
        """The number of the present update in the run, counted from 1."""

        # For each [signal, agent], the column of a sample's signals that its critic learns. A team shares its costs.
        self._signal_columns = np.array([list(range(agents))] + [[agents + cost] * agents for cost in range(costs)])
        self._signal_columns_on_device = torch.from_numpy(self._signal_columns).to(self.device)
        self.signal_scale = self.add_state("signal_scale", SignalScale(agents + costs))
        self.critic = self.add_network("critic", self.make_critic(critics_per_agent=self.twins * (1 + costs)))
        self.critic_optimiser = self.add_optimiser("critic_optimiser", self.critic.parameters())
        self.actor_optimiser = self.add_optimiser("actor_optimiser", self.actor_parameters())
        self.critics = Critics(self.critic, self.critic_optimiser.flat, (self.twins, 1 + costs, agents))
        self._targets: list[TargetNetwork] = []
        self.add_target("target_critic", self.critics.target)
        self._weigh_signals()

    def make_critic(self, critics_per_agent: int) -> nn.Module:
        inputs = self.spec.observation_size + self.spec.actions.size
        return ActionCritic(make_critic_network(self.config, inputs, critics_per_agent, self.spec.images))

    def actor_parameters(self) -> Iterable[nn.Parameter]:
        """What `update_actor` moves."""
        return self.actor.parameters()

    def add_target_network(self, name: str, network: nn.Module, optimiser: Optimiser) -> nn.Module:
        """A copy of a method's own `network`, which `update_targets` moves and which is saved under `name`."""
        weights = [id(weight) for weight in network.parameters() if weight.requires_grad]
        if weights != [*map(id, optimiser.flat.parameters)][: len(weights)]:
            raise UsageError(f"The network that {name} trails must have the first parameters of its optimiser.")
        return self.add_target(name, TargetNetwork(network, optimiser.flat)).network

    def add_target(self, name: str, target: TargetNetwork) -> TargetNetwork:
        """Has `target` moved by `update_targets`, and saved under `name`."""
        self._targets.append(target)
        return self.add_state(name, target)

    @property
    def critic_layout(self) -> tuple[int, ...]:
        return self.critics.layout


def weighted_mean(losses: Tensor, sample: Sample) -> Tensor:
    """The mean of `losses`, whose last axis is the sample's rows, with prioritised replay's importance weights."""
    return (losses if sample.weight is None else losses * sample.weight).mean()


def _torch_noise(rows: int) -> Noise:
    return lambda width: torch.randn(rows, width).numpy()
