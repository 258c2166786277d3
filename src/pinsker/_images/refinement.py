"""Refine the Wiener fit of images by DCT shrinkage and, on a dark background, by point sources.

Where both apply they are blended by the weight that minimises Stein's unbiased risk estimate. The
divergence of the shrinkage is measured with one fixed perturbation of the data, and that of the
sources follows from their prior variances.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.dct_shrinkage import ShrinkageProblem, detect_edges, fit_dct_shrinkage
from pinsker._images.fourier import FourierBasis, WienerFilter, compute_inner_product, expand_rows
from pinsker._images.imputation import Imputer
from pinsker._images.noise.estimation import WeightedImages
from pinsker._images.noise.model import ImageNoiseModel
from pinsker._images.padding import (
    crop_to_frame,
    make_fixed_noise,
    pad_with_cosine_blend,
    pad_with_zeros,
)
from pinsker._images.point_sources import SourceFitter
from pinsker._images.wiener_fit import WienerFit

_PERTURBATION_SCALE = 0.2
# At low noise, the error of the imputed pixels causes ringing across the scene. If its variance
# exceeds this fraction of the posterior variance, each pass imputes them again, in a few steps.
_REIMPUTATION_THRESHOLD = 0.2
_REIMPUTATION_STEPS = 3


class _BlendProblem(NamedTuple):
    """The inputs of `_blend_sources`. Fields broadcast to (rows, *grid)."""

    images: Array
    weights: Array
    source_weights: Array
    base_variance: Array
    """The noise variance at the mean intensity."""
    perturbation: Array
    """A draw of the noise."""
    response: Array
    """The derivative of the shrinkage estimate in the direction of `perturbation`."""
    source_prior: Array


def refine_fit(
    data: WeightedImages, fit: WienerFit, lower_bound: Array | None, source_prior: Array
) -> tuple[Array, Array]:
    """Return the (rows, *grid) scene and its variance.

    `source_prior` is the (rows, 1) maximum weight of the point sources, from 0 to 1.
    """
    xp = ops.get_namespace(fit.imputed)
    wiener = fit.wiener
    basis = wiener.basis
    level = fit.get_noise_level()
    model = data.noise_model
    if model is not None and not ops.may_be_true(model.shot_fraction > 0):
        model = None
    base_variance = level**2
    if data.relative_variance is not None:
        base_variance = base_variance * pad_with_cosine_blend(data.relative_variance, basis.shape)
    noise_variance = base_variance
    if model is not None:
        noise_variance = base_variance * model.compute_relative_variance(fit.imputed)
    local_variance = noise_variance
    if noise_variance.shape[1:] == basis.shape:
        local_variance = xp.maximum(_propagate_variance(wiener, noise_variance), 1e-4 * level**2)
    if not ops.may_be_true(source_prior > 0):
        return _apply_shrinkage(data, fit, fit.imputed, local_variance, lower_bound)

    weights, source_weights = (
        pad_with_zeros(xp.ones_like(data.observed[:1, ...]) if v is None else v, basis.shape)
        for v in (data.pixel_weights, data.source_weights)
    )
    perturbation = make_fixed_noise(basis.shape, level, seed=1)
    if not isinstance(wiener.noise_spectrum, float):
        perturbation = basis.filter(perturbation, xp.sqrt(wiener.noise_spectrum))
    perturbation = perturbation * xp.sqrt(noise_variance) * weights

    # A loop, so that the shrinkage is compiled once for the data and their perturbation.
    def shrink_once(state: tuple[Array, ...]) -> tuple[Array, ...]:
        scale, scene, variance, _ = state
        images = fit.imputed + scale * perturbation
        new_scene, new_variance = _apply_shrinkage(data, fit, images, local_variance, lower_bound)
        scene = xp.where(scale == 0, new_scene, scene)
        variance = xp.where(scale == 0, new_variance, variance)
        return scale + _PERTURBATION_SCALE, scene, variance, new_scene - scene

    zeros = xp.zeros_like(fit.imputed)
    _, scene, variance, response = ops.fori_loop(
        2,
        shrink_once,
        (ops.constant(0.0, level), zeros, zeros, zeros),
        lambda state: (state[0] > 0) & ~xp.any(source_prior > 0),
    )
    # The source fit assumes white noise, with the mean power of the noise in the passband.
    passband_power = basis.average_spectrum(wiener.noise_spectrum * basis.squared_gain)
    base_variance = base_variance * passband_power / basis.average_spectrum(basis.squared_gain)
    base_variance = ops.clip_min(base_variance, 0.01 * ops.get_epsilon(base_variance))
    observed = pad_with_zeros(data.observed, basis.shape)
    problem = _BlendProblem(
        images=fit.imputed + source_weights * (observed - fit.imputed),
        weights=weights,
        source_weights=source_weights,
        base_variance=base_variance,
        perturbation=perturbation,
        response=response / _PERTURBATION_SCALE,
        source_prior=expand_rows(source_prior, level),
    )
    return ops.cond_rows(
        source_prior > 0,
        functools.partial(_blend_sources, basis),
        lambda scene, variance, *_: (scene, variance),
        *(scene, variance, problem, model),
    )


def _propagate_variance(wiener: WienerFilter, noise_variance: Array) -> Array:
    """Average (rows, *grid) `noise_variance` with the squared impulse response of `wiener`."""
    xp = ops.get_namespace(noise_variance)
    basis = wiener.basis
    kernel = basis.analyse(basis.synthesise(wiener.compute_gain()) ** 2)
    kernel = kernel / xp.max(xp.real(kernel), axis=basis.axes, keepdims=True)
    return abs(basis.filter(noise_variance, kernel))


def _apply_shrinkage(
    data: WeightedImages,
    fit: WienerFit,
    images: Array,
    noise_variance: Array,
    lower_bound: Array | None,
) -> tuple[Array, Array]:
    """Return the blend of the Wiener and DCT estimates for (rows, *grid) `images`, and variance."""
    xp = ops.get_namespace(images)
    wiener = fit.wiener
    basis = wiener.basis
    spectra = basis.analyse(images)
    posterior_variance = basis.average_spectrum(wiener.compute_posterior_variance())
    mean_variance = fit.get_noise_level() ** 2
    problem = ShrinkageProblem(
        spectra,
        _make_reimputer(data, fit, images, posterior_variance),
        noise_variance,
        fit.mean_margin_variance / mean_variance,
        lower_bound,
    )
    shrunk = fit_dct_shrinkage(wiener, problem, lambda: fit.compute_estimate(spectra))
    linear = fit.compute_estimate(spectra)
    weight, edge_strength = detect_edges(wiener, linear, mean_variance, fit.mean_margin_variance)
    # The error of DCT shrinkage is concentrated at the edges.
    edge_strength = edge_strength / (xp.mean(edge_strength, axis=basis.axes, keepdims=True) + 1e-6)
    variance = posterior_variance * noise_variance * (1 + weight * (0.45 * edge_strength - 0.75))
    return linear + weight * (shrunk - linear), variance


def _make_reimputer(
    data: WeightedImages, fit: WienerFit, images: Array, posterior_variance: Array
) -> Callable[[Array, Array], Array]:
    """Return `ShrinkageProblem.reimpute` for `images`: `fit.imputed`, possibly perturbed."""
    xp = ops.get_namespace(images)
    basis = fit.wiener.basis
    level = fit.get_noise_level()
    imputation_variance = xp.mean(fit.imputation_variance, axis=basis.axes, keepdims=True)
    row_mask = imputation_variance > _REIMPUTATION_THRESHOLD * posterior_variance * level**2
    if not ops.may_be_true(row_mask):
        return lambda spectra, _: spectra
    observed = data.observed + crop_to_frame(images - fit.imputed, data.observed.shape[1:])
    imputer = Imputer(fit.wiener, observed, data.pixel_weights)
    level = xp.where(row_mask, level, xp.inf)

    def reimpute(spectra: Array, scene_spectra: Array) -> Array:
        def impute_spectra() -> Array:
            initial = basis.synthesise(spectra)
            prediction = basis.synthesise(basis.transfer * scene_spectra)
            return basis.analyse(imputer.impute(initial, level, prediction, _REIMPUTATION_STEPS))

        return ops.cond(xp.any(row_mask), impute_spectra, lambda: spectra)

    return reimpute


def _blend_sources(
    basis: FourierBasis,
    scene: Array,
    variance: Array,
    problem: _BlendProblem,
    model: ImageNoiseModel | None,
) -> tuple[Array, Array]:
    """Fit sources, and blend them into (rows, *grid) `scene` and its `variance`."""
    base_variance = problem.base_variance

    def compute_noise_variance(prediction: Array) -> Array:
        if model is None:
            return base_variance
        # A pixel whose prediction is 0 may still record a photon.
        photon = base_variance * expand_rows(model.shot_fraction / model.mean_signal, base_variance)
        return base_variance * model.compute_relative_variance(prediction + 0.075 * photon)

    sources = SourceFitter(basis, problem.images).fit(
        lambda prediction: problem.source_weights / compute_noise_variance(prediction)
    )
    prediction, direction, response = (
        basis.filter(v, basis.transfer) for v in (scene, sources.scene - scene, problem.response)
    )
    # The risk estimate of `scene` + w · (`sources.scene` − `scene`) is quadratic in w.
    divergence_gain = compute_inner_product(
        problem.weights,
        sources.leverage * compute_noise_variance(prediction + direction / 2)
        - response * problem.perturbation,
    )
    weighted_direction = problem.weights * direction
    slope = compute_inner_product(problem.images - prediction, weighted_direction) - divergence_gain
    curvature = compute_inner_product(direction, weighted_direction) + ops.get_epsilon(scene) ** 2
    optimal_weight = slope / curvature

    def compute_ramp(start: float, stop: float) -> Array:
        ramp = ops.clip_max(ops.clip_min((optimal_weight - start) / (stop - start), 0.0), 1.0)
        return problem.source_prior * ramp

    # If sources explain much of a scene, values below their background are ringing.
    scene = scene + compute_ramp(0.0, 0.5) * ops.clip_min(sources.background - scene, 0.0)
    weight = compute_ramp(0.1, 0.8)
    difference = sources.scene - scene
    variance = variance + weight * (sources.variance - variance + (1 - weight) * difference**2)
    return scene + weight * difference, variance
