"""Projection-based constrained policy optimisation."""

import numpy as np

from rl_mpi.algorithms.on_policy.cpo import CPO
from rl_mpi.ops.trust_region import pcpo_step


class PCPO(CPO):
    """TRPO's step, projected onto c + B x <= 0 in the KL metric (Yang et al., 2020)."""

    def constrained_step(self, gradient: np.ndarray, normals: np.ndarray, radius: float) -> np.ndarray:
        step = pcpo_step(gradient, normals, self._excess, radius=radius)
        # Far from feasible, the projection is longer than the linear model can be trusted for.
        return step * radius / max(float(np.linalg.norm(step)), radius)
