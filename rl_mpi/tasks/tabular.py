"""The exact solution of a constrained task with finitely many states, actions and steps."""

from collections.abc import Sequence

import numpy as np
import scipy


def solve(
    start: np.ndarray,
    transitions: np.ndarray,
    reward: np.ndarray,
    costs: np.ndarray,
    limits: Sequence[float],
    steps: int,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Solves the task as a linear programme over occupancies (Altman, 1999).

    Args:
        start: [state], the probability of starting in each state.
        transitions: [state, action, next state], the probability of each next state.
        reward: [state, action].
        costs: [state, action, cost].
        limits: The limit on each expected episode cost.
        steps: The length of an episode.

    Returns:
        The best expected return, the expected costs of the policy that earns it, and that policy's occupancy measure,
        which is the probability of each state and action at each time, of shape [time, state, action].
    """
    states, actions = reward.shape
    # At each time, the probability of being in a state equals that of having arrived there, or of starting there.
    being_there = np.kron(np.eye(steps), np.eye(states).repeat(actions, axis=1))
    arriving = np.kron(np.eye(steps, k=-1), transitions.reshape(-1, states).T)
    starting = np.concatenate([start, np.zeros((steps - 1) * states)])
    all_costs = np.tile(costs.reshape(-1, len(limits)).T, steps)
    rewards = np.tile(reward.ravel(), steps)
    best = scipy.optimize.linprog(-rewards, A_ub=all_costs, b_ub=limits, A_eq=being_there - arriving, b_eq=starting)
    if not best.success:
        raise ValueError(f"No policy keeps the limits {limits}.")
    return -best.fun, all_costs @ best.x, best.x.reshape(steps, states, actions)
