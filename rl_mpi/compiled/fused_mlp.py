"""A whole multilayer perceptron as one node of torch's autograd graph, for the updates whose losses are in torch.

For networks as small as those of RL, the overhead of each node in the graph costs more than its arithmetic.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_mpi.compiled.mlp import NumpyMLP


class FusedMLP(torch.autograd.Function):
    """Runs a `NumpyMLP` as one differentiable torch function.

    `plain` computes the same network with ordinary torch operations. The backward pass uses it when a second derivative
    is needed, as it is for a Fisher-vector product.
    """

    @staticmethod
    def forward(
        ctx: Any, plain: Callable[[Tensor], Tensor], layers: NumpyMLP, x: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.plain = plain
        ctx.layers = layers
        ctx.trace = layers.forward(x.numpy())
        ctx.save_for_backward(x, *parameters)
        return torch.from_numpy(layers.output(ctx.trace))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if torch.is_grad_enabled():  # The caller passed create_graph=True, to differentiate the gradient again.
            wanted = [tensor for tensor, need in zip(saved, needed, strict=True) if need]
            found = iter(torch.autograd.grad(ctx.plain(saved[0]), wanted, upstream, create_graph=True))
            return None, None, *(next(found) if need else None for need in needed)

        x, *parameters = saved
        into = [np.empty_like(array) for array in ctx.layers.parameters] if any(needed[1:]) else None
        gradient = np.array(upstream.numpy(), ndmin=3, order="C")
        of_input = ctx.layers.backward(ctx.trace, gradient, into=into, inputs=slice(None) if needed[0] else None)
        if needed[0]:  # An input without a member axis was shared by all members, so their gradients add up.
            of_input = torch.from_numpy(of_input if x.dim() == 3 else of_input.sum(axis=0))
        if into is None:
            return None, None, of_input, *[None] * len(parameters)
        pairs = zip(into, parameters, strict=True)
        return None, None, of_input, *(torch.from_numpy(array.reshape(like.shape)) for array, like in pairs)
