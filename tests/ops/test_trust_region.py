"""Trust-region steps, against a general-purpose solver that works on the problems as the papers state them."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from rl_mpi.ops.trust_region import (
    conjugate_gradients,
    cpo_step,
    has_feasible_step,
    natural_basis,
    natural_step,
    pcpo_step,
)

SIZE, DELTA = 6, 0.5


def problem(seed, costs):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(SIZE, SIZE))
    return root @ root.T / SIZE + 0.3 * np.eye(SIZE), rng.normal(size=(1 + costs, SIZE)), 2.5 * rng.normal(size=costs)


def stepped(rule, fisher, gradients, excess, delta=DELTA):
    basis = natural_basis(lambda v: fisher @ v, gradients, iterations=20)
    reduced = gradients @ basis.T
    return rule(reduced[0], reduced[1:], np.array(excess), radius=np.sqrt(2 * delta)) @ basis


def solved(objective, *constraints):
    inequalities = [{"type": "ineq", "fun": constraint} for constraint in constraints]
    return minimize(objective, np.zeros(SIZE), method="SLSQP", constraints=inequalities, tol=1e-13).x


@given(st.integers(0, 2**32))
def test_conjugate_gradients_equal_a_direct_solve(seed):
    fisher, (target,), _ = problem(seed, costs=0)
    solution = conjugate_gradients(lambda v: fisher @ v, target, iterations=SIZE + 2)
    np.testing.assert_allclose(solution, np.linalg.solve(fisher, target), atol=1e-4)


@given(st.integers(0, 2**32), st.integers(1, 3))
def test_the_basis_is_orthonormal_in_the_fisher_metric_even_after_few_iterations(seed, iterations):
    fisher, gradients, _ = problem(seed, costs=2)
    basis = natural_basis(lambda v: fisher @ v, gradients, iterations=iterations)
    np.testing.assert_allclose(basis @ fisher @ basis.T, np.eye(3), atol=1e-8)


def test_the_natural_step_has_the_textbook_length():
    fisher, gradients, _ = problem(0, costs=0)
    direction = np.linalg.solve(fisher, gradients[0])
    step = stepped(lambda g, *_, radius: natural_step(g, radius=radius), fisher, gradients, [])
    np.testing.assert_allclose(step, np.sqrt(2 * DELTA / (gradients[0] @ direction)) * direction, atol=1e-5)


def test_cpos_dual_has_the_right_sign():
    step = stepped(cpo_step, np.eye(2), np.array([[1.0, 1], [1, 0]]), [-0.01], delta=0.01)
    assert step == pytest.approx([0.01, 0.14107], abs=1e-5)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("costs", [1, 2, 3])
def test_cpos_step_is_the_solvers_in_every_case(costs):
    def check(fisher, gradients, c):
        g, b = gradients[0], gradients[1:]
        inside, within = (lambda x: DELTA - x @ fisher @ x / 2), (lambda x: -c - b @ x)
        nearest = solved(lambda x: x @ fisher @ x, within)
        if inside(nearest) < 0:
            case = "recovery"
            expected = (
                solved(lambda x: b[0] @ x, inside)
                if costs == 1
                else nearest * np.sqrt(2 * DELTA / (nearest @ fisher @ nearest))
            )
        else:
            expected = solved(lambda x: -g @ x, inside, within)
            case = ("infeasible" if (c > 0).any() else "feasible", "binds" if min(within(expected)) < 1e-6 else "slack")
        np.testing.assert_allclose(stepped(cpo_step, fisher, gradients, c), expected, atol=2e-4)
        return case

    assert len(Counter(check(*problem(seed, costs)) for seed in range(150))) == 5


@pytest.mark.parametrize("costs", [1, 2, 3])
def test_pcpos_step_is_the_solvers_projection(costs):
    def check(fisher, gradients, c):
        free = solved(lambda x: -gradients[0] @ x, lambda x: DELTA - x @ fisher @ x / 2)
        expected = solved(lambda x: (x - free) @ fisher @ (x - free), lambda x: -c - gradients[1:] @ x)
        np.testing.assert_allclose(stepped(pcpo_step, fisher, gradients, c), expected, atol=2e-4)
        return np.allclose(free, expected, atol=1e-4)

    assert {check(*problem(seed, costs)) for seed in range(40)} == {True, False}


@pytest.mark.parametrize("rule", [cpo_step, pcpo_step])
@pytest.mark.parametrize(
    ("gradients", "excess", "expected"),
    [
        ([[3, 0], [3, 0]], [-0.6], [0.2, 0]),  # The cost is the reward.
        ([[3, 0], [3, 0]], [0.6], [-0.2, 0]),
        ([[3, 0], [0, 0]], [-1], [1, 0]),  # No step changes the cost.
        ([[3, 0], [0, 0]], [1], [1, 0]),
        ([[0, 0], [0, 0]], [1], [0, 0]),
        ([[0, 0], [0, 2]], [1], [0, -0.5]),  # No step changes the reward.
        ([[1, 1], [1, 0], [-1, 0]], [0.3, -0.1], [-1, 0]),  # No step meets both.
    ],
)
def test_degenerate_problems(rule, gradients, excess, expected):
    assert stepped(rule, np.eye(2), np.array(gradients, float), excess) == pytest.approx(expected, abs=1e-6)


def test_a_limit_is_reachable_only_within_the_radius():
    feasible = [has_feasible_step(np.array([[2.0]]), np.array([c]), radius=1) for c in (-9, 1.9, 2.1)]
    assert feasible == [True, True, False]
