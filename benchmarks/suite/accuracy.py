"""The errors of the defaults, relative to those of the peers or of the oracle's parameter."""

import warnings

import numpy as np
from sklearn import datasets
from sklearn.model_selection import RepeatedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.datasets import longley

import pinsker as pk
from pinsker.sklearn import Regressor

from . import curves, noises, photographs, systems
from .host import make_ridge_cv
from .interfaces import SMOKE
from .problems import compute_ridge_error_ratio, make_noisy_data


def compute_textbook_errors(noise_factor):
    """Return the errors relative to oracle ridge, given `noise_factor` times the noise, or None."""
    ratios = {}
    draw_count = 3 if SMOKE else 400
    for problem, (A, x) in pk.theory.integral_equations(256).items():
        for level in (0.1, 0.01, 0.001):
            y, noise = make_noisy_data(A, x, level, draw_count, seed=11)
            with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
                fit = pk.solve(A, y, noise=noise_factor * noise if noise_factor else None)
            ratios[f"{problem} at {level:.1%}"] = compute_ridge_error_ratio(A, x, y, fit.estimate)
    return ratios


def compute_system_cells():
    """Return the scorecard, at sizes and a seed that played no part in development."""
    return list(systems.compute_cells(sizes=[12] if SMOKE else [45, 130, 260], seed=11))


def compute_coverage(fit, truth):
    lower, upper = fit.interval(0.95)
    return np.mean((lower <= truth) & (truth <= upper))


def compute_curve_errors(kind, even):
    """Return each curve's error relative to the GCV spline's, and the coverage of its band."""
    results = {}
    draw_count, length = (1, 40) if SMOKE else (10, 1024)
    for seed, (name, curve) in enumerate(getattr(curves, kind.upper()).items(), 100):
        for level in (0.05, 0.3):
            x, truth, y = curves.make_noisy_curves(curve, level, draw_count, length, even, seed)
            with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
                fit = pk.smooth(y, x=x)
            ratio = np.mean((fit.estimate - truth) ** 2) / curves.compute_spline_error(x, y, truth)
            results[f"{name} at {level:.0%}"] = ratio, compute_coverage(fit, truth)
    return results


def compute_noise_errors(kind):
    """Return each curve's error relative to a spline with the true weights, and the coverage."""
    sizes = {40: 1} if SMOKE else {300: 20, 3000: 6}
    return {
        f"{name} of {length}": noises.score_smooth(kind, name, length, draw_count)
        for name in noises.TRUTHS
        for length, draw_count in sizes.items()
    }


def compute_photograph_gains(blur):
    """Return each image's PSNR gains in dB over the peer and over the input, and the coverage."""
    results = {}
    psf = photographs.BLURS[blur]
    size = 50 if SMOKE else None
    for name, scene in photographs.SCENES.items():
        for noise in (0.003, 0.02):
            truth, y = photographs.simulate_image(scene()[:size, :size], psf, noise, seed=100)
            fit = pk.deconvolve(y, psf)
            peers = [
                photographs.restore_with_mirrored_wiener(y, psf, margin) for margin in (32, None)
            ]
            ours, blurred, *baseline = (
                photographs.compute_psnr(x, truth) for x in (fit.estimate, y, *peers)
            )
            results[f"{name} at {noise}"] = (
                ours - max(baseline),
                ours - blurred,
                compute_coverage(fit, truth),
            )
    return results


DATASETS = ["diabetes", "digits", "breast_cancer", "wine", "linnerud", "longley"]


def compute_regression_error(name):
    """Return the regressor's held-out squared error divided by that of `RidgeCV`."""
    if name == "longley":
        X = longley.load_pandas().exog
        y = longley.load_pandas().endog
    else:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    folds = RepeatedKFold(n_splits=8, n_repeats=1 if SMOKE else 10, random_state=0)
    ours, baseline = (
        cross_val_score(model, X, y, cv=folds, scoring="neg_mean_squared_error").mean()
        for model in (Regressor(), make_pipeline(StandardScaler(), make_ridge_cv()))
    )
    return ours / baseline


def compute_geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


class Curves:
    params = (["rough", "smooth"], [True, False])
    param_names = ["curves", "even"]
    timeout = 600

    def track_error_over_spline(self, kind, even):
        return compute_geometric_mean(
            [ratio for ratio, _ in compute_curve_errors(kind, even).values()]
        )


class Noises:
    params = list(noises.KINDS)
    param_names = ["noise"]

    def track_error_over_informed_spline(self, kind):
        return compute_geometric_mean([ratio for ratio, _ in compute_noise_errors(kind).values()])


class Photographs:
    params = list(photographs.BLURS)
    param_names = ["blur"]
    timeout = 300

    def track_error_over_peer(self, blur):
        return compute_geometric_mean(
            [10 ** (-gain / 10) for gain, *_ in compute_photograph_gains(blur).values()]
        )


class Regressions:
    params = DATASETS
    param_names = ["data"]

    def track_error_over_ridge_cv(self, name):
        return compute_regression_error(name)


class Systems:
    params = ["textbook", "scorecard"]
    param_names = ["problems"]
    timeout = 300

    def setup(self, name):
        if name == "textbook":
            self.ratios = np.array(list(compute_textbook_errors(None).values()))
        else:
            self.ratios = np.array([cell.over_ridge for cell in compute_system_cells()])

    def track_geometric_mean(self, name):
        return compute_geometric_mean(self.ratios)

    def track_fraction_over_three(self, name):
        return float(np.mean(self.ratios > 3))
