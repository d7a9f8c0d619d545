"""Actors. An actor is all that it takes to turn an observation into an action, so it is what a saved policy holds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rl_mpi.envs.task import TaskSpec
from rl_mpi.networks.network import Network
from rl_mpi.networks.normalisers import ObservationNormaliser
from rl_mpi.ops.distributions import MASKED_LOGIT, Categorical, Distribution, Gaussian, gumbel, one_hot_argmax

Sampler = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]
"""From raw observations, the policy's state and the step's number in a rollout, to actions and the next state."""


class Actor(nn.Module, ABC):
    """A policy together with the statistics that normalise its observations."""

    state_size = 0
    """How many numbers the policy remembers from one step of an episode to the next."""

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__()
        self.mask_columns = spec.mask.columns if spec.mask else None
        size = spec.observation_size
        unchanged = self.mask_columns or slice(size - spec.has_position, size - spec.has_position)
        unchanged = slice(unchanged.start, unchanged.stop + spec.has_position)  # The position follows the mask.
        self.normaliser = ObservationNormaliser(size, spec.images, unchanged)

    def masked(self, logits: Tensor, observation: Tensor) -> Tensor:
        """`logits` without the options that the mask forbids. The `observation` may be raw or normalised."""
        if self.mask_columns is None:
            return logits
        return logits.masked_fill(observation[..., self.mask_columns] == 0, MASKED_LOGIT)

    def masked_array(self, logits: np.ndarray, observation: np.ndarray) -> np.ndarray:
        """`masked` in NumPy."""
        if self.mask_columns is None:
            return logits
        return np.where(observation[:, self.mask_columns] == 0, np.float32(MASKED_LOGIT), logits)

    def initial_state(self, rows: int) -> Tensor:
        """[row, number]: the policy's state at the start of an episode."""
        return torch.zeros(rows, self.state_size)

    def act(self, observation: Tensor, state: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Flat actions for rows of raw observations, and the policy's next state.

        `noise` is standard normal and is shaped like the actions. Without it, the action is deterministic.
        """
        return self.choose_action(observation, noise), state

    @abstractmethod
    def choose_action(self, observation: Tensor, noise: Tensor | None) -> Tensor:
        """`act` for a policy without memory."""


class ActorWrapper(Actor):
    """Changes what a trained `actor` is given or gives, by overriding `act`. The statistics stay with that actor."""

    def __init__(self, actor: Actor) -> None:
        nn.Module.__init__(self)
        self.actor, self.state_size = actor, actor.state_size

    def initial_state(self, rows: int) -> Tensor:
        return self.actor.initial_state(rows)

    def choose_action(self, observation: Tensor, noise: Tensor | None) -> Tensor:
        return self.act(observation, self.initial_state(len(observation)), noise)[0]


class StochasticActor(Actor):
    """The actor of the on-policy and actor-learner families. Calling it gives a distribution over actions."""

    def __init__(self, spec: TaskSpec, body: Network) -> None:
        super().__init__(spec)
        self.body = body
        self.state_size = body.state_size or self.state_size  # A subclass may have a state of its own.

    def forward(self, normalised: Tensor) -> Distribution:
        """The policy for normalised observations, which are [row, feature] or [time, env, feature]."""
        rows = normalised.flatten(end_dim=-2)
        policy = self.distribution(self.masked(self.body(rows), rows))
        return policy if normalised.dim() == 2 else policy.reshape_rows(*normalised.shape[:-1])

    @abstractmethod
    def distribution(self, output: Tensor) -> Distribution:
        """The distribution that the body's `output` stands for."""

    def act(self, observation: Tensor, state: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.body.state_size:
            return super().act(observation, state, noise)
        output, state = self.body.step(self.normaliser(observation), state)
        policy = self.distribution(self.masked(output, observation))
        return policy.mode() if noise is None else policy.sample(noise), state

    def choose_action(self, observation: Tensor, noise: Tensor | None) -> Tensor:
        policy = self(self.normaliser(observation))
        return policy.mode() if noise is None else policy.sample(noise)

    def sampler(self, noise: Tensor) -> Sampler:
        """`act` for a rollout with this [time, env, action] noise. It runs in NumPy, which is four times as fast."""
        normalise, body = self.normaliser.on_arrays(), self.body.step_on_arrays()
        output_noise = self.output_noise(noise).numpy()

        def sample_action(observation: np.ndarray, state: np.ndarray, time: int) -> tuple[np.ndarray, np.ndarray]:
            output, state = body(normalise(observation), state)
            return self.to_action(self.masked_array(output + output_noise[time], observation)), state

        return sample_action

    @abstractmethod
    def output_noise(self, noise: Tensor) -> Tensor:
        """What sampling adds to the body's output, given standard normal `noise`."""

    def to_action(self, noisy_output: np.ndarray) -> np.ndarray:
        return noisy_output

    @property
    def log_stds(self) -> list[Tensor]:
        """The logarithm of the standard deviation of each Gaussian in the policy."""
        return []

    @torch.no_grad()
    def move_std_towards(self, target: float, share: float) -> None:
        for log_std in self.log_stds:
            std = log_std.exp()
            log_std.copy_((std + share * (target - std)).log())

    @torch.no_grad()
    def clamp_std(self, low: float, high: float = math.inf) -> None:
        for log_std in self.log_stds:
            log_std.clamp_(math.log(low) if low else -math.inf, math.log(high))


class CategoricalActor(StochasticActor):
    """A softmax over each discrete choice. It samples by adding Gumbel noise to the logits and taking the largest."""

    def __init__(self, spec: TaskSpec, body: Network) -> None:
        super().__init__(spec, body)
        self._choices, self._options = spec.single_agent_actions.choices, np.arange(spec.actions.size)

    def distribution(self, output: Tensor) -> Categorical:
        return Categorical(output, self._choices)

    def output_noise(self, noise: Tensor) -> Tensor:
        return gumbel(noise)

    def to_action(self, noisy_output: np.ndarray) -> np.ndarray:
        if len(self._choices) > 1:
            return one_hot_argmax(torch.from_numpy(noisy_output), self._choices).numpy()
        return (noisy_output.argmax(axis=1)[:, None] == self._options).astype(np.float32)


class GaussianActor(StochasticActor):
    """A Gaussian whose standard deviation does not depend on the state. That is learned, or follows a schedule."""

    log_std: Tensor

    def __init__(self, spec: TaskSpec, body: Network, *, std: float, learned: bool) -> None:
        super().__init__(spec, body)
        self.log_std = make_log_std(spec.actions.size, std, learned=learned)

    def distribution(self, output: Tensor) -> Gaussian:
        # A copy, so that a distribution kept as the old policy does not move with the optimiser.
        return Gaussian(output, self.log_std.clone())

    def output_noise(self, noise: Tensor) -> Tensor:
        return self.log_std.detach().to(noise.device).exp() * noise

    @property
    def log_stds(self) -> list[Tensor]:
        return [self.log_std]


def make_log_std(size: int, std: float, *, learned: bool) -> Tensor:
    log_std = torch.full((size,), math.log(std))
    return nn.Parameter(log_std) if learned else nn.Buffer(log_std)
