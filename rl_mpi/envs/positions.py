"""Where in --cost-limit-range an episode lies. The policy sees this position as the last feature of its observation."""

import numpy as np

from rl_mpi.core.seeding import Purpose, generator

KNOTS = np.linspace(-1, 1, 4)
"""The positions whose prices are steered, from the lowest limit's to the highest's."""


def draw_position(seed: int) -> float:
    """The position of the episode with this seed. Each knot is the nearest one to equally many episodes."""
    reach = 1 + (KNOTS[1] - KNOTS[0]) / 2
    return min(max(generator(seed, Purpose.POSITION).uniform(-reach, reach), -1), 1)


def nearest_knot(positions: np.ndarray) -> np.ndarray:
    return np.abs(positions[:, None] - KNOTS).argmin(axis=1)
