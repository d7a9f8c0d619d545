"""Finding the images in an observation."""

from collections.abc import Iterator
from typing import NamedTuple

from gymnasium import spaces

SMALLEST_SIDE = 8


class Image(NamedTuple):
    columns: slice
    """Where it lies in a flat observation."""
    shape: tuple[int, int, int]
    low: float
    high: float

    @property
    def channels_last(self) -> bool:
        return self.shape[2] < self.shape[0]


def find_images(space: spaces.Space, start: int = 0) -> Iterator[Image]:
    """Bounded Boxes with three axes, the first or last of them channels, and grey ones of bytes with two."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space.spaces:
            yield from find_images(part, start)
            start += spaces.flatdim(part)
    elif isinstance(space, spaces.Box) and space.is_bounded():
        match (1, *space.shape) if len(space.shape) == 2 and space.dtype == "uint8" else space.shape:
            case (first, middle, last) if min(middle, max(first, last)) >= SMALLEST_SIDE:
                columns = slice(start, start + space.low.size)
                yield Image(columns, (first, middle, last), float(space.low.min()), float(space.high.max()))
