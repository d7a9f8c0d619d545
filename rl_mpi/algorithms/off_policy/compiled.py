"""The compiled updates of DDPG, TD3 and SAC, in the same three steps as the torch updates, and their acting.

An algorithm's own file defines its update. These classes compute the same gradients without autograd, which makes a
whole run several times as fast, and the tests hold the two together. No other algorithm gains enough from a second
form.
"""

import math
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from rl_mpi.core.devices import CPU
from rl_mpi.errors import UsageError
from rl_mpi.experience.replay import Sample
from rl_mpi.kernels import updates
from rl_mpi.mpi_tools import Metrics
from rl_mpi.networks.mlp import MLP
from rl_mpi.ops.distributions import gumbel
from rl_mpi.optim.optimisers import Optimiser, TorchOptimiser, require_finite_loss


class Rows(NamedTuple):
    """A `Sample` as contiguous arrays, with normalised observations. `weight` is 1 for uniform replay."""

    observation: np.ndarray
    action: np.ndarray
    signal: np.ndarray
    discount: np.ndarray
    next_observation: np.ndarray
    weight: np.ndarray
    items: np.ndarray
    num_rows: int


class CompiledOffPolicy(ABC):
    """The critics' step, and what the actors' steps share. An instance serves one epoch."""

    @classmethod
    def covers(cls, algorithm: Any) -> bool:
        """Whether there are kernels for the networks, the loss and the optimiser of `algorithm`."""
        config = algorithm.config
        if not config.compiled_update or algorithm.device != CPU or config.critic_loss:
            return False
        networks = algorithm.actor.body, algorithm.critic.body
        has_kernels = all(isinstance(network, MLP) and network.compiled() for network in networks)
        return has_kernels and not isinstance(algorithm.actor_optimiser, TorchOptimiser)

    def __init__(self, algorithm: Any) -> None:
        self.algorithm, self.config = algorithm, algorithm.config
        actor, critic = algorithm.actor.body.compiled(), algorithm.critic.body.compiled()
        self.actor, self.critic = actor.parts, critic.parts
        self._target_critic = algorithm.critics.target.network.body.compiled().parts
        self.actor_gradient = algorithm.actor_optimiser.flat.gradient.numpy()
        self.actor_gradients = actor.table_within(self.actor_gradient).layers
        self._critic_gradients = critic.table_within(algorithm.critic_optimiser.flat.gradient.numpy()).layers
        self.normalise = algorithm.actor.normaliser.on_arrays()
        self.actor_lr, self._critic_lr = self.config.pi_lr * algorithm.lr_scale, algorithm.scheduled_critic_lr
        self._widths = algorithm.spec.observation_size, algorithm.spec.actions.size, algorithm.critics.layout[1]
        self._huber_delta = float(self.config.huber_delta or math.inf)

    @abstractmethod
    def choose_actions(self, observation: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Returns the exploring actions for raw observations."""

    @abstractmethod
    def next_action(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Returns the action that the critics bootstrap from, and what is added to the reward's value of it."""

    @abstractmethod
    def update_actor(self, rows: Rows) -> Metrics:
        """Collective. Takes the actor's step."""

    def update(self, rows: Rows) -> Metrics:
        metrics = self.update_critics(rows)
        if self.algorithm.actor_is_due:
            metrics |= self.update_actor(rows)
        self.algorithm.update_targets()
        return metrics

    def make_batch(self, sample: Sample) -> Rows:
        """The parts of `sample` may be tensors or arrays."""
        observation, action, signal, discount, next_observation = map(np.ascontiguousarray, sample[:5])
        shapes = observation.shape, action.shape, signal.shape, discount.shape, next_observation.shape
        if shapes != (expected := _shapes(len(action), *self._widths)):  # The kernels check no bounds.
            raise UsageError(f"The parts of a sample have the shapes {shapes}, and must have {expected}.")
        signal = self.algorithm.learned_signals(observation, signal)
        observation, next_observation = self.normalise(observation), self.normalise(next_observation)
        weight = _filled(len(action), 1)
        if sample.weight is not None:
            weight = np.ascontiguousarray(sample.weight, np.float32).reshape(weight.shape)
        return Rows(observation, action, signal, discount, next_observation, weight, sample.items, len(action))

    def update_critics(self, rows: Rows) -> Metrics:
        networks = self.critic, self._target_critic, self._critic_gradients
        loss, errors = updates.critic_gradient(*networks, rows[:6], *self.next_action(rows), self._huber_delta)
        if "critic" not in self.config.freeze:
            _step(self.algorithm.critic_optimiser, loss, rows, self._critic_lr)
        if self.config.per_alpha:
            self.algorithm.note_errors(rows.items, errors[:, :, None])
        return {"Loss/Value": loss}


def _shapes(rows: int, features: int, actions: int, signals: int) -> tuple[tuple[int, int], ...]:
    return (rows, features), (rows, actions), (rows, signals), (rows, signals), (rows, features)


@lru_cache(maxsize=256)
def _filled(shape: Any, value: float) -> np.ndarray:
    """A constant array, which must not be changed."""
    return np.full(shape, value, np.float32)


def _step(optimiser: Optimiser, loss: float, rows: Rows, lr: float) -> None:
    """Collective. Takes one step along the optimiser's gradient, which the kernels have filled with that of `loss`."""
    require_finite_loss(loss, rows.num_rows)
    if not rows.num_rows:
        optimiser.flat.gradient.zero_()
    optimiser.step(count=rows.num_rows, lr=lr)


class CompiledDDPG(CompiledOffPolicy):
    def __init__(self, algorithm: Any) -> None:
        super().__init__(algorithm)
        self.target_actor = algorithm.target_actor.network.body.compiled().parts
        self.head, self._masked = algorithm.actor.head, algorithm.actor.masked_array
        self._edges = np.cumsum([0, *algorithm.spec.single_agent_actions.choices])
        self._head = self._edges, float(self.head.temperature), float(self.config.output_penalty)
        self._judge = self.critic

    def choose_actions(self, observation: np.ndarray, noise: np.ndarray) -> np.ndarray:
        shift = self._masked(gumbel(torch.from_numpy(noise)).numpy(), observation) if self.head.discrete else noise
        std = float(self.head.noise_std)
        return updates.deterministic_action(self.actor, self.normalise(observation), self._edges, shift, std, math.inf)

    def next_action(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        noise = self.target_noise(rows)
        action = updates.deterministic_action(self.target_actor, rows.next_observation, self._edges, *noise)
        return action, _filled(rows.num_rows, 0)

    def target_noise(self, rows: Rows) -> tuple[np.ndarray, float, float]:
        """Returns the noise on the target policy's action, its standard deviation and its bound."""
        return self._masked(_filled(rows.action.shape, 0), rows.next_observation), 0.0, 0.0

    def update_actor(self, rows: Rows) -> Metrics:
        algorithm, noise = self.algorithm, _filled((0, 0), 0)
        if self.head.discrete:
            noise = self._masked(gumbel(algorithm.normal_noise()).numpy(), rows.observation)
        networks = self.actor, self._judge, self.actor_gradients
        weights = rows.weight, algorithm.signal_weights(rows.observation)
        loss = updates.deterministic_actor_gradient(*networks, rows.observation, noise, *weights, self._head)
        _step(algorithm.actor_optimiser, loss, rows, self.actor_lr)
        return {"Loss/Pi": loss}


class CompiledTD3(CompiledDDPG):
    def __init__(self, algorithm: Any) -> None:
        super().__init__(algorithm)
        if not self.config.actor_follows_twins:  # The first members of the ensemble are the first twins.
            self._judge = self.critic[0], algorithm.critics.layout[1], self.critic[2]

    def target_noise(self, rows: Rows) -> tuple[np.ndarray, float, float]:
        if self.head.discrete:
            return super().target_noise(rows)
        noise = self.algorithm._draw_noise(rows.action.shape[1])
        return noise, float(self.config.target_noise), float(self.config.target_noise_clip)


class CompiledSAC(CompiledOffPolicy):
    @classmethod
    def covers(cls, algorithm: Any) -> bool:
        return not algorithm.spec.actions.discrete and super().covers(algorithm)

    def __init__(self, algorithm: Any) -> None:
        super().__init__(algorithm)
        self._log_temperature = algorithm.log_temperature[0].detach().numpy()

    @property
    def temperature(self) -> float:
        fixed = self.config.entropy_coef
        return math.exp(self._log_temperature) if fixed is None else float(fixed)

    def choose_actions(self, observation: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return updates.sac_action(self.actor, self.normalise(observation), noise)[0]

    def next_action(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        noise = self.algorithm._draw_noise(rows.action.shape[1])
        action, log_prob = updates.sac_action(self.actor, rows.next_observation, noise)
        return action, -self.temperature * log_prob

    def update_actor(self, rows: Rows) -> Metrics:
        algorithm = self.algorithm
        noise = algorithm._draw_noise(rows.action.shape[1])
        networks = self.actor, self.critic, self.actor_gradients
        weights = rows.weight, algorithm.signal_weights(rows.observation)
        loss, entropy, weight = updates.sac_actor_gradient(
            *networks, rows.observation, noise, *weights, self.temperature
        )

        # The log of the temperature is the last of the optimiser's parameters. Its loss is linear in it.
        slope = entropy - algorithm.target_entropy * weight if self.config.entropy_coef is None else 0.0
        self.actor_gradient[-1] = slope
        _step(algorithm.actor_optimiser, loss + slope * float(self._log_temperature), rows, self.actor_lr)
        return {"Loss/Pi": loss, "Entropy": entropy}
