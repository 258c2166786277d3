"""Recover edges and texture by iterated DCT shrinkage.

A stationary Gaussian prior has the same variance everywhere, so it blurs edges. Each pass here
takes a Wiener step towards the data, and then shrinks the DCT coefficients of each patch against
the noise that the step transmits. Overlapping patches are averaged, with most weight on the
sparsest.
"""

from collections.abc import Callable
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import MAX_PATCH_SIDE, WienerFilter
from pinsker._images.padding import crop_to_frame, pad_to_whole_patches
from pinsker._images.patches import PatchBasis

_PATCH_SIDES = (MAX_PATCH_SIDE, MAX_PATCH_SIDE // 2)
_CYCLE_COUNT = 2
# The number of shifted patch grids that are averaged, with and without blur.
_SHIFT_COUNT = 3
_UNBLURRED_SHIFT_COUNT = 8
# The prior spectrum of the step in pass k is the scene's, times scale · decay^k · |ω|^(2 exponent).
# The second value of each pair is added if there is no blur.
_STEP_SCALE = (0.5, 0.25)
_STEP_DECAY = (0.6, -0.28)
_STEP_EXPONENT = (0.33, 0.8)
# A coefficient is halved when its square is this multiple of its error variance.
_THRESHOLD = 8.5
# That variance includes these fractions of the step's squared bias and of the margin variance.
_BIAS_FRACTION = 0.1
_MARGIN_FRACTION = 0.4
_MOMENTUM = 0.4


class ShrinkageProblem(NamedTuple):
    """The data and the constraints of `fit_dct_shrinkage`, on the periodic grid."""

    spectra: Array
    """(rows, *half_grid): the spectra of the imputed data."""
    reimpute: Callable[[Array, Array], Array]
    """Maps the spectra of the data and of a scene to those of the data, imputed again."""
    noise_variance: Array
    """(rows, 1, ...) or (rows, *grid)."""
    margin_variance: Array
    """(rows, 1, ...): the mean variance from the imputed margins, over the noise variance."""
    lower_bound: Array | None
    """(rows, 1, ...): the lower bound of the scene."""


def fit_dct_shrinkage(
    wiener: WienerFilter, problem: ShrinkageProblem, compute_initial: Callable[[], Array]
) -> Array:
    """Return the (rows, *grid) scene.

    `compute_initial` returns the first iterate. It is a function, so that the caller holds no
    reference to that array.
    """
    xp = ops.get_namespace(problem.spectra)
    basis = wiener.basis
    all_pass_weight = basis.compute_all_pass_weight()
    shift_count = _UNBLURRED_SHIFT_COUNT if basis.is_pointwise else _SHIFT_COUNT
    initial_scale, decay, exponent = (
        value + offset * all_pass_weight
        for value, offset in (_STEP_SCALE, _STEP_DECAY, _STEP_EXPONENT)
    )
    step_spectrum = wiener.scene_spectrum * (basis.squared_frequency + 1e-9) ** exponent

    def take_wiener_step(scene: Array, data: Array, step: WienerFilter) -> tuple[Array, Array]:
        spectra = basis.analyse(scene)
        data = problem.reimpute(data, spectra)
        correction = step.compute_gain() * (data - basis.transfer * spectra)
        return basis.synthesise(spectra + correction), data

    def run_cycle(state: tuple[Array, ...]) -> tuple[Array, ...]:
        scene, iterate, data, scale = state
        for side in _PATCH_SIDES:
            step = WienerFilter(basis, scale * step_spectrum, wiener.noise_spectrum)
            iterate, data = take_wiener_step(iterate, data, step)
            variances = _compute_error_variances(step, problem.margin_variance, side)
            del step
            iterate = shrink_patches(
                iterate, variances, problem.noise_variance, min(shift_count, side)
            )
            if problem.lower_bound is not None:
                iterate = xp.maximum(iterate, problem.lower_bound)
            scene, iterate = iterate, iterate + _MOMENTUM * (iterate - scene)
            scale = decay * scale
        return scene, iterate, data, scale

    def make_initial_state() -> tuple[Array, ...]:
        initial = compute_initial()
        return initial, initial, problem.spectra, initial_scale

    scene, _, data, _ = ops.fori_loop(_CYCLE_COUNT, run_cycle, make_initial_state())
    # If the margin variance far exceeds the posterior variance, the thresholds are so high that the
    # scene no longer fits the data. One more Wiener step restores the fit.
    posterior_variance = basis.average_spectrum(wiener.compute_posterior_variance())
    excess = ops.clip_min(problem.margin_variance - 20 * posterior_variance, 0.0)

    def restore_fit() -> Array:
        return take_wiener_step(scene, data, WienerFilter(basis, excess, wiener.noise_spectrum))[0]

    return ops.cond(xp.any(excess > 0), restore_fit, lambda: scene)


def _compute_error_variances(step: WienerFilter, margin_variance: Array, side: int) -> Array:
    """Return the (rows, *patch_shape) error variances of DCT coefficients after a Wiener `step`.

    That of the DC coefficient is set to 0, so that it is never shrunk.
    """
    patches = PatchBasis(tuple(side if n > 1 else 1 for n in step.basis.shape), side)
    fraction = _BIAS_FRACTION + (1 - _BIAS_FRACTION) * step.compute_filter_factors()
    spectrum = step.compute_posterior_variance() * fraction + _MARGIN_FRACTION * margin_variance
    ac_mask = 1 - ops.constant(patches.make_dc_mask(), spectrum)
    return patches.compute_variances(step.basis, spectrum) * ac_mask


def shrink_patches(
    scene: Array, coefficient_variances: Array, noise_variance: Array, shift_count: int
) -> Array:
    """Denoise a (rows, *grid) `scene` by DCT shrinkage, averaged over `shift_count` patch grids.

    The error variance of a coefficient is (rows, *patch_shape) `coefficient_variances` times
    `noise_variance`, which is (rows, 1, ...) or (rows, *grid).
    """
    xp = ops.get_namespace(scene)
    grid_shape = scene.shape[1:]
    axes = tuple(range(1, scene.ndim))
    min_variance = ops.get_epsilon(scene) ** 2
    patches = PatchBasis(coefficient_variances.shape[1:], max(coefficient_variances.shape[1:]))
    is_heteroscedastic = noise_variance.shape[1:] == grid_shape
    inputs = [scene, noise_variance] if is_heteroscedastic else [scene]
    inputs = [pad_to_whole_patches(v, MAX_PATCH_SIDE) for v in inputs]
    scale = 1.0 if is_heteroscedastic else noise_variance
    inverse_threshold = 1 / (_THRESHOLD * coefficient_variances * scale + min_variance)
    inverse_threshold = patches.tile_to_strip(inverse_threshold, inputs[0].shape[1:])
    # The grids lie at consecutive multiples of `shift`, centred on 0. They are spread evenly over a
    # patch, and in two dimensions their set is invariant under transposition.
    side = max(patches.patch_shape)
    shift = tuple(2 * k + 1 for k in range(len(axes)))
    if shift_count < side:
        shift = tuple(round(side / shift_count) * (-1) ** k for k in range(len(axes)))
    initial_shift = tuple(-(shift_count // 2) * k for k in shift)
    inputs = [xp.roll(v, initial_shift, axis=axes) for v in inputs]

    def shrink_strips(
        strips: Array, inverse_threshold: Array, variance: Array | None = None
    ) -> tuple[Array, Array]:
        coefficients = patches.analyse(strips)
        ratios = coefficients * coefficients * inverse_threshold
        patch_variance = 1.0
        if variance is not None:
            patch_variance = patches.compute_means(variance) + min_variance
            ratios = ratios * patches.upsample(1 / patch_variance)
        removed_fraction = 1 / (1 + ratios * ratios)
        retained_variance = (1.0001 - patches.compute_means(removed_fraction)) * patch_variance
        weights = patches.upsample_with_window(1 / retained_variance)
        return weights * (strips - patches.synthesise(removed_fraction * coefficients)), weights

    def add_shift(state: tuple[Array, ...]) -> tuple[Array, ...]:
        weighted_sum, weight_sum, scene, *variance = state
        weighted, weights = patches.map_strips(shrink_strips, scene, inverse_threshold, *variance)
        weighted = xp.roll(weighted + weighted_sum, shift, axis=axes)
        weights = xp.roll(weights + weight_sum, shift, axis=axes)
        return weighted, weights, *(xp.roll(v, shift, axis=axes) for v in (scene, *variance))

    zeros = xp.broadcast_to(ops.constant(0.0, scene), inputs[0].shape)
    weighted_sum, weight_sum, *_ = ops.fori_loop(shift_count, add_shift, (zeros, zeros, *inputs))
    inverse_shift = tuple((shift_count // 2 - shift_count) * k for k in shift)
    return crop_to_frame(xp.roll(weighted_sum / weight_sum, inverse_shift, axis=axes), grid_shape)


def detect_edges(
    wiener: WienerFilter, linear_estimate: Array, noise_variance: Array, margin_variance: Array
) -> tuple[Array, Array]:
    """Measure how far the gradients of a (rows, *grid) `linear_estimate` are sparse.

    Returns
    -------
    shrinkage_weight : Array
        (rows, 1, ...): from 0 for a Gaussian field, where the linear estimate is optimal, to 1.
    edge_strength : Array
        (rows, *grid): g / (g + its error variance), for the squared gradient g.
    """
    xp = ops.get_namespace(linear_estimate)
    basis = wiener.basis
    floor = ops.get_smallest_normal(linear_estimate) ** 0.4
    squared_gradient = sum(
        (xp.roll(linear_estimate, -1, axis=axis) - linear_estimate) ** 2 for axis in basis.axes
    )
    relative = squared_gradient / (
        xp.mean(squared_gradient, axis=basis.axes, keepdims=True) + floor
    )
    kurtosis_ratio = xp.mean(relative**2, axis=basis.axes, keepdims=True) / (
        1 + 2 / len(basis.axes)
    )
    gradient_spectrum = wiener.compute_posterior_variance() * basis.squared_frequency
    error_variance = (
        basis.average_spectrum(gradient_spectrum) * noise_variance + 6 * margin_variance + floor
    )
    edge_strength = squared_gradient / (squared_gradient + error_variance)
    # The gradients are not sparse if they are Gaussian, or if nearly all of them are significant.
    sparsity = ops.smooth_step((1 - xp.mean(edge_strength, axis=basis.axes, keepdims=True)) * 4)
    return ops.smooth_step((kurtosis_ratio - 1.1) / 0.3) * sparsity, edge_strength
