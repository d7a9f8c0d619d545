"""Just enough drawing to render the small tasks."""

from typing import Self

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

    @classmethod
    def of_bars(cls, heights: np.ndarray) -> Self:
        """Returns a canvas with one upright bar for each of these heights, which run from 0 to 1."""
        canvas = cls(1)
        for index, height in enumerate(heights):
            centre = (2 * index + 1) / len(heights) - 1
            canvas.fill((abs(canvas.x - centre) < 0.2) & (canvas.y < 2 * height - 1), ROBOT)
        return canvas

    def fill(self, where: np.ndarray, colour: Colour) -> None:
        self.image[where] = colour

    def disc(self, centre: ArrayLike, radius: float, colour: Colour) -> None:
        pixels, x, y = self._around(centre, radius)
        pixels[np.hypot(x, y) <= radius] = colour

    def parallelogram(self, centre: ArrayLike, half_sides: np.ndarray, colour: Colour) -> None:
        """Fills the points centre + a * half_sides[0] + b * half_sides[1], where |a| and |b| are at most 1."""
        pixels, x, y = self._around(centre, np.abs(half_sides).sum(axis=0).max())
        coefficients = np.stack([x, y], axis=-1) @ np.linalg.inv(half_sides)
        pixels[np.abs(coefficients).max(axis=-1) <= 1] = colour

    def _around(self, centre: ArrayLike, reach: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns a view of the square of pixels within `reach` of `centre`, and their offsets from it in x and y."""
        x, y = np.asarray(centre)
        rows = slice(*np.searchsorted(-self.y[:, 0], [-y - reach, -y + reach]) + np.array([0, 1]))
        columns = slice(*np.searchsorted(self.x[0], [x - reach, x + reach]) + np.array([0, 1]))
        return self.image[rows, columns], self.x[rows, columns] - x, self.y[rows, columns] - y
