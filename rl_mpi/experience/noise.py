"""Exploration noise for deterministic actors, shaped from standard normal noise so that it keeps its keys."""

import math
from typing import Literal

import torch
from torch import Tensor

NoiseKind = Literal["normal", "clipped_normal", "uniform", "ou"]


def uniform(normal: Tensor) -> Tensor:
    """Uniform on [-1, 1], quantile for quantile."""
    return torch.erf(normal / math.sqrt(2))


class ExplorationNoise:
    """[env, action] noise of mean 0 and, before any clipping, standard deviation 1.

    Only the `continuous` columns are shaped. The others pick discrete actions, and stay normal.
    """

    def __init__(self, kind: NoiseKind, envs: int, continuous: Tensor, *, clip: float, theta: float) -> None:
        self._kind, self._continuous, self._clip, self._theta = kind, continuous, clip, theta
        self.state = torch.zeros(envs, len(continuous))
        """Of the Ornstein-Uhlenbeck process: one for each environment and each action of each agent."""

    def __call__(self, normal: Tensor) -> Tensor:
        match self._kind:
            case "normal":
                return normal
            case "clipped_normal":
                shaped = normal.clamp(-self._clip, self._clip)
            case "uniform":
                shaped = math.sqrt(3) * uniform(normal)
            case "ou":
                kept = 1 - self._theta
                shaped = self.state.mul_(kept).add_(normal, alpha=math.sqrt(1 - kept**2))
        return torch.where(self._continuous, shaped, normal)

    def reset(self, ended: Tensor) -> None:
        self.state[ended] = 0
