"""A scorecard for `solve`: operators × truths × sizes × levels of noise, given or not.

Each cell's mean squared error is divided by that of Tikhonov's method with the oracle
regularisation parameter for each draw.
"""

import itertools
import warnings
from typing import NamedTuple

import numpy as np

import pinsker as pk


def make_midpoints(n):
    return (np.arange(n) + 0.5) / n


def make_lags(n):
    return np.subtract.outer(np.arange(n), np.arange(n))


OPERATORS = {
    "Laplacian": lambda n, rng: 2.0 * (make_lags(n) == 0) - (abs(make_lags(n)) == 1),
    "decay": lambda n, rng: np.tril(np.exp(-abs(make_lags(n)) / 4)),
    "half integral": lambda n, rng: np.tril(
        np.sqrt(abs(make_lags(n)) + 1) - np.sqrt(abs(make_lags(n)))
    ),
    "double integral": lambda n, rng: np.tril(make_lags(n) + 1.0),
    "motion": lambda n, rng: 1.0 * (abs(make_lags(n)[3:-3]) <= 3),
    "Lorentzian": lambda n, rng: 1 / (1 + (make_lags(n) / (0.02 * n)) ** 2),
    "band limit": lambda n, rng: np.sinc(make_lags(n) / 4),
    "coarse samples": lambda n, rng: np.exp(-0.5 * (make_lags(n)[1::3] / 2) ** 2),
    "moments": lambda n, rng: make_midpoints(n) ** np.arange(30)[:, None],
    "square random": lambda n, rng: rng.normal(size=(n, n)),
    "collinear": lambda n, rng: np.cumsum(rng.normal(size=(2 * n, n)), axis=1),
}
TRUTHS = {
    "arch": lambda t, rng: np.sin(np.pi * t),
    "ramp": lambda t, rng: 3 + t + np.tanh(15 * (t - 0.6)),
    "chirp": lambda t, rng: np.cos(25 * t**2),
    "pulse": lambda t, rng: 1.0 * (abs(t - 0.4) < 0.15),
    "spikes": lambda t, rng: 1.0 * (rng.permutation(t.size) < 4),
    "trend plus white": lambda t, rng: np.cos(5 * t) + 0.1 * rng.normal(size=t.size),
    "positive": lambda t, rng: rng.uniform(size=t.size),
}
SIZES = (30, 75, 220)
LEVELS = (5e-2, 2e-3, 1e-5)


class Cell(NamedTuple):
    operator: str
    truth: str
    size: int
    level: float
    given: bool
    over_best: float
    """The error over that of the best penalty on differences of order 0, 1 or 2."""
    over_ridge: float
    coverage: float
    undetermined: float
    """The fraction of the draws with `Status.NOISE_UNDETERMINED`."""


def make_tikhonov_estimators(A, order):
    """Return the (weights, n, m) linear estimators with a penalty on differences of this order."""
    L = np.diff(np.eye(A.shape[1]), order, axis=0)
    L = L * np.linalg.norm(A, 2) / np.linalg.norm(L, 2)
    inverses = []
    for weight in np.logspace(-9, 1 + 2 * order, 31 + 6 * order):
        Q, R = np.linalg.qr(np.vstack([A, weight * L]))
        inverses.append(np.linalg.solve(R, Q[: len(A)].T))
    return np.array(inverses)


def compute_cells(operators=OPERATORS, truths=TRUTHS, sizes=SIZES, levels=LEVELS, draws=12, seed=0):
    for index, (operator, n) in enumerate(itertools.product(operators, sizes)):
        rng = np.random.default_rng([seed, index])
        A = operators[operator](n, rng)
        factorisation = pk.factorise(A)
        estimators = [make_tikhonov_estimators(A, order) for order in range(3)]
        for truth, level in itertools.product(truths, levels):
            x = truths[truth](make_midpoints(n), rng)
            noise = level * np.sqrt(np.mean((A @ x) ** 2))
            y = A @ x + noise * rng.normal(size=(draws, len(A)))
            oracle_errors = np.array(
                [np.mean((m @ y.T - x[:, None]) ** 2, axis=1).min(0) for m in estimators]
            )
            for given in (False, True):
                with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
                    fit = pk.solve(factorisation, y, noise=noise if given else None)
                error = np.mean((fit.estimate - x) ** 2)
                yield Cell(
                    *(operator, truth, n, level, given),
                    over_best=error / oracle_errors.min(axis=0).mean(),
                    over_ridge=error / oracle_errors[0].mean(),
                    coverage=np.mean(abs(fit.estimate - x) <= 1.96 * fit.stderr),
                    undetermined=np.mean(fit.status & pk.Status.NOISE_UNDETERMINED > 0),
                )
