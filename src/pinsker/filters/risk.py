"""Cavalier, Golubev, Picard and Tsybakov's unbiased estimate of a filter's risk."""

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._posterior.lengths import clear_padding, make_length_mask
from pinsker.filters.family import Family, as_family

_CONSTRAINTS = ops.Constraints(x=ops.FINITE, noise=ops.NON_NEGATIVE, spectrum=ops.FINITE)


@ops.allow_in_torch_graph()
def risk_estimate(
    x: ArrayLike,
    noise: ArrayLike,
    family: Family | ArrayLike,
    *,
    spectrum: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
) -> Array:
    """Estimate the risk of every filter in a family, up to the constant ‖θ‖².

    With X = x/b this is U(λ) = Σ (λ² − 2λ) X² + 2 Σ λ noise²/b², whose mean is the risk of λX
    less ‖θ‖². Coordinates with b = 0 carry no information about θ, and are omitted.

    Parameters
    ----------
    x
        (..., d) observed coefficients, b θ + noise · ξ. If complex, E|ξ|² is 1.
    noise
        Standard deviation of the noise; broadcasts against `x`.
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.
    spectrum
        (d,) values of b; by default all 1.
    lengths
        For a padded batch, the (...) number of coefficients of each signal. The padding adds
        nothing to U, and the family's default grids are those of the padded length.

    Returns
    -------
    (..., K) values of U.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), (8).

    Examples
    --------
    >>> from pinsker.filters import Projection
    >>> risk_estimate([3.0, 2.0, 0.5], 1.0, Projection())
    array([-7.  , -9.  , -7.25])
    """
    ops.check_not_dataframe("x", x, "pass `x.to_numpy()` for rows or `x.to_numpy().T` for columns")
    # Only the moduli of complex coefficients matter.
    x, spectrum = (ops.split_modulus_phase(value)[0] for value in (x, spectrum))
    x, noise, family, spectrum, lengths = ops.coerce(
        {"x": x}, noise=noise, family=as_family(family), spectrum=spectrum, lengths=lengths
    )
    ops.check_signals("x", x)
    ops.check_broadcasts("noise", noise, "x", x)
    check_spectrum(spectrum, x.shape[-1])
    if lengths is not None:
        x, noise, lengths = clear_padding(x, noise, lengths)
        noise = noise * ops.cast_mask(make_length_mask(lengths, x), x)
    risks, valid = _estimate_risks(x, noise, family, spectrum)
    _CONSTRAINTS.report_errors_without_sync(
        valid, x=x, noise=noise, family=family, spectrum=spectrum
    )
    return risks


def check_spectrum(spectrum: Array | None, length: int) -> None:
    """Raise an error unless `spectrum` is None or has the shape (length,)."""
    if spectrum is not None:
        ops.check_array("spectrum", spectrum)
        if tuple(spectrum.shape) != (length,):
            raise ValueError(
                f"`spectrum` has shape {tuple(spectrum.shape)}; pass one value for each "
                f"coordinate, as ({length},)."
            )


@ops.jit_kernel
def _estimate_risks(
    x: Array, noise: Array, family: Family, spectrum: Array | None
) -> tuple[Array, Array]:
    """Return the (..., K) values of U, and whether all the inputs are valid."""
    xp = ops.get_namespace(x)
    length = x.shape[-1]
    b = ops.full(length, 1.0, x) if spectrum is None else spectrum
    bank = family.bank(b)
    inverse_b = ops.safe_divide(1.0, b)[None, :]
    shared_valid = _CONSTRAINTS.compute_valid_mask(family=family, spectrum=b)
    # The penalty Σ λ noise²/b² is computed once, unless its shape over k differs between signals.
    is_homoscedastic = noise.ndim == 0 or noise.shape[-1] == 1
    shared_penalty = None
    if is_homoscedastic:
        shared_penalty = bank.trace(inverse_b**2)
    elif ops.is_shared(noise):
        shared_penalty = bank.trace((xp.reshape(noise, (-1,)) * inverse_b) ** 2)

    def estimate_block(x: Array, noise: Array) -> tuple[Array, Array]:
        valid = _CONSTRAINTS.compute_valid_mask(x=x, noise=noise) & shared_valid
        penalty = bank.trace((noise * inverse_b) ** 2) if shared_penalty is None else shared_penalty
        factor = 2 * noise**2 if is_homoscedastic else 2 * xp.ones_like(noise[:, :1])
        squares = (x if spectrum is None else x * inverse_b) ** 2
        return ops.mask_invalid(factor, valid) * penalty - bank.sum_retained(squares), valid

    block_rows = ops.get_block_rows(x, max(length, bank.size), bank.min_block_rows)
    risks, valid = ops.map_blocks(estimate_block, x, noise, rows=block_rows)
    return risks, xp.all(valid)
