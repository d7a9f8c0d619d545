"""Policy losses, one value a sample. `ratio` is the new policy's probability over the old one's."""

import torch
from torch import Tensor


def surrogate(ratio: Tensor, advantage: Tensor) -> Tensor:
    """-ratio A: the importance-weighted estimate of the return lost against the old policy."""
    return -ratio * advantage


def clipped_surrogate(ratio: Tensor, advantage: Tensor, *, clip: float) -> Tensor:
    """-min(ratio A, clip(ratio, 1 - clip, 1 + clip) A) (Schulman et al., 2017, eq. 7)."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
