"""Test curves for `smooth`, as functions on [0, 1], and the error of it and its peers on them."""

import numpy as np
import pywt
from scipy.interpolate import CubicSpline, make_smoothing_spline

# Donoho and Johnstone's locations, heights and widths.
LOCATIONS = np.array([10, 13, 15, 23, 25, 40, 44, 65, 76, 78, 81]) / 100
STEPS = np.array([4, -5, 3, -4, 5, -4.2, 2.1, 4.3, -3.1, 2.1, -4.2])
HEIGHTS = np.array([4, 5, 3, 4, 5, 4.2, 2.1, 4.3, 3.1, 5.1, 4.2])
WIDTHS = np.array([5, 5, 6, 10, 10, 30, 10, 10, 5, 8, 5]) / 1000


def evaluate_gaussian(t, centre, width):
    return np.exp(-0.5 * ((t - centre) / width) ** 2)


ROUGH = {
    "peaks": lambda t: (
        evaluate_gaussian(t, 0.2, 0.004)
        + 0.6 * evaluate_gaussian(t, 0.5, 0.01)
        + evaluate_gaussian(t, 0.8, 0.002)
        + t / 3
    ),
    "ECG": CubicSpline(np.linspace(0, 1, 1024), pywt.data.ecg()),
    "Doppler": lambda t: np.sqrt(t * (1 - t)) * np.sin(2.1 * np.pi / (t + 0.05)),
    "Blocks": lambda t: (t[:, None] > LOCATIONS) @ STEPS,
    "Bumps": lambda t: (1 + abs(t[:, None] - LOCATIONS) / WIDTHS) ** -4 @ HEIGHTS,
    "HeaviSine": lambda t: 4 * np.sin(4 * np.pi * t) - np.sign(t - 0.3) - np.sign(0.72 - t),
}
SMOOTH = {
    "sine": lambda t: np.sin(2 * np.pi * t),
    "five sines": lambda t: np.sin(10 * np.pi * t + 1),
    "twenty sines": lambda t: np.sin(40 * np.pi * t + 2),
    "line": lambda t: t,
    "growth": lambda t: np.exp(3 * t),
    "season and trend": lambda t: 3 * t**2 + np.sin(6 * np.pi * t) / 2,
    "hump": lambda t: evaluate_gaussian(t, 0.4, 0.12),
    "two humps": lambda t: evaluate_gaussian(t, 0.3, 0.06) + 0.7 * evaluate_gaussian(t, 0.7, 0.1),
}


def make_noisy_curves(curve, level, draws, n=1024, even=True, seed=0):
    """Return x, the truth, and (draws, n) data with noise `level` times the truth's SD."""
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 1, n) if even else np.sort(rng.uniform(size=n))
    truth = curve(x)
    return x, truth, truth + level * truth.std() * rng.normal(size=(draws, n))


def compute_spline_error(x, y, truth, spans=(10, 100, 1000)):
    """Return the minimum error of SciPy's GCV spline over `spans`, the ranges given to x."""
    fits = ([make_smoothing_spline(x * span, row)(x * span) for row in y] for span in spans)
    return min(np.mean((np.array(fit) - truth) ** 2) for fit in fits)


def compute_error(fit, truth):
    """Return the mean squared error of `fit.estimate`."""
    return np.mean((fit.estimate - truth) ** 2)


def compute_coverage(fit, truth):
    """Return the fraction of `truth` inside the 95% band of `fit`."""
    lower, upper = fit.interval()
    return np.mean((lower <= truth) & (truth <= upper))
