"""What a reader makes of a file: blocks of consecutive steps, so that no file is ever in memory as a whole."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rl_mpi.errors import UsageError

NUMBERS_IN_BLOCK = 2**17
"""A reader holds about so many numbers at a time."""


class Ending(IntEnum):
    """What becomes of the episode after a step."""

    GOES_ON = 0
    TRUNCATED = 1
    TERMINATED = 2
    UNSEEN = 3
    """It is cut off, and the step's next observation was not recorded."""


class Steps(NamedTuple):
    """Each array has a row for each step. The last step of a file ends its episode, whatever its `endings` says."""

    observations: np.ndarray
    actions: np.ndarray
    """In the task's own units and shape."""
    rewards: np.ndarray
    costs: np.ndarray
    next_observations: np.ndarray
    endings: np.ndarray
    place: Callable[[int], str]
    """Names the place in its file of the step with this index, for a message."""

    def require(self, is_fine: np.ndarray, fault: Callable[[int], str]) -> None:
        """Raises a `UsageError` that names the first step for which `is_fine` is false, and its `fault`."""
        if not is_fine.all():
            index = int(is_fine.argmin())
            raise UsageError(f"{self.place(index)}: {fault(index)}")


def endings_of(terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
    return np.where(terminated, Ending.TERMINATED, np.where(truncated, Ending.TRUNCATED, Ending.GOES_ON))
