"""The fastest methods that a user could write for one simple case, and their errors."""

import numpy as np
from scipy import fft, signal

import pinsker as pk

from . import curves
from .interfaces import SMOKE, measure_median_seconds
from .problems import make_noisy_data

GCV = pk.rules.GCV(pk.filters.Ridge())


def select_by_gcv(coefficients, filters):
    """Return the filter with the minimum generalised cross-validation score, for each row."""
    scores = coefficients**2 @ ((1 - filters) ** 2).T / (filters.shape[1] - filters.sum(1)) ** 2
    return filters[scores.argmin(axis=1)]


def smooth_by_cosine_gcv(y):
    """Smooth evenly spaced curves in the cosine basis, under a penalty on second differences."""
    roughness = (2 - 2 * np.cos(np.pi * np.arange(y.shape[1]) / y.shape[1])) ** 2
    coefficients = fft.dct(y, norm="ortho")
    filters = 1 / (1 + np.logspace(-1, 10, 56)[:, None] * roughness)
    return fft.idct(select_by_gcv(coefficients, filters) * coefficients, norm="ortho")


def solve_by_svd_gcv(A, y):
    U, b, Vt = np.linalg.svd(A)
    coefficients = y @ U
    mus = b[0] * np.logspace(-7, 0, 57)[:, None]
    return (select_by_gcv(coefficients, b**2 / (b**2 + mus**2)) * coefficients / b) @ Vt


def build_curve_methods(name):
    shape = (3, 40) if SMOKE else (2000, 1024)
    _, truth, y = curves.make_noisy_curves((curves.ROUGH | curves.SMOOTH)[name], 0.3, *shape)
    ours = [lambda rule=rule: pk.smooth(y, rule=rule).estimate for rule in (None, GCV)]
    return truth, [*ours, lambda: smooth_by_cosine_gcv(y)]


def measure_whittaker_henderson(name):
    """Return SciPy's seconds for all the curves, timed on 100, and its errors on those."""
    shape = (3, 40) if SMOKE else (2000, 1024)
    _, truth, y = curves.make_noisy_curves((curves.ROUGH | curves.SMOOTH)[name], 0.3, *shape)

    def run_peer():
        return np.array([signal.whittaker_henderson(row).x for row in y[:100]])

    return measure_median_seconds({0: run_peer}, 1)[0] * len(y) / len(y[:100]), np.mean(
        (run_peer() - truth) ** 2, axis=1
    )


def build_system_methods(name):
    A, x = pk.theory.integral_equations(32 if SMOKE else 256)[name]
    y, _ = make_noisy_data(A, x, 0.01, 3 if SMOKE else 4000)
    ours = [lambda rule=rule: pk.solve(A, y, rule=rule).estimate for rule in (None, GCV)]
    return x, [*ours, lambda: solve_by_svd_gcv(A, y)]


WORKLOADS = {
    "smooth, Doppler": (build_curve_methods, "Doppler"),
    "smooth, a smooth curve": (build_curve_methods, next(iter(curves.SMOOTH))),
    "solve, gravity": (build_system_methods, "gravity"),
    "solve, deriv2": (build_system_methods, "deriv2"),
}


def measure_workload(workload):
    """Return the seconds and each signal's squared error for the default, GCV and each baseline."""
    build, name = WORKLOADS[workload]
    truth, methods = build(name)
    times = measure_median_seconds(dict(enumerate(methods)), 3).values()
    errors = (np.mean((method() - truth) ** 2, axis=1) for method in methods)
    results = list(zip(times, errors, strict=True))
    return results + ([measure_whittaker_henderson(name)] if build is build_curve_methods else [])


def track_time_over_one_svd_with_gcv():
    (ours, _), _, (baseline, _) = measure_workload("solve, gravity")
    return ours / baseline
