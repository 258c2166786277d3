"""The entry points for linear systems."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._api.matrices import make_factorisation, solve_directly
from pinsker._api.operators import (
    convert_operator,
    densify_small_operator,
    needs_iterative_solver,
    solve_iteratively,
)
from pinsker._api.shapes import flatten_observations, reshape_to_grid
from pinsker._api.solve_options import SolveOptions, check_options
from pinsker._array import ArrayLike
from pinsker._core.entry import keep_half_precision
from pinsker._core.observations import AxisLayout, resolve_signal_axis
from pinsker._core.result import Fit
from pinsker._systems.factorisation import Factorisation
from pinsker.rules import Rule


@ops.disable_torch_compile
@keep_half_precision
def solve(
    A: Any,
    y: ArrayLike,
    *,
    noise: ArrayLike | None = None,
    penalty: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    nonnegative: bool = False,
    robust: bool | None = None,
    shape: int | Sequence[int] | None = None,
    axis: int | None = None,
    rule: Rule | None = None,
    draws: int = 0,
    rng: Any = None,
) -> Fit:
    """Estimate x from y = A x + noise · ξ, with the regularisation chosen for each signal.

    Parameters
    ----------
    A
        (m, n) matrix, of any shape and rank, or the result of `factorise`. It is factorised once
        for the whole batch. It may also be a SciPy sparse matrix or `LinearOperator`, or a linear
        function of JAX arrays or PyTorch tensors. Large ones are solved iteratively.
    y
        (..., m) data. If `A` is a function, the trailing axes may have the shape of its output. If
        `y` or a matrix is complex then so is x, and E|ξ|² = 1.
    noise
        Standard deviation of an observation whose weight is 1; broadcasts against `y`. By default
        it is estimated. 0 gives the pseudo-inverse.
    penalty
        (p, n) matrix L, such as `differences` gives, so that ‖L x‖ is penalised instead of ‖x‖.
        The null space of L is not shrunk. By default, priors from white to very smooth are
        averaged by their evidence, and compared with spikes, steps, kinks or a sinusoid on a
        smooth part. ``differences(n, 0)`` gives plain ridge regression.
    weights
        Relative inverse variances: (m,), or broadcasting against `y`. 0 excludes a value.
    nonnegative
        Constrain x, its bands and its draws to be at least 0. The regularisation is chosen under
        the constraint.
    robust
        Whether to detect outliers, impute them and mark them in `fit.outliers`. By default
        `Evidence` does so if there is evidence of outliers, and other rules do not.
    shape
        The shape of x, and so of the estimate. It is required if `A` is a function.
    axis
        The axis along which each signal lies, in `y` and in the estimate; by default the last.
    rule
        By default `Evidence`. Other rules use a single prior covariance, and order the coordinates
        by decreasing singular value.
    draws, rng
        The number of posterior draws in `fit.draws`, and their source: a seed, a NumPy generator
        or a JAX key.

    Returns
    -------
    Fit
        `stderr` is the posterior standard deviation of each x_j, and `dof` is the trace of the map
        from y to A x. By default `choice` is the priors' mean μ, in the penalty ‖μ L x‖².

    Notes
    -----
    With A = U diag(b) Vᵀ the estimate is V diag(λ / b) Uᵀ y, for the filter λ that the rule
    chooses. A penalty is first reduced to the identity by a change of variables.

    Examples
    --------
    >>> A = [[1.0, 0.0], [1.0, 1.0], [1.0, 2.0], [1.0, 3.0]]
    >>> solve(A, [1.01, 2.98, 5.02, 6.99]).estimate.round(1)
    array([1., 2.])
    """
    options = check_options(nonnegative, robust, shape, rule, draws, rng)
    A, signal_shape = convert_operator(A, options.shape, y)
    penalty = densify_small_operator(penalty)
    layout = None
    if axis is None and len(signal_shape) > 1 and np.shape(y)[-len(signal_shape) :] == signal_shape:
        y, noise, weights, layout = flatten_observations(y, noise, weights, len(signal_shape))
    options = options._replace(axis=resolve_signal_axis(y, axis))

    is_iterative = needs_iterative_solver(A, penalty, options.nonnegative)
    fit_system = solve_iteratively if is_iterative else solve_directly
    fit = fit_system(A, y, noise, penalty, weights, options)

    return _restore_shapes(fit, options, layout)


def _restore_shapes(fit: Fit, options: SolveOptions, layout: AxisLayout | None) -> Fit:
    """Reshape the fields like x to `options.shape`, and the fields like y by `layout`."""
    if options.shape is not None:
        ndim = fit.estimate.ndim
        fit = reshape_to_grid(fit, options.shape, options.axis % ndim - ndim)
    if layout is not None:
        fit = fit._replace(noise=layout.restore(fit.noise), outliers=layout.restore(fit.outliers))
    return fit


@ops.disable_torch_compile
def factorise(
    A: ArrayLike, *, penalty: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Factorisation:
    """Compute the decompositions of `A` once, for repeated calls of `solve`.

    Pass the result to `solve` in place of `A`. The arguments are those of `solve`, with one
    weight for each row. For complex data `A` must be complex here.

    Parameters
    ----------
    A, penalty
        As in `solve`, but only as matrices.
    weights
        (m,) relative inverse variances.

    Returns
    -------
    Factorisation
        The singular value decompositions that `solve` needs.

    Examples
    --------
    >>> line = factorise([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0], [1.0, 3.0]])
    >>> solve(line, [1.01, 2.98, 5.02, 6.99]).estimate.round(1)
    array([1., 2.])
    """
    return make_factorisation(A, penalty, weights)
