"""A residual network for the actor and the critics.

rl-mpi train --alg ppo-lag --env SafetyRing-v0 --network custom_network:Residual --total-steps 1e5
"""

from torch import nn


class Residual(nn.Module):
    def __init__(self, inputs, outputs, width=64):
        super().__init__()
        self.entry = nn.Linear(inputs, width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.exit = nn.Linear(width, outputs)
        nn.init.zeros_(self.exit.weight)  # So that the policy starts in the middle of the action space.

    def forward(self, x):
        x = self.entry(x)
        return self.exit(x + self.block(x))
