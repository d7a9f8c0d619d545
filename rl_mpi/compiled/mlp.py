"""The forward and backward passes of a multilayer perceptron (MLP), written out without autograd.

The matrix products are NumPy's, and the bias and the activation are compiled kernels.
"""

from collections.abc import Collection, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from torch import Tensor

from rl_mpi.compiled.kernels import IDENTITY, activate, backprop_activation, outer

Trace = list[np.ndarray]
"""A network's input, and then the output of each of its layers."""


class NumpyMLP:
    """An MLP that computes in NumPy, on views that share memory with its torch parameters and so follow each update.

    Arrays have the shape [member, row, unit]. A member is one network of an ensemble, a row is one sample, and a unit
    is one neuron of a layer. An input of the shape [row, unit] goes to all members. `kind` is the activation of the
    hidden layers, as a value of `kernels.ACTIVATIONS`.
    """

    def __init__(self, kind: int) -> None:
        self._kind = kind
        self._addresses: list[int] = []

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy starts without views, because a copied view would no longer share memory with any parameter.
        return NumpyMLP, (self._kind,)

    def view_parameters(self, parameters: Collection[Tensor]) -> None:
        """Makes views of `parameters`, which are the weight and then the bias of each layer.

        The views are made again only if the parameters have moved in memory, as they do when an optimiser puts them
        into its flat buffer.
        """
        addresses = [parameter.data_ptr() for parameter in parameters]
        if addresses == self._addresses:
            return
        self._addresses = addresses
        self._offsets = [int(parameter.storage_offset()) for parameter in parameters]
        arrays = [parameter.detach().numpy() for parameter in parameters]
        # Indexing a result with this drops the member axis again if the network is not an ensemble.
        self._members = 0 if arrays[0].ndim == 2 else slice(None)
        self.parameters = [np.array(array, ndmin=3, copy=False) for array in arrays]
        weights, biases = self.parameters[::2], self.parameters[1::2]
        activations = [self._kind] * (len(weights) - 1) + [IDENTITY]
        self._layers = list(zip(weights, biases, activations, strict=True))

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        """Returns a view for each parameter, of a vector that is laid out like the flat buffer which holds them."""
        parts = zip(self._offsets, self.parameters, strict=True)
        return [flat[offset : offset + parameter.size].reshape(parameter.shape) for offset, parameter in parts]

    def first_members(self, count: int) -> Self:
        """Returns the ensemble of only the first `count` members."""
        smaller = copy(self)
        vars(smaller).update(vars(self))
        smaller._layers = [(weight[:count], bias[:count], kind) for weight, bias, kind in self._layers]
        return smaller

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Returns the network's output, without a member axis if the network is not an ensemble."""
        return self.output(self.forward(x))

    def output(self, trace: Trace) -> np.ndarray:
        return trace[-1][self._members]

    def forward(self, x: np.ndarray) -> Trace:
        trace = [x]
        for weight, bias, kind in self._layers:
            x = x @ weight
            activate(x, bias, kind)
            trace.append(x)
        return trace

    def backward(
        self, trace: Trace, gradient: np.ndarray, *, into: Sequence[np.ndarray] | None, inputs: slice | None = None
    ) -> Any:
        """Backpropagates the `gradient` of a loss with respect to the network's output, as [member, row, unit].

        The gradient of each parameter is written `into` its array, if those are given. If `inputs` selects some columns
        of the input, their gradient is returned, for each member.
        """
        for layer in range(len(self._layers) - 1, -1, -1):
            weight, _, kind = self._layers[layer]
            bias_gradient = backprop_activation(gradient, trace[layer + 1], kind)
            if into:
                np.matmul(trace[layer].swapaxes(-1, -2), gradient, out=into[2 * layer])
                into[2 * layer + 1][...] = bias_gradient
            if layer == 0:
                return None if inputs is None else gradient @ weight[:, inputs].swapaxes(1, 2)
            gradient = outer(gradient, weight) if weight.shape[2] == 1 else gradient @ weight.swapaxes(1, 2)
        return None

    def directional_derivative(self, trace: Trace, direction: Sequence[np.ndarray]) -> np.ndarray:
        """Returns J v, where J is the Jacobian of the output by the parameters, and v is `direction`."""
        change: Any = None
        for layer, (weight, _, kind) in enumerate(self._layers):
            from_weights = trace[layer] @ direction[2 * layer]
            activate(from_weights, direction[2 * layer + 1], IDENTITY)
            change = np.add(from_weights, change @ weight, out=from_weights) if layer else from_weights
            backprop_activation(change, trace[layer + 1], kind)  # This multiplies by the activation's slope.
        return change
