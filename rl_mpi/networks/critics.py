"""The critic of a single agent's actions."""

import torch
from torch import Tensor, nn


class ActionCritic(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, normalised: Tensor, action: Tensor) -> Tensor:
        return self.body(torch.cat([normalised, action], dim=1))
