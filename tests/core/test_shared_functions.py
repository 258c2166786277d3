"""The numerical routines that several problem types share."""

import numpy as np
import pytest
from scipy import special

from pinsker import _array as ops
from pinsker._core.result import Solution, rescale_variance
from pinsker._linear.conjugate_gradient import solve_conjugate_gradient
from pinsker._noise.model_selection import compute_model_average


@pytest.mark.parametrize("is_converged", [None, lambda state: state.squared_residual < 1e-24])
def test_conjugate_gradient_matches_dense_solve(xp, rng, is_converged):
    factor = rng.normal(size=(12, 6))
    matrix = factor.T @ factor
    right_hand_sides = np.vstack([rng.normal(size=(2, 6)), np.zeros(6)])

    def solve(matrix, diagonal, b):
        return solve_conjugate_gradient(
            lambda v: v @ matrix, lambda v: v / diagonal, ops.dot, 0 * b, b, 8, is_converged
        )

    actual = xp(solve, matrix, np.diag(matrix), right_hand_sides)
    np.testing.assert_allclose(actual, np.linalg.solve(matrix, right_hand_sides.T).T, atol=1e-10)


def test_conjugate_gradient_freezes_converged_systems(rng):
    eigenvalues = np.arange(1.0, 31)
    products = []

    def apply_matrix(v):
        products.append(v)
        return v * eigenvalues

    def is_converged(state):
        return state.squared_residual < 1e-4

    def solve(b):
        return solve_conjugate_gradient(apply_matrix, np.copy, ops.dot, 0 * b, b, 99, is_converged)

    batch = rng.normal(size=(2, 30)) * [[0.01], [100]]
    together = solve(batch)
    assert len(products) <= 30
    np.testing.assert_allclose(together[:1], solve(batch[:1]), rtol=1e-12)


def test_model_average_matches_bayes_rule(rng):
    log_likelihoods = rng.normal(size=(3, 5))
    log_odds = np.array([[0.9], [2.5], [4.1]])
    null = special.logsumexp(log_likelihoods, axis=1, keepdims=True) - 2 - log_odds
    weights, model_weight = compute_model_average(log_likelihoods, null, -2.0)
    np.testing.assert_allclose(weights, special.softmax(log_likelihoods, axis=1))
    np.testing.assert_allclose(model_weight, [[0], [0.5], [1]])


def test_rescaled_draws_have_new_variance(rng):
    draws = rng.normal(size=(2, 50, 3)) * [1, 5, 0]
    solution = Solution(*[None] * 8)._replace(variance=draws.var(axis=1), centred_draws=draws)
    variance = rng.uniform(size=(2, 3))
    rescaled = rescale_variance(solution, variance)
    assert rescaled.variance is variance
    np.testing.assert_allclose(rescaled.centred_draws.var(axis=1), variance * [1, 1, 0])
