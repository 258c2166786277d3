"""Every public function that takes a backend's arrays, on shapes that nothing was tuned to.

Each value of `CALLS` maps the signals to a function, followed by its array arguments.
"""

import functools

import jax
import numpy as np

import pinsker as pk
from pinsker import filters, rules

from .interfaces import SMOKE

NOISE = 0.1
SHAPES = {
    "one short": (1, 100),
    "prime": (251, 4099),
    "many short": (27_011, 37),
    "one long": (1, 1_000_003),
    "transposed": (997, 1009),
}


def make_signals(shape, dtype):
    row_count, length = (9, 100) if SMOKE else SHAPES[shape]
    noise = NOISE * np.random.default_rng(0).normal(size=(row_count, length))
    y = 1 / np.arange(1.0, length + 1) + noise
    y = y.astype(dtype, order="F" if shape == "transposed" else "C")
    return y[0] if row_count == 1 else y


def build_signal_call(function):
    return lambda y: (function, y)


def limit_length(max_length, build):
    """Skip signals longer than `max_length`, whose dense matrices would not fit in memory."""

    def build_if_short(y):
        if y.shape[-1] > max_length:
            raise NotImplementedError("too long")
        return build(y)

    return build_if_short


def build_posterior_call(get_output):
    return build_signal_call(lambda y: get_output(pk.posterior(y, NOISE)))


def build_risk_call(family):
    return build_signal_call(lambda y: pk.risk_estimate(y, NOISE, family))


def build_shrink_call(rule):
    def build(y):
        b = np.arange(1, y.shape[-1] + 1, dtype=y.dtype) ** -0.25
        return lambda y, b: pk.shrink(y, noise=NOISE, spectrum=b, rule=rule).estimate, y, b

    return build


def build_smooth_call(has_gaps=False, irregular=False, **options):
    def build(y):
        rng = np.random.default_rng(1)
        x = rng.uniform(size=y.shape[-1]) if irregular else np.linspace(0, 1, y.shape[-1])
        y = y + (np.sin(7 * x) + (x > 0.6)).astype(y.dtype)
        if has_gaps:
            y[rng.uniform(size=y.shape) < 0.05] = np.nan
        if y.ndim > 1 and (has_gaps or options.keys() & {"robust", "period"}):
            y = y[:1000]
        return lambda y, x: pk.smooth(y, x=x, **options).estimate, y, x.astype(y.dtype)

    return build


def reshape_to_image(y):
    """Return a batch unchanged, and one signal as a square."""
    side = int(y.size**0.5)
    return y if y.ndim == 2 else y[: side**2].reshape(side, side)


def build_deconvolve_call(ndim, **options):
    def build(y):
        y = reshape_to_image(y) if ndim == 2 else y
        psf = np.array([0.1, 0.25, 0.3, 0.25, 0.1], y.dtype)
        y = y + np.sin(np.arange(y.shape[-1], dtype=y.dtype) / 5)
        psf = np.outer(psf, psf) if ndim == 2 else psf
        return lambda y, psf: pk.deconvolve(y, psf, **options).estimate, y, psf

    return build


def build_grid_call(y):
    y = reshape_to_image(y)
    y = y + np.sin(np.arange(y.shape[-1], dtype=y.dtype) / 5)
    return lambda y: pk.smooth(y, axis=(0, 1)).estimate, y


def limit_batch(build):
    """Use only the first 16 signals, for a call that iterates on each."""
    return lambda y: build(y[:16] if y.ndim > 1 else y)


def build_system_call(function):
    def build(y):
        row_count = y.shape[-1]
        column_count = min(row_count // 2, 10**7 // row_count, 200)
        A = np.random.default_rng(1).normal(size=(row_count, column_count)) / np.arange(
            1, column_count + 1
        )
        return function, A.astype(y.dtype), y + A.sum(axis=1).astype(y.dtype)

    return build


def build_factorised_call(y):
    _, A, y = build_system_call(None)(y)
    leaves, tree_definition = jax.tree.flatten(pk.factorise(A))
    return (
        lambda y, *leaves: pk.solve(jax.tree.unflatten(tree_definition, leaves), y).estimate,
        y,
        *map(np.asarray, leaves),
    )


def build_smoother_call(y):
    lag = np.subtract.outer(*[np.arange(y.shape[-1])] * 2)
    kernels = np.exp(-((lag / np.geomspace(1, 30, 4)[:, None, None]) ** 2))
    smoothers = (kernels / kernels.sum(axis=-1, keepdims=True)).astype(y.dtype)
    return lambda smoothers, y: pk.choose_smoother(smoothers, y, noise=NOISE).estimate, smoothers, y


def build_anisotropic_call(y):
    side = int(y.shape[-1] ** 0.5)
    family = filters.Anisotropic((side, side), np.geomspace(2, 30, 6), [1.0, 2.0])
    return lambda y: pk.risk_estimate(y, NOISE, family), y[..., : side**2]


MAX_DENSE_LENGTH = 10**5
CALLS = {
    "log_marginal_likelihood": build_signal_call(
        functools.partial(pk.log_marginal_likelihood, noise=NOISE)
    ),
    "posterior": build_posterior_call(lambda post: post.mean),
    "posterior pmf, tail, inclusion": build_posterior_call(lambda p: (p.pmf, p.tail, p.inclusion)),
    "posterior map, delta, smoothness": build_posterior_call(
        lambda p: (p.map, p.delta(), p.smoothness())
    ),
    "posterior moments, risk": build_posterior_call(
        lambda post: (post.moments(), post.risk(post.mean))
    ),
    "risk_estimate Projection": build_risk_call(filters.Projection()),
    "risk_estimate Pinsker": build_risk_call(filters.Pinsker()),
    "risk_estimate Tikhonov": build_risk_call(filters.Tikhonov()),
    "risk_estimate Ridge": limit_length(MAX_DENSE_LENGTH, build_risk_call(filters.Ridge())),
    "risk_estimate Landweber": limit_length(MAX_DENSE_LENGTH, build_risk_call(filters.Landweber())),
    "risk_estimate KeepOrKill": build_risk_call(filters.KeepOrKill([1, 2, 4, 8, 16, 32])),
    "risk_estimate Pooled": build_risk_call(
        filters.Pooled(filters.Projection(), filters.Pinsker())
    ),
    "risk_estimate Anisotropic": build_anisotropic_call,
    "shrink": build_signal_call(lambda y: pk.shrink(y).estimate),
    **{
        f"shrink {type(rule).__name__}": build_shrink_call(rule)
        for rule in [
            rules.Evidence(),
            rules.PosteriorMean(),
            rules.Map(),
            rules.Delta(),
            rules.NestedBlocks(),
            rules.Sparse(),
            rules.RiskHull(),
            rules.BlockStein(),
            rules.UnbiasedRisk(filters.Pinsker()),
            rules.Custom(lambda squares, variance: squares / (squares + 4 * variance)),
        ]
    },
    **{
        f"shrink {rule_class.__name__}": limit_length(
            MAX_DENSE_LENGTH, build_shrink_call(rule_class(filters.Ridge()))
        )
        for rule_class in (rules.GCV, rules.Discrepancy, rules.LCurve, rules.ExponentialWeights)
    },
    "choose_smoother": limit_length(1100, build_smoother_call),
    "solve": build_system_call(lambda A, y: pk.solve(A, y).estimate),
    "solve with differences": build_system_call(
        lambda A, y: pk.solve(A, y, penalty=pk.differences(A.shape[1])).estimate
    ),
    "solve with draws": build_system_call(lambda A, y: pk.solve(A, y, draws=10, rng=0).draws),
    "solve complex": build_system_call(lambda A, y: pk.solve(A * (1 + 1j), y * 1j).stderr),
    "solve non-negative": limit_batch(
        build_system_call(lambda A, y: pk.solve(A, y, nonnegative=True).estimate)
    ),
    "solve a Factorisation": build_factorised_call,
    "factorise": build_system_call(lambda A, y: pk.factorise(A).svd.values),
    "smooth": build_smooth_call(),
    "smooth scattered": build_smooth_call(irregular=True),
    "smooth with gaps": build_smooth_call(has_gaps=True),
    "smooth correlated": build_smooth_call(correlation=None),
    "smooth robustly": build_smooth_call(robust=True),
    "smooth a derivative": build_smooth_call(derivative=2),
    "smooth with a period": build_smooth_call(period=0.5),
    "smooth with a bandwidth": build_smooth_call(bandwidth=0.05),
    "smooth with draws": build_smooth_call(draws=3, rng=0),
    "smooth with a rule": build_smooth_call(rule=rules.Evidence()),
    "smooth a grid": build_grid_call,
    "deconvolve signals": build_deconvolve_call(1),
    "deconvolve an image": build_deconvolve_call(2),
    "deconvolve periodic": build_deconvolve_call(2, boundary="periodic"),
}
