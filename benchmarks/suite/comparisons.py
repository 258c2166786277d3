"""Workloads, each with our implementations and the baselines on the same input."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from skimage import restoration
from sklearn.linear_model import RidgeCV

import pinsker as pk
from pinsker.filters import Pinsker, Tikhonov
from pinsker.sklearn import Regressor

from . import baselines, curves, noises, photographs
from .host import make_regression_data, make_ridge_cv
from .interfaces import ON_CPU, SMOKE, bind_installed_libraries
from .problems import make_noisy_data

NOISE = 0.1


class Comparison(NamedTuple):
    """Calls without arguments, by the name of their interface or baseline."""

    ours: dict
    baselines: dict
    memory_pass: object = None
    """One pass over the same memory."""
    baseline_multiplier: float = 1
    """The number of calls of a baseline that do the work of one of ours."""


def make_signals(row_count, length):
    row_count, length = (min(row_count, 3), min(length, 100)) if SMOKE else (row_count, length)
    theta = 1 / np.arange(1.0, length + 1)
    return theta + NOISE * np.random.default_rng(0).standard_normal((row_count, length))


def prepare_kernel(ours, baseline, row_count, length):
    host_signals = make_signals(row_count, length)
    x = jnp.asarray(host_signals)
    noise = jnp.asarray(NOISE)
    return Comparison(
        {
            **bind_installed_libraries(lambda x: ours(x, NOISE), host_signals),
            "jax, jit": partial(jax.jit(ours), x, noise),
            "jax, jit(vmap)": partial(jax.jit(jax.vmap(ours, (0, None))), x, noise),
        },
        {
            "numpy": partial(baseline, np, host_signals, NOISE),
            "jax": partial(jax.jit(baselines.vmap_rows(baseline)), x, noise),
        },
        partial(jax.jit(jnp.negative), x),
    )


def compute_posterior_mean(x, noise):
    return pk.posterior(x, noise).mean


def prepare_gradient(row_count, length):
    x = jnp.asarray(make_signals(row_count, length))
    noise = jnp.asarray(NOISE)

    def make_loss(mean):
        return lambda x, noise: jnp.sum(mean(x, noise) ** 2)

    baseline = baselines.vmap_rows(baselines.compute_posterior_mean)
    return Comparison(
        {
            "jax": partial(
                jax.jit(jax.value_and_grad(make_loss(compute_posterior_mean))), x, noise
            ),
            "jax, value alone": partial(jax.jit(make_loss(compute_posterior_mean)), x, noise),
        },
        {"jax": partial(jax.jit(jax.value_and_grad(make_loss(baseline))), x, noise)},
    )


def prepare_risk(family_class, row_count, length, width_count, order_count):
    host_signals = make_signals(row_count, length)
    family = family_class(
        np.geomspace(2, host_signals.shape[1], width_count), np.linspace(1, 4, order_count)
    )
    filters = pk.theory.filter_matrix(family, np.ones(host_signals.shape[1]))
    dense = (host_signals, (filters**2 - 2 * filters).T.copy(), 2 * NOISE**2 * filters.sum(axis=1))
    on_device = list(map(jnp.asarray, dense))
    return Comparison(
        bind_installed_libraries(lambda x: pk.risk_estimate(x, NOISE, family), host_signals),
        {
            "numpy": partial(baselines.compute_dense_risk, *dense),
            "jax": partial(jax.jit(baselines.compute_dense_risk), *on_device),
        },
    )


def prepare_anisotropic(noise):
    earth = pk.theory.Earth(9 if SMOKE else 257)
    b = earth.spectrum
    family = pk.filters.Anisotropic.grid(earth.spectrum.shape, noise)
    y = b * earth.minimax(noise).worst + noise * np.random.default_rng(0).normal(size=b.shape)
    rule = pk.rules.UnbiasedRisk(family)
    ours = partial(pk.shrink, noise=noise, spectrum=b.ravel(), rule=rule)
    return Comparison(
        bind_installed_libraries(ours, y.ravel()),
        {
            "one by one": partial(
                baselines.select_anisotropic_filter, y, noise, b, family.widths, family.orders
            )
        },
    )


def prepare_solve(name, n, draw_count, order=None):
    A, x = pk.theory.integral_equations(32 if SMOKE else n)[name]
    y, _ = make_noisy_data(A, x, 0.01, 3 if SMOKE else draw_count)
    alphas = np.linalg.norm(A, 2) ** 2 * np.logspace(-10, 0, 50)
    penalty = None if order is None else pk.differences(len(A), order)
    peer = RidgeCV(alphas, fit_intercept=False, alpha_per_target=True)
    return Comparison(
        bind_installed_libraries(lambda A, y: pk.solve(A, y, penalty=penalty), A, y),
        {"RidgeCV": lambda: peer.fit(A, y.T).coef_},
    )


def prepare_smooth(curve_count, length, gap_fraction=0.0):
    from whittaker_eilers import WhittakerSmoother

    curve_count, length = (3, 40) if SMOKE else (curve_count, length)
    _, _, y = curves.make_noisy_curves(curves.ROUGH["Doppler"], 0.3, curve_count, length)
    is_observed = np.random.default_rng(0).uniform(size=y.shape) >= gap_fraction
    # The peer takes one curve at a time, so its time is that of a sample, scaled up.
    sample = list(zip(y[:20].tolist(), is_observed[:20].astype(float).tolist(), strict=True))
    smoother = WhittakerSmoother(1.0, 2, length)

    def run_peer():
        for row, weights in sample:
            if gap_fraction:
                smoother.update_weights(weights)
            smoother.smooth_optimal(row, break_serial_correlation=False)

    ours = bind_installed_libraries(pk.smooth, np.where(is_observed, y, np.nan))
    return Comparison(
        ours, {"whittaker-eilers": run_peer}, baseline_multiplier=curve_count / len(sample)
    )


def prepare_noise(curve_count, length, kind):
    """Compare with a peer that is given the true weights, which `smooth` must estimate."""
    from whittaker_eilers import WhittakerSmoother

    curve_count, length = (3, 40) if SMOKE else (curve_count, length)
    t = np.linspace(0, 1, length)
    rng = np.random.default_rng(0)
    f = noises.TRUTHS["two humps"](t)
    cases = [noises.KINDS[kind](f / f.std(), t, rng) for _ in range(curve_count)]
    sample = [((1.0 * y).tolist(), (w / w.max()).tolist()) for y, _, w in cases[:20]]
    smoother = WhittakerSmoother(1.0, 2, length)

    def run_peer():
        for row, weights in sample:
            smoother.update_weights(weights)
            smoother.smooth_optimal(row, break_serial_correlation=False)

    ours = bind_installed_libraries(pk.smooth, np.array([case[0] for case in cases], float))
    return Comparison(
        ours, {"whittaker-eilers": run_peer}, baseline_multiplier=curve_count / len(sample)
    )


def prepare_deconvolve(scene, blur):
    size = 40 if SMOKE else None
    psf = photographs.BLURS[blur]
    _, y = photographs.simulate_image(photographs.SCENES[scene]()[:size, :size], psf, 0.01)
    peer = partial(photographs.restore_with_mirrored_wiener, y, psf, 32)
    return Comparison(
        bind_installed_libraries(pk.deconvolve, y, psf), {"unsupervised_wiener": peer}
    )


_IMAGE_DEGRADATIONS = ["photons", "grain", "hot pixels", "stars", "a hole", "half missing"]


def prepare_richardson_lucy(kind):
    rng = np.random.default_rng(0)
    size = 40 if SMOKE else 512
    psf = photographs.BLURS["Gaussian"]
    scene = (
        photographs.make_star_field(size, rng)
        if kind == "stars"
        else photographs.SCENES["camera"]()
    )
    _, clean = photographs.simulate_image(scene[:size, :size], psf, 0.0)
    complete = photographs.NOISES.get(kind, photographs.NOISES["photons"])(clean, rng)
    y = complete.copy()
    if kind == "a hole":
        y[size // 4 : size // 3, size // 4 : size // 3] = np.nan
    if kind == "half missing":
        y[rng.random(y.shape) < 0.5] = np.nan
    peer = partial(restoration.richardson_lucy, complete, psf, 100)
    return Comparison(bind_installed_libraries(pk.deconvolve, y, psf), {"richardson_lucy": peer})


def prepare_regression(*shape):
    X, y = make_regression_data(*shape)
    return Comparison(
        {"numpy": lambda: Regressor().fit(X, y)}, {"RidgeCV": lambda: make_ridge_cv().fit(X, y)}
    )


def prepare_study(theta, noise, replications):
    replications = 8 if SMOKE else replications
    rules = {"mean": pk.rules.PosteriorMean()}

    def make_call(**options):
        return lambda: (
            pk.simulate(theta, noise, rules=rules, replications=replications, **options).risk
        )

    arguments = jax.random.key(0), jnp.asarray(theta), jnp.asarray(noise), replications
    return Comparison(
        {"jax": make_call(), "jax, no window": make_call(window=False)}
        | ({"numpy": make_call(backend="numpy")} if ON_CPU else {}),
        {
            "numpy": partial(baselines.run_numpy_study, theta, noise, replications),
            "jax": lambda: np.asarray(baselines.run_jax_study(*arguments)).mean(),
        },
    )


def prepare_default_study(length, replications):
    replications = 8 if SMOKE else replications
    theta = np.full(length, 0.03)
    arguments = jax.random.key(0), jnp.asarray(theta), jnp.asarray(0.01), replications
    return Comparison(
        {"jax": lambda: pk.simulate(theta, 0.01, replications=replications).risk},
        {"jax": lambda: np.asarray(baselines.run_jax_default_study(*arguments)).mean(axis=-1)},
    )


def prepare_controlled_study(length, precision):
    """Compare the times to reach a precision, with and without control variates."""
    theta = 1 / np.arange(1.0, length + 1)
    simulate = partial(pk.simulate, theta, 0.01, precision=0.1 if SMOKE else precision)
    return Comparison(
        {"jax": lambda: simulate(control_variates=True).risk}, {"jax": lambda: simulate().risk}
    )


def prepare_risk_gradient(length, replications):
    """Compare the risk of the posterior mean, and its gradient in θ, with plain `jit(vmap)`."""
    length, replications = (100, 8) if SMOKE else (length, replications)
    theta = 1 / jnp.arange(1.0, length + 1)
    key = jax.random.key(0)
    noise = jnp.asarray(NOISE)

    def compute_risk(theta, key, noise, rule):
        return pk.simulate_risk(key, theta, noise, rule=rule, replications=replications)

    def compute_baseline_risk(theta, key, noise):
        def compute_loss(key):
            y = theta + noise * jax.random.normal(key, theta.shape)
            return jnp.sum((baselines.compute_posterior_mean(jnp, y, noise) - theta) ** 2)

        return jax.vmap(compute_loss)(jax.random.split(key, replications)).mean()

    ours = partial(jax.jit(jax.value_and_grad(compute_risk)), theta, key, noise)
    baseline = partial(jax.jit(jax.value_and_grad(compute_baseline_risk)), theta, key, noise)
    return Comparison(
        {"jax": partial(ours, pk.rules.PosteriorMean()), "jax, Map": partial(ours, pk.rules.Map())},
        {"jax": baseline},
    )


SHAPES = [(8192, 1024), (8191, 1000), (50_001, 100), (200_003, 37), (301, 20_011), (7, 1_000_003)]
COMPARISONS = {
    **{
        f"posterior mean {m}×{d}": partial(
            prepare_kernel, compute_posterior_mean, baselines.compute_posterior_mean, m, d
        )
        for m, d in SHAPES
    },
    **{
        f"marginal likelihood {m}×{d}": partial(
            prepare_kernel,
            pk.log_marginal_likelihood,
            baselines.compute_log_marginal_likelihood,
            m,
            d,
        )
        for m, d in SHAPES
    },
    "gradient of posterior mean 8192×1024": partial(prepare_gradient, 8192, 1024),
    "risk of 512×8 Pinsker filters 2048×4096": partial(prepare_risk, Pinsker, 2048, 4096, 512, 8),
    "risk of 4096×1 Pinsker filters 2048×4096": partial(prepare_risk, Pinsker, 2048, 4096, 4096, 1),
    "risk of 700×5 Pinsker filters 1500×5003": partial(prepare_risk, Pinsker, 1500, 5003, 700, 5),
    "risk of 128×4 Tikhonov filters 2048×4096": partial(prepare_risk, Tikhonov, 2048, 4096, 128, 4),
    "risk of 256×2 Tikhonov filters 8000×1100": partial(prepare_risk, Tikhonov, 8000, 1100, 256, 2),
    "choice of 1024 anisotropic filters 257×257": partial(prepare_anisotropic, 0.01),
    "solve gravity 256×256, 4000 signals": partial(prepare_solve, "gravity", 256, 4000),
    "solve deriv2 256×256, 4000 signals": partial(prepare_solve, "deriv2", 256, 4000),
    "solve deriv2, with second differences": partial(prepare_solve, "deriv2", 256, 4000, 2),
    "regressor 100×7": partial(prepare_regression, 100, 7, 1),
    "regressor 100003×37": partial(prepare_regression, 100_003, 37, 1),
    "regressor 251×4099": partial(prepare_regression, 251, 4099, 3),
    "regressor 1009×101, 997 targets": partial(prepare_regression, 1009, 101, 997),
    "smooth 2000 curves of 1024": partial(prepare_smooth, 2000, 1024),
    "smooth 300 curves of 1000, each with gaps": partial(prepare_smooth, 300, 1000, 0.05),
    "smooth 2000 curves of 1024, fading noise": partial(prepare_noise, 2000, 1024, "fading"),
    "smooth 500 curves of 1009, counts": partial(prepare_noise, 500, 1009, "few events"),
    "smooth 500 curves of 1009, outliers": partial(prepare_noise, 500, 1009, "3% outliers"),
    "smooth one curve of 1009": partial(prepare_smooth, 1, 1009),
    "deconvolve 500×500, Gaussian": partial(prepare_deconvolve, "camera", "Gaussian"),
    "deconvolve 297×378, box": partial(prepare_deconvolve, "coins", "box"),
    "deconvolve 502×502, motion": partial(prepare_deconvolve, "astronaut", "motion"),
    **{
        f"deconvolve 500×500, {kind}": partial(prepare_richardson_lucy, kind)
        for kind in _IMAGE_DEGRADATIONS
    },
    "study θ=1/k 8192×4096": partial(prepare_study, 1 / np.arange(1.0, 4097), 0.01, 8192),
    "study θ=0.03 8192×1024": partial(prepare_study, np.full(1024, 0.03), 0.01, 8192),
    "study of the default rules 8192×1024": partial(prepare_default_study, 1024, 8192),
    "study of the default rules 100003×37": partial(prepare_default_study, 37, 100_003),
    "study of the default rules 1500×5003": partial(prepare_default_study, 5003, 1500),
    "study with control variates, to 0.1%": partial(prepare_controlled_study, 1024, 1e-3),
    "study with control variates, to 0.03%": partial(prepare_controlled_study, 1024, 3e-4),
    "gradient of simulated risk 8192×1024": partial(prepare_risk_gradient, 1024, 8192),
    "gradient of simulated risk 100003×37": partial(prepare_risk_gradient, 37, 100_003),
}


def select_baselines(interface, comparison):
    """Return the NumPy baseline for NumPy, the JAX one under `vmap`, and otherwise all."""
    name = {"numpy": "numpy", "jax, jit(vmap)": "jax"}.get(interface)
    return (
        {name: comparison.baselines[name]} if name in comparison.baselines else comparison.baselines
    )
