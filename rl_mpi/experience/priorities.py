"""Drawing items in proportion to their priorities."""

import math

import numpy as np

FANOUT = 32
"""Children of a node. A level costs a few NumPy calls whatever its width, so a wide, shallow tree is fastest."""
WIDEST_TOP = 1024


class SumTree:
    """Each level holds the sums of the one below. Sums are always made afresh, so they cannot drift."""

    def __init__(self, capacity: int) -> None:
        sizes = [math.ceil(capacity / FANOUT)]
        while sizes[-1] > WIDEST_TOP:
            sizes.append(math.ceil(sizes[-1] / FANOUT))
        self._blocks = [np.zeros((n, FANOUT), np.float64 if i else np.float32) for i, n in enumerate(sizes)]
        self._top = np.zeros(sizes[-1])
        self._sums = [*(blocks.reshape(-1) for blocks in self._blocks[1:]), self._top]
        self._maxima = np.zeros(sizes[0], np.float32)
        self.priorities = self._blocks[0].reshape(-1)

    @property
    def total(self) -> float:
        return self._top.sum()

    @property
    def maximum(self) -> float:
        return self._maxima.max()

    def update(self, items: np.ndarray, priorities: np.ndarray | float) -> None:
        self.priorities[items] = priorities
        nodes = items
        for level, (blocks, sums) in enumerate(zip(self._blocks, self._sums, strict=True)):
            nodes = nodes // FANOUT
            children = blocks[nodes]
            sums[nodes] = children.sum(axis=1, dtype=np.float64)
            if level == 0:
                self._maxima[nodes] = children.max(axis=1)

    def find(self, quantiles: np.ndarray) -> np.ndarray:
        """The item that covers each of `quantiles` of the total priority. Never one of priority zero."""
        below_one = 1 - 1e-12  # Rounding must not carry a draw past the last child that has any priority.
        ends = self._top.cumsum()
        mass = quantiles * (ends[-1] * below_one)
        nodes = ends.searchsorted(mass, side="right")
        mass -= ends[nodes] - self._top[nodes]
        rows = np.arange(len(nodes))
        for blocks in reversed(self._blocks):
            children = blocks[nodes]
            ends = children.cumsum(axis=1, dtype=np.float64)
            mass = np.minimum(np.maximum(mass, 0), ends[:, -1] * below_one)
            child = (ends > mass[:, None]).argmax(axis=1)
            mass -= ends[rows, child] - children[rows, child]
            nodes = nodes * FANOUT + child
        return nodes
