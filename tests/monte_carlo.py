"""Assertions on Monte Carlo samples, with tolerances in standard errors."""

import numpy as np
from scipy import stats


def assert_mean_matches(samples, expected, standard_errors=4.5):
    """Compare the mean over axis 0 of independent `samples` with `expected`."""
    error = abs(np.mean(samples, axis=0) - expected)
    np.testing.assert_array_less(error, standard_errors * stats.sem(samples, axis=0) + 1e-12)


def assert_std_matches(samples, expected, standard_errors=4.5):
    """Compare the standard deviation over axis 0 with `expected`, without assuming normality."""
    squares = (samples - np.mean(samples, axis=0)) ** 2
    assert_mean_matches(squares, np.square(expected), standard_errors)
