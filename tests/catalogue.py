"""Every rule and entry point. The shared tests are parametrised over these."""

import numpy as np

import pinsker as pk
from pinsker.filters import Pinsker, Projection, Ridge, Tikhonov

RULES = {
    "default": None,
    "mean": pk.rules.PosteriorMean(),
    "map": pk.rules.Map(),
    "evidence": pk.rules.Evidence(),
    "projection": pk.rules.UnbiasedRisk(Projection()),
    "pinsker": pk.rules.UnbiasedRisk(Pinsker()),
    "tikhonov": pk.rules.UnbiasedRisk(Tikhonov()),
    "ridge": pk.rules.UnbiasedRisk(Ridge()),
    "blocks": pk.rules.UnbiasedRisk(pk.filters.KeepOrKill()),
    "pooled": pk.rules.UnbiasedRisk(pk.filters.Pooled(Projection(), Pinsker())),
    "delta": pk.rules.Delta(),
    "nested": pk.rules.NestedBlocks(),
    "sparse": pk.rules.Sparse(),
    "hull": pk.rules.RiskHull(),
    "weights": pk.rules.ExponentialWeights(Pinsker()),
    "stein": pk.rules.BlockStein(),
    "gcv": pk.rules.GCV(Ridge()),
    "discrepancy": pk.rules.Discrepancy(pk.filters.Landweber()),
    "l-curve": pk.rules.LCurve(Ridge()),
    "custom": pk.rules.Custom(lambda squares, variance: squares / (squares + 4 * variance)),
}

NOISE = 0.05
_rng = np.random.default_rng(0)
_k = np.arange(1.0, 41)
_A = (
    np.linalg.qr(_rng.normal(size=(40, 10)))[0]
    / _k[:10]
    @ np.linalg.qr(_rng.normal(size=(10, 10)))[0]
)
_noise_samples = NOISE * _rng.normal(size=(3, 40))
_x = _k + 0.4 * np.sin(_k**2)
_psf = np.array([0.1, 0.4, 0.4, 0.2])


def _divide_by_gain(gain, fit):
    gain = gain.item() if isinstance(gain, np.ndarray) else gain
    return fit._replace(estimate=fit.estimate / gain, stderr=fit.stderr / gain)


# Each entry point as (function of y, noise, operator and rule; three signals; the operator).
ENTRY_POINTS = {
    "shrink": (
        lambda y, noise, b, rule: pk.shrink(y, noise=noise, spectrum=b, rule=rule),
        3 * 0.6**_k + _noise_samples,
        0.75**_k,
    ),
    "solve": (
        lambda y, noise, A, rule: pk.solve(A, y, noise=noise, rule=rule),
        _A @ _A.T @ _rng.normal(size=40) * 3 + _noise_samples,
        _A,
    ),
    "penalised": (
        lambda y, noise, A, rule: pk.solve(
            A, y, noise=noise, penalty=pk.differences(10), rule=rule
        ),
        _A @ np.cumsum(_rng.normal(size=10)) + _noise_samples,
        _A,
    ),
    # `smooth` has no operator, so a scalar gain is used instead.
    "smooth": (
        lambda y, noise, gain, rule: _divide_by_gain(
            gain, pk.smooth(y, x=_x, noise=noise, rule=rule)
        ),
        np.sin(_x / 8) + 0.33 * (_x > 20) + _noise_samples,
        np.array([2.0]),
    ),
    "deconvolve": (
        lambda y, noise, psf, rule: pk.deconvolve(y, psf, noise=noise, rule=rule),
        np.convolve(np.sin(np.arange(43) / 5) + (np.arange(43) > 20), _psf, "valid")
        + _noise_samples,
        _psf,
    ),
}


def is_slow_to_compile(entry_point, library):
    """Compilation takes seconds, so under JAX only `shrink` is tested with every rule."""
    return library.startswith("jax") and entry_point != "shrink"
