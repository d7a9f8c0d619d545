"""Taking apart the batched values of a Gymnasium vector environment."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from rl_mpi.envs.values import as_numbers, shown
from rl_mpi.errors import UsageError


def first_tensor(value: Any) -> torch.Tensor | None:
    """Returns a torch tensor that is or lies within a batched observation, or None if there is none."""
    if isinstance(value, Mapping | tuple):
        found = map(first_tensor, value.values() if isinstance(value, Mapping) else value)
        return next((tensor for tensor in found if tensor is not None), None)
    return value if isinstance(value, torch.Tensor) else None


def as_column(value: Any, size: int, what: str) -> np.ndarray:
    """Returns a reward or a flag with one number for each of `size` environments."""
    array = as_numbers(value)
    if array is None or array.size != size:
        raise UsageError(f"step() gave {shown(value)} as {what}. A vector of {size} environments needs one for each.")
    return array.reshape(size)


def observation_at(batch: Any, row: int) -> Any:
    """Returns one environment's part of batched observations, with arrays in place of tensors."""
    if isinstance(batch, Mapping):
        return {key: observation_at(part, row) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(observation_at(part, row) for part in batch)
    return as_numbers(batch[row]) if isinstance(batch, torch.Tensor) else batch[row]


def split_info(info: Any, size: int, keys: Collection[str] | None = None) -> list[dict[Any, Any]]:
    """Returns a dict for each environment, with the given `keys` or by default with all.

    In Gymnasium's format, `info[key]` has a value for each environment, and `info["_" + key]` marks those that count.
    An entry that is not batched holds for all environments. A list with a dict for each environment is read too.
    """
    if isinstance(info, list | tuple | np.ndarray) and len(info) == size:
        return [dict(own or {}) for own in info]
    info = {} if info is None else info
    if not isinstance(info, Mapping):
        raise UsageError(f"The vector environment gave {shown(info)} as the info, which must be a dict.")
    infos: list[dict[Any, Any]] = [{} for _ in range(size)]
    for key, batch in info.items():
        is_marker = isinstance(key, str) and key.startswith("_") and key[1:] in info
        if is_marker or (keys is not None and key not in keys):
            continue
        values, marker = _values(batch, size), info.get(f"_{key}")
        for row in range(size) if marker is None else np.flatnonzero(as_column(marker, size, f"_{key}")):
            infos[row][key] = values[row]
    return infos


def _values(batch: Any, size: int) -> Any:
    if isinstance(batch, Mapping):
        return split_info(batch, size)
    if not isinstance(batch, list | tuple) and (array := as_numbers(batch)) is not None:
        batch = array.tolist() if array.shape == (size,) else array
    is_batched = isinstance(batch, list | tuple) or (isinstance(batch, np.ndarray) and batch.ndim > 0)
    return batch if is_batched and len(batch) == size else [batch] * size
