"""A whole MLP as one node of torch's graph, with BLAS products and a backward pass written out.

At these sizes each node of the graph costs more than its arithmetic. Losses stay in plain torch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_mpi.networks.kernels import IDENTITY, activate, pull_back

Layers = list[tuple[np.ndarray, np.ndarray]]
"""Weights [member, input, output] and biases [member, 1, output]."""


def as_layers(parameters: Sequence[Tensor]) -> Layers:
    """Views, which follow the parameters as they learn."""
    arrays = [parameter.detach().numpy() for parameter in parameters]
    arrays = arrays if arrays[0].ndim == 3 else [array[None] for array in arrays]
    return list(zip(arrays[::2], arrays[1::2], strict=True))


def activations(x: np.ndarray, layers: Layers, kind: int) -> list[np.ndarray]:
    """`x`, and then the output of each layer."""
    outputs = [x]
    for number, (weight, bias) in enumerate(layers, start=1):
        outputs.append(outputs[-1] @ weight)
        activate(outputs[-1], bias, kind if number < len(layers) else IDENTITY)
    return outputs


class FusedMLP(torch.autograd.Function):
    """`plain` is the same function in torch, which serves whoever needs a second derivative."""

    @staticmethod
    def forward(ctx: Any, plain: Callable[[Tensor], Tensor], kind: int, x: Tensor, *parameters: Tensor) -> Tensor:
        ctx.plain, ctx.kind, ctx.layers = plain, kind, as_layers(parameters)
        ctx.save_for_backward(x, *parameters)
        *ctx.inputs, output = activations(x.detach().numpy(), ctx.layers, kind)
        return torch.from_numpy(output if parameters[0].dim() == 3 else output[0])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if torch.is_grad_enabled():
            wanted = [tensor for tensor, need in zip(saved, needed, strict=True) if need]
            found = iter(torch.autograd.grad(ctx.plain(saved[0]), wanted, upstream, create_graph=True))
            return None, None, *(next(found) if need else None for need in needed)

        gradient = np.array(upstream.numpy(), ndmin=3, order="C")
        output, kind = gradient, IDENTITY
        gradients: list[np.ndarray | None] = []
        for (weight, _), x in zip(reversed(ctx.layers), reversed(ctx.inputs), strict=True):
            bias_gradient = pull_back(gradient, output, kind)
            gradients += [bias_gradient, x.swapaxes(-1, -2) @ gradient] if any(needed[1:]) else [None, None]
            if x is not ctx.inputs[0] or needed[0]:
                gradient, output, kind = _through(weight, gradient), x, ctx.kind
        gradients.append(None if not needed[0] else gradient if saved[0].dim() == 3 else gradient.sum(axis=0))
        pairs = zip(reversed(gradients), saved, strict=True)
        return None, None, *(None if g is None else torch.from_numpy(g.reshape(like.shape)) for g, like in pairs)


def _through(weight: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    # NumPy does not hand a product over a single column to BLAS, and is slow at it.
    return gradient * weight.swapaxes(1, 2) if weight.shape[2] == 1 else gradient @ weight.swapaxes(1, 2)
