"""Noisy data for `solve`, and its error relative to the oracle's ridge regression."""

import numpy as np


def make_noisy_data(A, x, relative_noise, draw_count, seed=0):
    """Return (draw_count, m) data, and their noise: `relative_noise` times the RMS of A x."""
    clean = A @ x
    noise = relative_noise * np.sqrt(np.mean(clean**2))
    return clean + noise * np.random.default_rng(seed).normal(size=(draw_count, len(clean))), noise


def compute_ridge_error_ratio(A, x, y, estimate):
    """Return the mean squared error divided by that of the best ridge parameter for each draw."""
    U, b, Vt = np.linalg.svd(A, full_matrices=False)
    coefficients = y @ U
    theta = Vt @ x
    gains = b / (b**2 + (b[0] * np.logspace(-9, 1, 200)[:, None]) ** 2)
    ridge_errors = coefficients**2 @ (gains**2).T - 2 * (coefficients * theta) @ gains.T + x @ x
    errors = np.sum((np.asarray(estimate) - x) ** 2, axis=-1)
    return errors.mean() / ridge_errors.min(axis=-1).mean()
