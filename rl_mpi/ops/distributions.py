"""Action distributions, without the argument checks that make `torch.distributions` slow in a hot loop.

Sampling takes standard normal noise as an argument, so that the caller decides how the noise is seeded.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from typing import Protocol, Self

import torch
from torch import Tensor
from torch.nn.functional import mse_loss, softplus

MASKED_LOGIT = -1e9
"""The logit of a forbidden option. Its probability is exactly 0. Unlike -inf, it gives 0 when multiplied by 0."""


class Distribution(Protocol):
    """A batch of action distributions, one for each row.

    Actions have the shape [row, entry]. Log densities, entropies and divergences have the shape [row].
    """

    def mode(self) -> Tensor:
        """Returns the most likely action."""

    def sample(self, noise: Tensor) -> Tensor:
        """Returns a random action, made from standard normal `noise` that has the shape of the actions."""

    def log_prob(self, action: Tensor) -> Tensor: ...

    def entropy(self) -> Tensor: ...

    def kl(self, other: Self) -> Tensor:
        """Returns the Kullback-Leibler divergence KL(self || other)."""

    def whitened(self) -> Tensor:
        """Returns the distribution's parameters, as [row, number], scaled so that their Fisher matrix is the identity.

        A small change d in them has a KL divergence of |d|^2 / 2. So if J is their Jacobian with respect to the
        policy's weights, the policy's Fisher matrix is J^T J, which is how the trust-region algorithms multiply by it.
        """

    def __getitem__(self, rows: Tensor) -> Self:
        """Returns the distributions at the indices `rows`."""

    def reshape_rows(self, *shape: int) -> Self:
        """Returns the same distributions with their leading axes reshaped, for example from [row] to [time, env]."""


class Gaussian:
    """A normal distribution with a diagonal covariance.

    `mean` has the shape [row, entry]. `log_std` is [entry] if all rows share it, and otherwise [row, entry].
    """

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.log_std.exp(), noise)

    def log_prob(self, action: Tensor) -> Tensor:
        offset = self.log_std.sum(-1) + self.mean.shape[-1] * math.log(2 * math.pi) / 2
        squares = mse_loss(self.mean, action, reduction="none")  # (mean - action)^2
        precision = (-2 * self.log_std).exp()
        # In the usual case, where all rows share log_std, one fused operation computes the formula of the last line.
        if squares.dim() == 2 and precision.dim() == 1 and len(squares):
            return torch.addmv(offset, squares, precision, beta=-1, alpha=-0.5)
        return -0.5 * (squares * precision).sum(-1) - offset

    def entropy(self) -> Tensor:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(-1).expand(self.mean.shape[:-1])

    def kl(self, other: Self) -> Tensor:
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) / other.log_std.exp()
        return (0.5 * (z * z + torch.expm1(2 * log_ratio)) - log_ratio).sum(-1)

    def whitened(self) -> Tensor:
        spread = (math.sqrt(2) * self.log_std).expand_as(self.mean)
        return torch.cat([self.mean * (-self.log_std.detach()).exp(), spread], dim=-1)

    def __getitem__(self, rows: Tensor) -> Self:
        log_std = self.log_std if self.log_std.dim() == 1 else self.log_std.index_select(0, rows)
        return type(self)(self.mean.index_select(0, rows), log_std)

    def reshape_rows(self, *shape: int) -> Self:
        mean = self.mean.reshape(*shape, self.mean.shape[-1])
        return type(self)(mean, self.log_std if self.log_std.dim() == 1 else self.log_std.reshape(mean.shape))


class Categorical:
    """One categorical distribution, or several independent ones, whose logits lie side by side on the last axis.

    `choices` gives the number of options of each. By default, all the logits belong to a single choice. An action is
    the choices' one-hot vectors side by side, so that every kind of action is a vector of floats.
    """

    def __init__(self, logits: Tensor, choices: Sequence[int] = ()) -> None:
        self.log_probs = per_choice(torch.log_softmax, logits, choices)
        self._choices = choices

    def mode(self) -> Tensor:
        return one_hot_argmax(self.log_probs, self._choices)

    def sample(self, noise: Tensor) -> Tensor:
        return one_hot_argmax(self.log_probs + gumbel(noise), self._choices)

    def log_prob(self, action: Tensor) -> Tensor:
        return (self.log_probs * action).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def whitened(self) -> Tensor:
        return self.log_probs * (self.log_probs.detach() / 2).exp()

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(self.log_probs.index_select(0, rows), self._choices)

    def reshape_rows(self, *shape: int) -> Self:
        reshaped = copy(self)  # The constructor would normalise the log-probabilities again.
        reshaped.log_probs = self.log_probs.reshape(*shape, self.log_probs.shape[-1])
        return reshaped


def squashed_sample(policy: Gaussian, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the tanh of a sample, [row, entry], and its log density, [row] (Haarnoja et al., 2018, eq. 21).

    Gradients flow through both.
    """
    raw = policy.sample(noise)
    # This is log(1 - tanh(raw)^2), in a form that does not round to log(0) when raw is large.
    log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))
    return raw.tanh(), -(0.5 * (noise * noise + math.log(2 * math.pi)) + policy.log_std + log_slope).sum(-1)


def gumbel_softmax(logits: Tensor, noise: Tensor, choices: Sequence[int], *, temperature: float) -> Tensor:
    """Returns a one-hot sample with the gradient of its softmax: the straight-through estimator (Jang et al., 2017)."""
    scores = (logits + gumbel(noise)) / temperature
    soft = per_choice(torch.softmax, scores, choices)
    return one_hot_argmax(scores.detach(), choices) + (soft - soft.detach())


def gumbel(normal: Tensor) -> Tensor:
    """Turns standard normal noise into standard Gumbel noise, by mapping each quantile to the same quantile."""
    return -(-torch.special.log_ndtr(normal)).log()


def one_hot_argmax(scores: Tensor, choices: Sequence[int]) -> Tensor:
    """Returns a tensor like `scores`, with 1 at the highest score of each choice and 0 elsewhere."""

    def one_hot(part: Tensor, dim: int) -> Tensor:
        return torch.zeros_like(part).scatter_(dim, part.argmax(dim, keepdim=True), 1.0)

    return per_choice(one_hot, scores, choices)


def per_choice(function: Callable[[Tensor, int], Tensor], scores: Tensor, choices: Sequence[int]) -> Tensor:
    """Applies `function(scores, dim)` to the options of each choice, which lie side by side on the last axis."""
    if len(choices) < 2:
        return function(scores, -1)
    return torch.cat([function(part, -1) for part in scores.split(list(choices), dim=-1)], dim=-1)
