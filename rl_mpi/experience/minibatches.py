"""Cutting a [time, env] batch into minibatches of single steps."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rl_mpi.core.devices import CPU


def shuffled_rows(
    streams: Sequence[np.random.Generator], steps: int, minibatches: int, device: torch.device = CPU
) -> list[Tensor]:
    """For one pass over a flattened batch of `steps` steps of each environment, the rows of each minibatch.

    Each environment shuffles its own steps with its own stream, and gives every minibatch the same share of them. So a
    minibatch holds the same steps however the environments are dealt to ranks.
    """
    times = np.stack([rng.permutation(steps) for rng in streams], axis=1)
    rows = torch.from_numpy(times * len(streams) + np.arange(len(streams))).to(device)
    return [part.flatten() for part in rows.tensor_split(minibatches)]
