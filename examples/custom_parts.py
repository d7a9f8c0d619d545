"""A critic loss, a replay buffer, a multiplier and a callback, with one of torch's optimisers.

    rl-mpi train --alg td3-lag --env SafetyFuel-v0 --total-steps 1e4 --optimizer torch.optim:AdamW \\
        --critic-loss custom_parts:log_cosh --replay custom_parts:Recent --multiplier custom_parts:BangBang \\
        --callback custom_parts:good_enough
"""

import numpy as np
from torch.nn.functional import softplus

from rl_mpi.extend import Multiplier, Replay


def log_cosh(error):
    return error + softplus(-2 * error) - np.log(2)


class Recent(Replay):
    """Draws newer transitions more often."""

    def sample(self, count, rng):
        steps = self.held.start + (len(self.held) * np.sqrt(rng.random(count))).astype(int)
        items = self.items_at(steps)
        return self.read(items[np.arange(count), rng.integers(items.shape[1], size=count)])


class BangBang(Multiplier):
    """Steps of one size, up or down."""

    def update(self, costs):
        self.value = np.maximum(self.value + 0.1 * np.sign(costs.mean(axis=0) - self.target), 0)


def good_enough(row):
    return row["EpRet/Mean"] > 9 and row["EpCosts/Mean"] < 5
