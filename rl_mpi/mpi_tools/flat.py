"""Parameters and gradients as views of one buffer, so that either crosses ranks in one message."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rl_mpi.mpi_tools.group import Group


class FlatParameters:
    """Moves those `parameters` that learn into `values`, and their gradients into `gradient`."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.values = torch.cat([p.detach().flatten() for p in self.parameters])
        self._message = torch.zeros(len(self.values) + 1, dtype=self.values.dtype)  # Gradient, then count.
        self._message_array = self._message.numpy()
        self.gradient = self._message[:-1]
        sizes = [p.numel() for p in self.parameters]
        for parameter, value, gradient in zip(
            self.parameters, self.values.split(sizes), self.gradient.split(sizes), strict=True
        ):
            parameter.data = value.view_as(parameter)
            parameter.grad = gradient.view_as(parameter)

    def broadcast(self, group: Group) -> None:
        group.broadcast_in_place(self.values.numpy())

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """What is computed within takes the parameters as constants, which spares the work on their gradients."""
        for parameter in self.parameters:
            parameter.requires_grad = False
        try:
            yield
        finally:
            for parameter in self.parameters:
                parameter.requires_grad = True

    def mean_gradient(self, loss: Tensor, count: float, group: Group, *, keep: bool = False) -> Tensor:
        """Fills `gradient` with that of the loss over all ranks' samples; `loss` is a mean over `count`.

        With `keep`, the loss's graph can be used again.
        """
        self.gradient.zero_()
        if count:
            loss.backward(inputs=self.parameters, retain_graph=keep)
        if group.size > 1:
            message = self._message_array
            message[-1] = 1
            message *= count
            group.sum_in_place(message)
            message /= message[-1]
        return self.gradient
