"""Steps within a trust region x.Hx / 2 <= delta, under linear constraints c + B x <= 0. All in float64.

Every such step lies in the span of H^-1 g and the H^-1 b_i. `natural_basis` gives that span coordinates in
which H is the identity, so the steps below are Euclidean geometry in a few dimensions, within a ball of radius
sqrt(2 delta).
"""

from collections.abc import Callable

import numpy as np
import scipy  # Which loads its slow subpackages on first use.

Product = Callable[[np.ndarray], np.ndarray]

_TINY = 1e-12


def conjugate_gradients(product: Product, target: np.ndarray, *, iterations: int) -> np.ndarray:
    """The x with product(x) = target, for a symmetric positive definite product."""
    solution, residual, direction = np.zeros_like(target), target, target
    for _ in range(iterations):
        if (squared := residual @ residual) <= _TINY * (target @ target):
            break
        image = product(direction)
        length = squared / (direction @ image)
        solution, residual = solution + length * direction, residual - length * image
        direction = residual + (residual @ residual) / squared * direction
    return solution


def natural_basis(product: Product, gradients: np.ndarray, *, iterations: int) -> np.ndarray:
    """Rows Z with Z H Z^T = I that span H^-1 `gradients`. A gradient g is Z g there, and a step y is y Z."""
    solutions = [conjugate_gradients(product, gradient, iterations=iterations) for gradient in gradients]
    directions = np.array([_unit(solution) for solution in solutions])
    # Measured anew, so that the basis is right even where conjugate gradients stopped short.
    metric = directions @ np.array([product(direction) for direction in directions]).T
    sizes, axes = np.linalg.eigh((metric + metric.T) / 2)
    real = sizes > 1e-6 * sizes.max()  # The rest is float32 rounding between parallel gradients.
    return (axes[:, real] / np.sqrt(sizes[real])).T @ directions


def natural_step(gradient: np.ndarray, *, radius: float) -> np.ndarray:
    """The x in the ball with the largest g.x."""
    return radius * _unit(gradient)


def project(point: np.ndarray, normals: np.ndarray, excess: np.ndarray) -> np.ndarray | None:
    """The nearest x with excess + normals x <= 0, or None if there is none.

    The dual is a non-negative least-squares problem (Lawson and Hanson, 1974, chapter 23). A constraint with a
    zero normal is left out, since no step can do anything about it.
    """
    lengths = np.linalg.norm(normals, axis=1)
    movable = lengths > _TINY
    distances = (excess + normals @ point)[movable] / lengths[movable]
    if not (distances > 0).any():
        return point
    system = np.vstack([-normals[movable].T / lengths[movable], distances / distances.max()])
    goal = np.eye(len(system))[-1]
    residual = system @ scipy.optimize.nnls(system, goal)[0] - goal
    return point - distances.max() * residual[:-1] / residual[-1] if residual[-1] < -_TINY else None


def recovery_step(normals: np.ndarray, excess: np.ndarray, *, radius: float) -> np.ndarray:
    """To the edge of the ball, towards the nearest feasible point, or without one down all broken constraints."""
    nearest = project(np.zeros(normals.shape[1]), normals, excess)
    return radius * _unit(-np.sum([_unit(row) for row in normals[excess > 0]], axis=0) if nearest is None else nearest)


def reachable(normals: np.ndarray, excess: np.ndarray, *, radius: float) -> bool:
    nearest = project(np.zeros(normals.shape[1]), normals, excess)
    return nearest is not None and bool(np.linalg.norm(nearest) < radius)


def cpo_step(gradient: np.ndarray, normals: np.ndarray, excess: np.ndarray, *, radius: float) -> np.ndarray:
    """The feasible x in the ball with the largest g.x, or else recovery (Achiam et al., 2017, eqs. 11 and 14).

    For the multiplier 1 / t of the ball, the best x is the projection of t g, whose length grows with t. So
    the dual comes down to the t at which it reaches the radius, if it ever does.
    """
    if not reachable(normals, excess, radius=radius):
        return recovery_step(normals, excess, radius=radius)

    def best(t: float) -> np.ndarray:
        projected = project(t * natural_step(gradient, radius=radius), normals, excess)
        assert projected is not None
        return projected

    far = 1e4
    if np.linalg.norm(best(far)) <= radius:
        return best(far)
    return best(scipy.optimize.brentq(lambda t: np.linalg.norm(best(t)) - radius, 0, far))


def pcpo_step(gradient: np.ndarray, normals: np.ndarray, excess: np.ndarray, *, radius: float) -> np.ndarray:
    """The natural step, projected onto the constraints (Yang et al., 2020, eq. 6). It may leave the ball."""
    projected = project(natural_step(gradient, radius=radius), normals, excess)
    return recovery_step(normals, excess, radius=radius) if projected is None else projected


def _unit(vector: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(vector)
    return vector / length if length else vector
