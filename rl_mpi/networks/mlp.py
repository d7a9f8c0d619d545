"""Multi-layer perceptrons, alone and side by side."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal["tanh", "relu", "elu", "silu", "softplus", "sigmoid", "identity"]
Initialisation = Literal["orthogonal", "xavier_uniform", "xavier_normal", "kaiming_uniform"]

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "elu": functional.elu,
    "silu": functional.silu,
    "softplus": functional.softplus,
    "sigmoid": torch.sigmoid_,
    "identity": lambda x: x,
}
_INITIALISERS: dict[Initialisation, Callable[[Tensor], Tensor]] = {
    "orthogonal": nn.init.orthogonal_,
    "xavier_uniform": nn.init.xavier_uniform_,
    "xavier_normal": nn.init.xavier_normal_,
    "kaiming_uniform": lambda weight: nn.init.kaiming_uniform_(weight, a=math.sqrt(5)),  # As nn.Linear.
}


class MLP(nn.Module):
    """Maps [row, input] to [row, output].

    With `members`, it is that many independent networks run as one batched product: [member, row, input], or
    [row, input] for all of them, to [member, row, output]. At these sizes a call costs more than its
    arithmetic, so several critics take little longer than one.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation,
        initialisation: Initialisation,
        *,
        output_gain: float = 1.0,
        members: int | None = None,
    ) -> None:
        super().__init__()
        self.members = members
        self._activation = _ACTIVATIONS[activation]
        self._layers: list[tuple[nn.Parameter, nn.Parameter]] = []  # A ParameterList is slow to iterate.
        for i, (inputs, outputs) in enumerate(pairwise(sizes)):
            draws = [_INITIALISERS[initialisation](torch.empty(outputs, inputs)).T for _ in range(members or 1)]
            weight = torch.stack(draws) * (output_gain if i == len(sizes) - 2 else 1)
            bias = torch.zeros(len(draws), 1, outputs)
            layer = (
                (nn.Parameter(weight), nn.Parameter(bias))
                if members
                else (nn.Parameter(weight[0]), nn.Parameter(bias[0]))
            )
            self.register_parameter(f"weight{i}", layer[0])
            self.register_parameter(f"bias{i}", layer[1])
            self._layers.append(layer)

    def features(self, x: Tensor) -> Tensor:
        """The activations of the last hidden layer."""
        for weight, bias in self._layers[:-1]:
            x = self._activation(self._affine(x, weight, bias))
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self._affine(self.features(x), *self._layers[-1])

    def _affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if self.members is None:
            return torch.addmm(bias, x, weight)
        return torch.baddbmm(bias, x if x.dim() == 3 else x.expand(self.members, -1, -1), weight)
