"""A stand-in for a GPU, which computes on the CPU but fails wherever CUDA would for mixing two devices.

A tensor is "on the GPU" if its storage has been marked. It then reports the device cuda:0, refuses to become a NumPy
array or to be pickled, and refuses to meet an unmarked tensor in any operation that CUDA does not allow that for.
"""

from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _marked(tensor, is_on_gpu):
    tensor.untyped_storage().on_gpu = is_on_gpu
    return tensor


def _tensors(nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


class _Operations(TorchDispatchMode):
    """Checks the inputs of every operation, those of backward passes too, and marks its results."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        inputs = _tensors((args, kwargs))
        uses_gpu = any(map(on_gpu, inputs))
        checked = inputs
        if func.overloadpacket in _INDEXING:  # The indices of a tensor on the GPU may be on either device.
            checked = _tensors((args[0], args[2:]))
        checked = [tensor for tensor in checked if not hasattr(tensor.untyped_storage(), "fits_anywhere")]
        if uses_gpu and func.overloadpacket is not aten.copy_:
            # A single number on the CPU may be an argument of most operations, but it cannot take their result.
            is_strict = func.overloadpacket in (aten.cat, aten.stack)
            strays = [
                tensor for tensor in checked if not on_gpu(tensor) and (is_strict or (tensor.dim() and tensor.numel()))
            ]
            if strays or (func._schema.is_mutable and not on_gpu(inputs[0])):
                raise RuntimeError(f"Expected all tensors to be on the same device, in {func}.")
        result = func(*args, **(kwargs or {}))
        old = {id(tensor.untyped_storage()) for tensor in inputs}
        for tensor in _tensors(result):
            if not inputs and torch._C._current_graph_task_id() != -1:
                # Autograd makes its zeros on the device of the gradient, which is not known here.
                tensor.untyped_storage().fits_anywhere = True
                _marked(tensor, tensor.dim() > 0)
            elif uses_gpu and id(tensor.untyped_storage()) not in old:
                _marked(tensor, True)
        return result


class _Factories(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kwargs.get("device") and torch.device(kwargs["device"]).type == "cuda":
            return _marked(func(*args, **kwargs | {"device": CPU}), True)
        return func(*args, **kwargs)


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, to_gpu):
        context.to_gpu = to_gpu
        return _marked(tensor.clone(), to_gpu)

    @staticmethod
    def backward(context, gradient):
        return _Transfer.apply(gradient, not context.to_gpu), None


def _patch_tensors(patch):
    real = {name: getattr(Tensor, name) for name in ("to", "numpy", "new_tensor", "__deepcopy__", "__reduce_ex__")}

    def to(self, *args, **kwargs):
        if args and isinstance(args[0], Tensor):
            device, dtype = args[0].device, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        tensor = real["to"](self, dtype) if dtype else self
        stays = device is None or (device.type == "cuda") == on_gpu(self)
        return tensor if stays else _Transfer.apply(tensor, device.type == "cuda")

    def numpy(self, *, force=False):
        if on_gpu(self) and not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        array = real["numpy"](self, force=force)
        return array.copy() if on_gpu(self) else array

    def reduce(self, protocol):
        assert not on_gpu(self), "A tensor on the GPU was saved, or sent to another rank."
        return real["__reduce_ex__"](self, protocol)

    members = {
        "to": to,
        "cpu": lambda self: to(self, CPU),
        "numpy": numpy,
        "new_tensor": lambda self, data: _marked(real["new_tensor"](self, data), on_gpu(self)),
        "__deepcopy__": lambda self, memo: self.clone() if on_gpu(self) else real["__deepcopy__"](self, memo),
        "__reduce_ex__": reduce,
        "device": property(lambda self: GPU if on_gpu(self) else CPU),
        "is_cpu": property(lambda self: not on_gpu(self)),
    }
    for name, member in members.items():
        patch.setattr(Tensor, name, member)


@contextmanager
def stand_in_gpu():
    with pytest.MonkeyPatch.context() as patch, _Factories(), _Operations():
        _patch_tensors(patch)
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(torch.cuda, "set_device", lambda _: None)
        yield
