"""Numba, as rl_mpi uses it: for inner loops where many small NumPy calls would cost more than their arithmetic."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    # Fused multiply-adds, but none of the other liberties, which would let a NaN vanish.
    return cast(Function, numba.njit(cache=True, fastmath={"contract"}, error_model="numpy")(function))
