"""Where tensors are kept."""

from copy import deepcopy
from typing import TypeVar

import torch
from torch import nn

CPU = torch.device("cpu")
Module = TypeVar("Module", bound=nn.Module)


def device_of(module: nn.Module) -> torch.device:
    return next((weight.device for weight in module.parameters()), CPU)


def module_on_cpu(module: Module) -> Module:
    """Returns `module` itself if it is on the CPU, and otherwise a copy that is."""
    return module if device_of(module) == CPU else deepcopy(module).to(CPU)
