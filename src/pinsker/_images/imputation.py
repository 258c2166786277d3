"""Impute the data in the margins of the periodic grid, and in the holes of the frame.

The scene continues beyond the border, so an image is a crop of a larger, periodic one whose margin
is missing. Setting the margin to its conditional mean leaves the posterior mean of the scene
unchanged, and makes the convolution diagonal. For the margin of one axis that is a small Toeplitz
system at each frequency of the other axes. Conjugate gradients couple the margins and the holes.
"""

import functools
import math
import operator

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import WienerFilter, compute_inner_product
from pinsker._images.holes import HoleModel
from pinsker._images.padding import crop_to_frame, make_fixed_noise, pad_with_zeros
from pinsker._images.toeplitz import ToeplitzInverse
from pinsker._linear.conjugate_gradient import solve_conjugate_gradient

_MAX_STEPS = 40
# The tolerance on the preconditioned squared residual, per unknown and unit of noise variance.
_TOLERANCE = 0.003


class _MarginPreconditioner:
    """The inverse of the block of the data precision for the indices from `start` along `axis`.

    `kernel` is the (rows, *grid) impulse response of the precision.
    """

    def __init__(self, kernel: Array, axis: int, start: int) -> None:
        xp = ops.get_namespace(kernel)
        self._axis = axis
        self._start = start
        self._stop = kernel.shape[axis]
        self._fft_axes = tuple(range(1, kernel.ndim - 1))
        self._fft_shape = tuple(n for k, n in enumerate(kernel.shape) if k not in (0, axis))
        column = self._transform(ops.slice_axis(kernel, 0, self._stop - start, axis))
        # Damping keeps the matrix definite despite rounding. It does not change the solution.
        diagonal = xp.real(column[..., :1])
        max_diagonal = xp.max(diagonal, axis=tuple(range(1, kernel.ndim)), keepdims=True)
        damping = ops.get_epsilon(kernel) * (100 * abs(diagonal) + 10 * max_diagonal)
        self._inverse = ToeplitzInverse(column + ops.pad(damping, 0, column.shape[-1] - 1))

    def _transform(self, margin: Array) -> Array:
        """Move the margin's axis to the end, and take the FFT along the other image axes."""
        margin = ops.moveaxis(margin, self._axis, -1)
        if not self._fft_axes:
            return ops.as_complex(margin, margin)
        return ops.get_namespace(margin).fft.rfftn(margin, axes=self._fft_axes)

    def __call__(self, residual: Array) -> Array:
        """Return the (rows, *grid) Newton step for `residual`, which is 0 outside the margin."""
        xp = ops.get_namespace(residual)
        margin = ops.slice_axis(residual, self._start, self._stop, self._axis)
        step = self._inverse(self._transform(margin))
        if self._fft_axes:
            step = xp.fft.irfftn(step, s=self._fft_shape, axes=self._fft_axes)
        else:
            step = xp.real(step)
        return ops.pad(ops.moveaxis(step, -1, self._axis), self._start, 0, self._axis)


class Imputer:
    """Imputes the margins and the holes of images, under the prior and noise of `wiener`.

    `observed` and `pixel_weights` are (rows, *frame). A pixel of weight w has the relative noise
    variance 1 / w, and the excess over 1 is a latent variable. None stands for weights of 1.
    """

    def __init__(self, wiener: WienerFilter, observed: Array, pixel_weights: Array | None) -> None:
        xp = ops.get_namespace(observed)
        basis = wiener.basis
        self._wiener = wiener
        self._basis = basis
        self._observed = observed
        self._frame_shape = tuple(observed.shape[1:])
        kernel = basis.synthesise(ops.as_complex(wiener.precision, wiener.precision))
        kernel = kernel / math.sqrt(math.prod(basis.shape))
        self._margins = [
            _MarginPreconditioner(kernel, axis, start)
            for axis, start, stop in zip(basis.axes, self._frame_shape, basis.shape, strict=True)
            if stop > start
        ]
        self._holes = None if pixel_weights is None else HoleModel(wiener, pixel_weights)
        self._unknown_count: Array = math.prod(basis.shape) - math.prod(self._frame_shape) + 1
        if self._holes is not None:
            # A few low frequencies dominate a wide hole, so it needs a tighter tolerance.
            self._unknown_count = xp.where(
                self._holes.has_wide_hole, 1.0, self._unknown_count + self._holes.area
            )

    def _precondition_margins(self, residual: Array) -> Array:
        return functools.reduce(operator.add, (margin(residual) for margin in self._margins))

    def _precondition(self, residual: Array) -> Array:
        if self._holes is None:
            return self._precondition_margins(residual)
        step = self._holes.precondition(residual)
        return step + self._precondition_margins(residual) if self._margins else step

    def _apply_hessian(self, direction: Array) -> Array:
        product = self._basis.filter(direction, self._wiener.precision)
        return product if self._holes is None else product + self._holes.data_precision * direction

    def impute(
        self,
        initial: Array,
        noise_level: Array,
        prior_mean: Array | None = None,
        max_steps: int = _MAX_STEPS,
    ) -> Array:
        """Return (rows, *grid) data whose unknown pixels are set to their conditional means.

        Parameters
        ----------
        initial
            (rows, *grid): the observed pixels, and initial values for the others.
        noise_level
            (rows, 1, ...): sets the tolerance. A row where it is infinite is returned unchanged.
        prior_mean
            (rows, *grid): the prior mean of the data; 0 by default.
        max_steps
            The maximum number of conjugate gradient steps.
        """
        centred = initial if prior_mean is None else initial - prior_mean
        gradient = self._basis.filter(centred, self._wiener.precision)
        if self._holes is not None:
            deviation = initial - pad_with_zeros(self._observed, self._basis.shape)
            gradient = gradient + self._holes.data_precision * deviation
        tolerance = _TOLERANCE * self._unknown_count * noise_level**2
        return solve_conjugate_gradient(
            self._apply_hessian,
            self._precondition,
            compute_inner_product,
            initial,
            -gradient,
            max_steps,
            lambda state: state.squared_residual <= tolerance,
        )

    def compute_variance(self) -> tuple[Array, Array]:
        """Return the variance that imputation adds to the scene, over the noise variance.

        Returns
        -------
        variance : Array
            (rows, *frame): from the margins and the holes.
        mean_margin_variance : Array
            (rows, 1, ...): the mean over the frame of the term from the margins.
        """
        xp = ops.get_namespace(self._observed)
        margin_variance = self._estimate_margin_variance() if self._margins else 0 * self._observed
        hole_variance: Array = 0.0
        if self._holes is not None:
            hole_variance = crop_to_frame(self._holes.compute_variance(), self._frame_shape)
        mean_margin_variance = xp.mean(margin_variance, axis=self._basis.axes, keepdims=True)
        return margin_variance + hole_variance, mean_margin_variance

    def _estimate_margin_variance(self) -> Array:
        """Return a Monte Carlo estimate, smoothed to a sum of one profile for each axis."""
        basis = self._basis
        precision = self._wiener.precision
        xp = ops.get_namespace(precision)
        grid_size = math.prod(basis.shape)
        draw_count = 1 if grid_size >= 16 * max(basis.shape) else 8

        def add_draw(state: tuple[Array, Array]) -> tuple[Array, Array]:
            mean_square, normals = state
            data_error = self._precondition_margins(basis.filter(normals, xp.sqrt(precision)))
            scene_error = basis.filter(data_error, self._wiener.compute_gain())
            squared_error = crop_to_frame(scene_error, self._frame_shape) ** 2
            return mean_square + squared_error / draw_count, xp.roll(normals, 1 + grid_size // 11)

        shape = (precision.shape[0], *self._frame_shape)
        zeros = xp.zeros(shape, dtype=precision.dtype, device=ops.get_device(precision))
        normals = make_fixed_noise(basis.shape, precision)
        mean_square, _ = ops.fori_loop(draw_count, add_draw, (zeros, normals))
        other_axes = [tuple(other for other in basis.axes if other != axis) for axis in basis.axes]
        profile_sum = sum(
            xp.mean(mean_square, axis=axes, keepdims=True) if axes else mean_square
            for axes in other_axes
        )
        mean = xp.mean(mean_square, axis=basis.axes, keepdims=True)
        return ops.clip_min(profile_sum - (len(basis.axes) - 1) * mean, 0.0)
