"""The exact risks of fixed filters, and the best filter.

These run on NumPy in float64, or on JAX if an argument is a tracer.
"""

from typing import Any, NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._array.backends import is_tracer
from pinsker.filters.family import Family, FilterBank, as_family


def _convert_arguments(
    theta: ArrayLike, noise: ArrayLike, spectrum: ArrayLike | None, family: Any = None
) -> tuple[Array, Array, Array]:
    """Return θ, the noise and the spectrum, by default all 1, as arrays of one backend."""
    arguments = ops.TupleNode((theta, noise, spectrum, family))
    tracers = [value for _, value in ops.list_leaves(arguments) if is_tracer(value)]
    xp = ops.get_namespace(tracers[0]) if tracers else np
    theta = xp.asarray(theta, dtype=xp.result_type(float, *tracers))
    b = xp.ones(theta.shape[-1]) if spectrum is None else spectrum
    return theta, xp.asarray(noise, dtype=theta.dtype), xp.asarray(b, dtype=theta.dtype)


def compute_inverse_variances(
    theta: ArrayLike, noise: ArrayLike, spectrum: ArrayLike | None
) -> Array:
    """Return the variances noise²/b² of y/b, broadcast against `theta`, with 0 where b is 0."""
    theta, noise, b = _convert_arguments(theta, noise, spectrum)
    return ops.get_namespace(theta).broadcast_arrays(ops.safe_divide(noise, b) ** 2, theta)[0]


def cutoff_risks(theta: ArrayLike, noise: ArrayLike, *, spectrum: ArrayLike | None = None) -> Array:
    """Return the exact risk Σ_{i≤k} noise²/b² + Σ_{i>k} θ² of each cut-off k = 1..d.

    A coordinate with b = 0 cannot be estimated, and costs its θ² wherever it lies.

    Parameters
    ----------
    theta
        (..., d) true coefficients.
    noise
        Standard deviation of the noise; broadcasts against `theta`.
    spectrum
        (d,) values of b; by default all 1.

    Returns
    -------
    Array
        (..., d) risks.

    References
    ----------
    Babenko and Belitser (2010), (7) and (8).

    Examples
    --------
    >>> cutoff_risks([3.0, 2.0, 0.5], noise=1.0)
    array([5.25, 2.25, 3.  ])
    """
    theta, noise, b = _convert_arguments(theta, noise, spectrum)
    xp = ops.get_namespace(theta)
    variance = compute_inverse_variances(theta, noise, b)
    unidentified = 0.0 if spectrum is None else xp.where(b == 0, theta**2, 0.0)
    suffix_sums = xp.cumsum(theta[..., ::-1] ** 2, axis=-1)[..., ::-1]
    squared_bias = xp.concat([suffix_sums[..., 1:], xp.zeros_like(theta[..., :1])], axis=-1)
    return xp.cumsum(variance + unidentified, axis=-1) + squared_bias


def make_filter_bank(family: Family | ArrayLike, spectrum: ArrayLike) -> FilterBank:
    """Check `family`, and return its filters on a (d,) spectrum."""
    family = as_family(family)
    spectrum, _, _ = _convert_arguments(spectrum, 0.0, spectrum, family)
    spectrum, family = ops.coerce({"spectrum": spectrum}, family=family)
    if not is_tracer(spectrum):
        constraints = ops.Constraints(spectrum=ops.FINITE)
        constraints.report_errors(np.False_, spectrum=spectrum, family=family)
    bank: FilterBank = family.bank(spectrum)
    return bank


def filter_matrix(family: Family | ArrayLike, spectrum: ArrayLike) -> Array:
    """Return the (K, d) filters of a family on a (d,) spectrum.

    Parameters
    ----------
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.
    spectrum
        (d,) values of b.

    Returns
    -------
    Array
        A filter λ in each row.

    Examples
    --------
    >>> from pinsker.filters import Projection
    >>> filter_matrix(Projection(), [1.0, 0.5])
    array([[1., 0.],
           [1., 1.]])
    """
    return make_filter_bank(family, spectrum).matrix


def filter_risks(
    theta: ArrayLike,
    noise: ArrayLike,
    family: Family | ArrayLike,
    *,
    spectrum: ArrayLike | None = None,
) -> Array:
    """Return the (..., K) exact risks Σ (1 − λ)²θ² + Σ λ² noise²/b² of a family's filters.

    Parameters
    ----------
    theta
        (..., d) true coefficients.
    noise
        Standard deviation of the noise; broadcasts against `theta`.
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.
    spectrum
        (d,) values of b; by default all 1.

    Returns
    -------
    Array
        The risk of each filter, on the last axis.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), (7).

    Examples
    --------
    >>> filter_risks([3.0, 0.5], 1.0, [[1.0, 0.0], [0.9, 0.2]])
    array([1.25, 1.1 ])
    """
    theta, noise, b = _convert_arguments(theta, noise, spectrum, as_family(family))
    xp = ops.get_namespace(theta)
    variance, squares = xp.broadcast_arrays(compute_inverse_variances(theta, noise, b), theta**2)
    bank = make_filter_bank(family, b)
    squared_bias = bank.sum_squared_complement((squares * (b != 0)).reshape(-1, b.size))
    risks = squared_bias + bank.sum_squared_filter(variance.reshape(-1, b.size))
    return risks.reshape(*squares.shape[:-1], -1) + (squares * (b == 0)).sum(axis=-1, keepdims=True)


class Oracle(NamedTuple):
    """The best filter of a family for a known θ.

    Attributes
    ----------
    risk
        (...): its exact risk.
    filter
        (..., d): its values λ.
    """

    risk: Array
    number: Array
    """Its index in the family, from 0."""
    filter: Array


def oracle(
    theta: ArrayLike,
    noise: ArrayLike,
    family: Family | ArrayLike,
    *,
    spectrum: ArrayLike | None = None,
) -> Oracle:
    """Return the filter with the smallest exact risk.

    Parameters
    ----------
    theta
        (..., d) true coefficients.
    noise
        Standard deviation of the noise; broadcasts against `theta`.
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.
    spectrum
        (d,) values of b; by default all 1.

    Returns
    -------
    Oracle
        Its risk, its index in the family, and the filter itself.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), (7).

    Examples
    --------
    >>> from pinsker.filters import Projection
    >>> oracle([3.0, 2.0, 0.5], 1.0, Projection()).filter
    array([1., 1., 0.])
    """
    risks = filter_risks(theta, noise, family, spectrum=spectrum)
    index = risks.argmin(axis=-1)
    _, _, b = _convert_arguments(theta, noise, spectrum, as_family(family))
    filters = make_filter_bank(family, b).get_filters(index.ravel())
    return Oracle(risks.min(axis=-1), index, filters.reshape(*index.shape, -1))


class AdmissibleSet(NamedTuple):
    """The cut-offs whose risk is within a factor τ of the oracle's."""

    within: Array
    """(..., d): whether each of 1..d is admissible."""
    beyond: Array
    """(...): how many cut-offs just past d are admissible too, θ being 0 there."""


def admissible_set(
    theta: ArrayLike, noise: ArrayLike, tau: float, *, spectrum: ArrayLike | None = None
) -> AdmissibleSet:
    """Return the set (21) of Babenko and Belitser, which need not be an interval.

    Parameters
    ----------
    theta
        (..., d) true coefficients.
    noise
        Standard deviation of the noise; broadcasts against `theta`.
    tau
        How many times the best cut-off's risk is allowed; at least 1.
    spectrum
        (d,) values of b; by default all 1.

    Returns
    -------
    AdmissibleSet
        The cut-offs whose risk is at most `tau` times the smallest.

    References
    ----------
    Babenko and Belitser (2010), (21).

    Examples
    --------
    >>> admissible_set([2, 0, 0, 0, 2, 0], noise=1.0, tau=1.2).within.nonzero()[0] + 1
    array([1, 2, 5, 6])
    """
    if not tau >= 1:
        raise ValueError(f"`tau` is {tau}; pass a tolerance of at least 1.")
    risks = cutoff_risks(theta, noise, spectrum=spectrum)
    # The slack keeps a tie on the admissible side despite rounding.
    limit = tau * risks.min(axis=-1) * (1 + 1e-12)
    step = compute_inverse_variances(theta, noise, spectrum)[..., -1]
    xp = ops.get_namespace(risks)
    beyond = xp.floor(xp.maximum(ops.safe_divide(limit - risks[..., -1], step), 0))
    return AdmissibleSet(risks <= limit[..., None], beyond)
