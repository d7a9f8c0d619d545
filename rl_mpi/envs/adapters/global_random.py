"""Reproducible episodes for environments that draw from the global random generators of NumPy or Python.

All copies of such an environment would share one stream of numbers, which the episode's seed does not control. So each
copy gets generators of its own, which replace the global ones while that copy is being called.
"""

import pickle
import random
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


class PrivateGenerators:
    """A context manager inside which a private pair of generators replaces the global ones of NumPy and Python."""

    def __init__(self, seed: int) -> None:
        self._own: tuple[Any, Any] = np.random.MT19937(seed), random.Random(seed).getstate()

    def __enter__(self) -> None:
        self._outer = _swap(*self._own)

    def __exit__(self, *_: object) -> None:
        self._own = _swap(*self._outer)

    def fingerprint(self) -> bytes:
        """Returns the state of both generators, which changes whenever they are drawn from or seeded."""
        return pickle.dumps((self._own[0].state, self._own[1]))


def _swap(numpy_generator: Any, python_state: Any) -> tuple[Any, Any]:
    """Installs the given global generators, and returns those that they replace."""
    before = get_bit_generator(), random.getstate()
    set_bit_generator(numpy_generator)
    random.setstate(python_state)
    return before


class GlobalRandomnessProbe(PrivateGenerators):
    """A context manager that detects whether the environment that is called inside it uses the global generators."""

    def __init__(self) -> None:
        super().__init__(seed=2**40)  # This seed is too large for a task to pass to np.random.seed itself.
        self._initial_fingerprint = self.fingerprint()

    @property
    def was_used(self) -> bool:
        return self.fingerprint() != self._initial_fingerprint


class OwnRandomness:
    """Wraps an environment, and gives it private generators that are seeded anew for each episode."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, *, seed: int) -> Any:
        self._generators = PrivateGenerators(seed)
        with self._generators:
            return self._env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        with self._generators:
            return self._env.step(action)
