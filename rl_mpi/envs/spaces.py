"""Converting between an environment's spaces and the flat float32 arrays that networks work on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rl_mpi.core.state import State
from rl_mpi.envs.values import as_numbers
from rl_mpi.errors import UsageError
from rl_mpi.kernels.jit import compiled


class ActionCodec:
    """Turns the flat actions that a network gives into actions of `space`.

    For a Box, a network's -1 and 1 stand for the bounds, and anything beyond them is clipped. A dimension that lacks a
    bound is not scaled. For a discrete space, the flat action has one entry for each option of each choice, and the
    option with the largest entry is taken.

    Attributes:
        discrete: Whether the space is Discrete, MultiDiscrete or MultiBinary.
        size: The number of entries in a flat action.
        bounded: Whether every dimension has both bounds.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space: Any = space
        self.choices = _choices(space)
        """How many options each discrete choice has. It is empty for a Box."""
        self.discrete = bool(self.choices)
        self.size = sum(self.choices) or spaces.flatdim(space)
        self.bounded = True
        if isinstance(space, spaces.Box):
            # Bounds near the largest float32 are a common way to write "unbounded".
            has_bounds = (space.low > -1e30) & (space.high < 1e30)
            self.bounded = bool(has_bounds.all())
            low = np.where(has_bounds, space.low, -1)
            high = np.where(has_bounds, space.high, 1)
            centre = (high + low) / 2
            radius = (high - low) / 2
            columns = [column.ravel() for column in (centre, radius, space.low, space.high)]
            self.scaling = np.stack(columns, axis=1, dtype=np.result_type(space.dtype, "f"))
            """The centre, radius, lower bound and upper bound of each dimension, of shape [action, 4]."""
            ends = np.where(has_bounds, -1, space.low), np.where(has_bounds, 1, space.high)
            self.unclipped_range = tuple(torch.tensor(end.ravel(), dtype=torch.float32) for end in ends)
            """The lowest and the highest flat action that is not clipped, each of shape [action]."""

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """Turns flat actions of shape [env, size] into the environment's actions, of shape [env, *space.shape]."""
        if isinstance(self.space, spaces.Discrete):
            return rows.argmax(-1) + self.space.start
        if self.discrete:
            entries_by_choice = np.split(rows, np.cumsum(self.choices)[:-1], axis=1)
            picks = np.column_stack([entries.argmax(-1) for entries in entries_by_choice])
            first_option = getattr(self.space, "start", 0)
            return (picks.reshape(len(rows), *self.space.shape) + first_option).astype(self.space.dtype)
        actions = _scaled(rows, self.scaling).astype(self.space.dtype, copy=False)
        return actions if len(self.space.shape) == 1 else actions.reshape(len(rows), *self.space.shape)

    def encode(self, action: Any) -> np.ndarray | None:
        """The flat action that decodes to one `action`, after clipping to a Box. It is None if there is no such one."""
        values = as_numbers(action)
        if values is None or values.size != (len(self.choices) or self.size) or not np.isfinite(values).all():
            return None
        rows = values.reshape(1, -1)
        return None if self.discrete and not self.allows(rows)[0] else self.encode_rows(rows)[0]

    def encode_rows(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `decode`, for [row, number]. It clips to a Box."""
        if not self.discrete:
            centre, radius, low, high = self.scaling.T
            return ((actions.clip(low, high) - centre) / np.where(radius > 0, radius, 1)).astype(np.float32)
        picks = (actions.astype(np.float64) - np.ravel(getattr(self.space, "start", 0))).T
        one_hots = [np.arange(options) == pick[:, None] for options, pick in zip(self.choices, picks, strict=True)]
        return np.hstack(one_hots, dtype=np.float32)

    def allows(self, actions: np.ndarray) -> np.ndarray:
        """Whether each of [row, number] lies in the space. A log's rounding may pass a bound by 0.1% of the range."""
        if self.discrete:
            return self.encode_rows(actions).sum(axis=1) == len(self.choices)
        _, radius, low, high = self.scaling.T
        return (np.abs(actions - actions.clip(low, high)) <= 2e-3 * radius + 1e-6 * np.abs(actions)).all(axis=1)


@compiled
def _scaled(rows: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    actions = np.empty(rows.shape, scaling.dtype)
    for entry, (centre, radius, low, high) in enumerate(scaling):
        for row in range(len(rows)):
            actions[row, entry] = np.minimum(np.maximum(centre + radius * rows[row, entry], low), high)
    return actions


def _choices(space: spaces.Space) -> tuple[int, ...]:
    """Returns the number of options of each discrete choice, and refuses an action space that is not supported."""
    match space:
        case spaces.Discrete():
            return (int(space.n),)
        case spaces.MultiDiscrete():
            return tuple(space.nvec.ravel().tolist())
        case spaces.MultiBinary():
            return (2,) * spaces.flatdim(space)
        case spaces.Box() if np.issubdtype(space.dtype, np.floating):
            return ()
    raise UsageError(
        f"The action space {space} is not supported; use Discrete, MultiDiscrete, MultiBinary or a Box of floats."
    )


def describe(space: spaces.Space) -> State:
    """Describes a space as plain data, which a checkpoint can hold without pickling.

    A space whose elements have no fixed size is refused.
    """
    match space:
        case spaces.Box():
            bounds = {"low": torch.tensor(space.low), "high": torch.tensor(space.high)}
            return {"kind": "Box", "dtype": str(space.dtype), **bounds}
        case spaces.Discrete():
            return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {
                "kind": "MultiDiscrete",
                "nvec": space.nvec.tolist(),
                "start": space.start.tolist(),
                "dtype": str(space.dtype),
            }
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Tuple():
            return {"kind": "Tuple", "parts": [describe(part) for part in space.spaces]}
        case spaces.Dict():
            return {"kind": "Dict", "parts": {key: describe(part) for key, part in space.spaces.items()}}
    raise UsageError(
        f"The space {space} is not supported; observations may be Box, Discrete, MultiDiscrete or MultiBinary, "
        "or a Dict or Tuple of those."
    )


def rebuild(description: Mapping[str, Any]) -> spaces.Space:
    """Returns the space that `describe` described."""
    arguments = dict(description)
    kind = arguments.pop("kind")
    match kind:
        case "Box":
            return spaces.Box(arguments["low"].numpy(), arguments["high"].numpy(), dtype=arguments["dtype"])
        case "Tuple":
            return spaces.Tuple(map(rebuild, arguments["parts"]))
        case "Dict":  # It is built from pairs, because Gymnasium would sort the keys of a dict.
            return spaces.Dict([(key, rebuild(part)) for key, part in arguments["parts"].items()])
    return getattr(spaces, kind)(**arguments)
