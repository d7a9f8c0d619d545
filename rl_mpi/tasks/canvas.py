"""Just enough drawing to render the small tasks."""

import numpy as np
from numpy.typing import ArrayLike

SIZE = 256
Colour = tuple[int, int, int]
ROBOT, GOAL, DANGER, GROUND = (30, 80, 200), (40, 170, 80), (230, 120, 110), (205, 205, 205)


class Canvas:
    """A square RGB image of the plane from -`extent` to `extent`, with y pointing upwards.

    `x` and `y` hold the coordinates of each pixel, so a condition on them selects a region to `fill`.
    """

    def __init__(self, extent: float) -> None:
        ticks = np.linspace(-extent, extent, SIZE)
        self.x, self.y = np.meshgrid(ticks, ticks[::-1])
        self.image = np.full((SIZE, SIZE, 3), 255, dtype=np.uint8)

    def fill(self, where: np.ndarray, colour: Colour) -> None:
        self.image[where] = colour

    def disc(self, centre: ArrayLike, radius: float, colour: Colour) -> None:
        x, y = np.asarray(centre)
        self.fill(np.hypot(self.x - x, self.y - y) <= radius, colour)

    def parallelogram(self, centre: ArrayLike, half_sides: np.ndarray, colour: Colour) -> None:
        """Fills the points centre + a * half_sides[0] + b * half_sides[1], where |a| and |b| are at most 1."""
        offsets = np.stack([self.x, self.y], axis=-1) - np.asarray(centre)
        coefficients = offsets @ np.linalg.inv(half_sides)
        self.fill(np.abs(coefficients).max(axis=-1) <= 1, colour)
