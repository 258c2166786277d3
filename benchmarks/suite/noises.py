"""Kinds of noise for `smooth`, and its error relative to a spline given the true weights."""

import warnings
import zlib

import numpy as np
from scipy.linalg import solveh_banded
from scipy.signal import lfilter

import pinsker as pk

from . import curves

TRUTHS = {
    name: (curves.SMOOTH | curves.ROUGH)[name]
    for name in (
        "sine",
        "growth",
        "two humps",
        "season and trend",
        "Blocks",
        "Doppler",
        "HeaviSine",
    )
}


def draw_arma_noise(ma_coefficients, ar_coefficients, rng, shape):
    """Return ARMA noise of variance 1, with this `shape`."""
    noise = lfilter(
        ma_coefficients, ar_coefficients, rng.normal(size=(*shape[:-1], shape[-1] + 300))
    )[..., 300:]
    return noise / np.linalg.norm(lfilter(ma_coefficients, ar_coefficients, np.arange(1000) == 0))


def scale_to_unit_range(f):
    return (f - f.min()) / np.ptp(f)


# Each kind maps a curve, its x and a generator to the data, their mean, and their true weights.
def make_normal_noise(deviation):
    return lambda f, t, rng: (
        f + deviation(f, t) * rng.normal(size=f.size),
        f,
        deviation(f, t) ** -2.0,
    )


def make_poisson_noise(low, high):
    def draw(f, t, rng):
        rate = low + (high - low) * scale_to_unit_range(f)
        return rng.poisson(rate), rate, 1 / rate

    return draw


def draw_bernoulli(f, t, rng):
    p = 0.1 + 0.7 * scale_to_unit_range(f)
    return rng.binomial(1, p), p, 1 / (p * (1 - p))


def make_contaminated_noise(fraction, sizes):
    def draw(f, t, rng):
        is_outlier = rng.uniform(size=f.size) < fraction
        return (
            f + 0.15 * (rng.normal(size=f.size) + is_outlier * sizes(rng, f.size)),
            f,
            1.0 - is_outlier,
        )

    return draw


def make_additive_noise(noise):
    return lambda f, t, rng: (f + noise(f, rng), f, np.ones_like(f))


KINDS = {
    "white": make_additive_noise(lambda f, rng: 0.2 * rng.normal(size=f.size)),
    "fading": make_normal_noise(lambda f, t: 0.5 * np.exp(-2.5 * t)),
    "with the level": make_normal_noise(lambda f, t: 0.04 + 0.4 * scale_to_unit_range(f)),
    "many events": make_poisson_noise(10, 400),
    "few events": make_poisson_noise(0.5, 10),
    "yes or no": draw_bernoulli,
    "Student's t, 4": make_additive_noise(lambda f, rng: 0.15 * rng.standard_t(4, f.size)),
    "3% outliers": make_contaminated_noise(
        0.03, lambda rng, n: rng.choice([-1, 1], n) * rng.uniform(7, 30, n)
    ),
    "10% drop-outs": make_contaminated_noise(0.1, lambda rng, n: -rng.uniform(6, 20, n)),
    "AR(1), 0.5": make_additive_noise(
        lambda f, rng: 0.2 * draw_arma_noise([1], [1, -0.5], rng, f.shape)
    ),
    "moving average": make_additive_noise(
        lambda f, rng: 0.2 * draw_arma_noise([1, 0.6], [1], rng, f.shape)
    ),
    "rounded": make_additive_noise(
        lambda f, rng: np.round((f + 0.05 * rng.normal(size=f.size)) * 3) / 3 - f
    ),
}


def compute_oracle_error(y, mean, weights):
    """Return the error of Whittaker's smoother with the true weights, and the best penalty."""
    rows, stencil = np.ones(y.size - 2), np.array([1.0, -2, 1, 0, 0])
    penalty = np.array([np.convolve(rows, stencil[:3] * stencil[k : k + 3]) for k in range(3)])
    fidelity = np.outer([1, 0, 0], weights / weights.mean())
    fits = (
        solveh_banded(fidelity + penalty_weight * penalty, fidelity[0] * y, lower=True)
        for penalty_weight in np.logspace(-2, 12, 43)
    )
    return min(np.mean((fit - mean) ** 2) for fit in fits)


def score_smooth(kind, truth, length, draws):
    """Return the error of `smooth` over the oracle error, and its coverage."""
    rng = np.random.default_rng(zlib.crc32(f"{kind} {truth}".encode()))
    t = np.linspace(0, 1, length)
    f = TRUTHS[truth](t)
    cases = [KINDS[kind]((f - f.mean()) / f.std(), t, rng) for _ in range(draws)]
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        fit, mean = pk.smooth([case[0] for case in cases]), cases[0][1]
    lower, upper = fit.interval()
    oracle_error = np.mean([compute_oracle_error(*case) for case in cases])
    return np.mean((fit.estimate - mean) ** 2) / oracle_error, np.mean(
        (lower <= mean) & (mean <= upper)
    )
