"""How many threads torch computes with."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def one_math_thread() -> Iterator[None]:
    """Unless OMP_NUM_THREADS says otherwise: ranks already fill the cores, and small products gain nothing."""
    before = torch.get_num_threads()
    torch.set_num_threads(before if "OMP_NUM_THREADS" in os.environ else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
