"""Environments that ignore their seed, and draw from the global generators of NumPy or Python."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


def global_states() -> bytes:
    return pickle.dumps((get_bit_generator().state, random.getstate()))


class OwnRandomness(gymnasium.Wrapper):
    """Puts generators of its own, seeded for each episode, in place of the global ones while the task runs."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._numpy, self._python = np.random.MT19937(seed), random.Random(seed).getstate()
        return self._isolated(lambda: self.env.reset(seed=seed))

    def step(self, action: Any) -> Any:
        return self._isolated(lambda: self.env.step(action))

    def _isolated(self, call: Callable[[], Any]) -> Any:
        numpy, python = get_bit_generator(), random.getstate()
        set_bit_generator(self._numpy)
        random.setstate(self._python)
        try:
            return call()
        finally:
            self._python = random.getstate()
            set_bit_generator(numpy)
            random.setstate(python)
