"""Policy losses, one value a sample. `ratio` is the new policy's probability over the old one's."""

import math

import torch
from torch import Tensor


def surrogate(ratio: Tensor, advantage: Tensor) -> Tensor:
    """-ratio A: the importance-weighted estimate of the return lost against the old policy."""
    return -ratio * advantage


def clipped_surrogate(ratio: Tensor, advantage: Tensor, *, clip: float) -> Tensor:
    """-min(ratio A, clip(ratio, 1 - clip, 1 + clip) A) (Schulman et al., 2017, eq. 7)."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def target_ratio(log_prob: Tensor, behaviour: Tensor, target: Tensor, *, cap: float) -> Tensor:
    """min(mu / T, cap) pi / mu, from the log-probabilities of pi, mu and T (Luo et al., 2020, section 3.1)."""
    return (log_prob - torch.maximum(target, behaviour - math.log(cap))).exp()


def overshoot(mean: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The squared distance from each row of `mean` to the box between `low` and `high`."""
    beyond = mean - mean.detach().clamp(low, high)
    return (beyond * beyond).sum(-1)
