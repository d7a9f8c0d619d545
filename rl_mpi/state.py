"""What it takes to be part of a checkpoint."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import numpy as np
import torch

State = dict[str, Any]
"""Nested dicts and lists of tensors, numbers and strings: what `torch.load(weights_only=True)` reads."""


class Stateful(Protocol):
    def state_dict(self) -> State: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> object: ...


class SavedAttributes:
    """Saves and restores the attributes named in `saved`: arrays, tensors and plain values."""

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> State:
        values = {name: getattr(self, name) for name in self.saved}
        return {name: torch.tensor(v) if isinstance(v, np.ndarray) else v for name, v in values.items()}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        for name in self.saved:
            value = state[name].clone() if isinstance(state[name], torch.Tensor) else state[name]
            setattr(self, name, value.numpy() if isinstance(getattr(self, name), np.ndarray) else value)
