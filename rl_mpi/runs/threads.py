"""How many threads torch and NumPy compute with."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits


@contextmanager
def one_math_thread() -> Iterator[None]:
    """Unless OMP_NUM_THREADS says otherwise: ranks already fill the cores, and small products gain nothing."""
    before = torch.get_num_threads()
    threads = before if "OMP_NUM_THREADS" in os.environ else 1
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)
