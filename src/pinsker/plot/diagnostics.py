"""Diagnostic plots for the choice of a regularisation parameter."""

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker.filters import Family, Ridge
from pinsker.filters.risk import risk_estimate
from pinsker.plot.arguments import Axes, resolve_axes, to_host_signal
from pinsker.theory.oracles import make_filter_bank


def risk_curve(
    y: ArrayLike,
    noise: ArrayLike,
    family: Family | ArrayLike,
    ax: Axes | None = None,
    *,
    spectrum: ArrayLike | None = None,
) -> Axes:
    """Draw each filter's estimated risk minus the minimum, with a line for each order.

    Parameters
    ----------
    y
        (d,) coefficients of one signal.
    noise
        Standard deviation of the noise.
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.
    ax
        The axes to draw on; by default those of a new figure.
    spectrum
        (d,) values of b; by default all 1.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Notes
    -----
    The risks are those of `pinsker.risk_estimate`. The marked minimum is the filter that
    `UnbiasedRisk` chooses; a flat curve around it means that the choice is poorly determined.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import pinsker as pk
    >>> ax = pk.plot.risk_curve([5.0, -3.0, 2.0, 0.5, -0.3], 0.5, pk.filters.Projection())
    >>> plt.close()
    """
    risks = to_host_signal("y", risk_estimate(y, noise, family, spectrum=spectrum))
    ax = resolve_axes(ax)
    b = np.ones(np.shape(y)) if spectrum is None else abs(np.asarray(ops.to_host(spectrum)))
    bank = make_filter_bank(family, b)
    is_ordered = bank.run_length > 1
    line_length = bank.run_length if is_ordered else bank.size
    labels = bank.labels if is_ordered else np.arange(1, bank.size + 1)
    excess = risks - risks.min()
    ax.plot(labels.reshape(-1, line_length).T, excess.reshape(-1, line_length).T)
    ax.plot(labels[risks.argmin()], 0, "ko", label="choice", clip_on=False)
    ax.set_yscale("symlog", linthresh=np.quantile(excess, 0.05) or 1.0)
    ax.set(xscale="log", ylim=(0, None), xlabel="filter", ylabel="estimated risk − minimum")
    ax.legend()
    return ax


def _project_on_singular_vectors(A: ArrayLike, y: ArrayLike) -> tuple[Array, Array, float]:
    """Return the singular values, Uᵀy, and the sum of squares of `y` outside the span of U."""
    y = to_host_signal("y", y)
    U, b, _ = np.linalg.svd(ops.to_host(A), full_matrices=False)
    coefficients = y @ U
    return b, coefficients, float(np.sum((y - U @ coefficients) ** 2))


def picard(A: ArrayLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw the singular values, the data's coefficients, and the ratio of the two.

    Parameters
    ----------
    A
        (m, n) matrix.
    y
        (m,) data.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Notes
    -----
    The discrete Picard condition holds while the coefficients |uᵀy| decay faster than the singular
    values b. Where they level off at the noise, their ratio grows and regularisation is needed.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import pinsker as pk
    >>> A, x = pk.theory.integral_equations(32)["shaw"]
    >>> ax = pk.plot.picard(A, A @ x)
    >>> plt.close()
    """
    b, coefficients, _ = _project_on_singular_vectors(A, y)
    ax = resolve_axes(ax)
    nonzero = np.flatnonzero(b > 1e-15 * b[0])
    b = b[nonzero]
    magnitudes = abs(coefficients[nonzero])
    for values, label in ((b, "b"), (magnitudes, "|uᵀy|"), (magnitudes / b, "|uᵀy| / b")):
        ax.semilogy(nonzero + 1, values, ".-", label=label)
    ax.set(xlabel="k")
    ax.legend()
    return ax


def l_curve(A: ArrayLike, y: ArrayLike, ax: Axes | None = None, *, mu: float | None = None) -> Axes:
    """Draw the norm of the ridge solution against that of its residual, and mark one `mu`.

    Parameters
    ----------
    A
        (m, n) matrix.
    y
        (m,) data.
    ax
        The axes to draw on; by default those of a new figure.
    mu
        A parameter to mark, in the penalty μ² ‖x‖².

    Returns
    -------
    Axes
        The axes that were drawn on.

    References
    ----------
    Hansen (1992), Analysis of discrete ill-posed problems by means of the L-curve.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import pinsker as pk
    >>> A, x = pk.theory.integral_equations(32)["shaw"]
    >>> ax = pk.plot.l_curve(A, A @ x, mu=0.01)
    >>> plt.close()
    """
    b, coefficients, min_rss = _project_on_singular_vectors(A, y)
    ax = resolve_axes(ax)
    least_squares = np.divide(coefficients, b, where=b > 0, out=np.zeros_like(b))

    def plot_norms(family: Ridge, *style: str, **options: str) -> None:
        bank = make_filter_bank(family, b)
        rss = bank.sum_squared_complement(coefficients[None] ** 2) + min_rss
        squared_norm = bank.sum_squared_filter(least_squares[None] ** 2)
        ax.loglog(np.sqrt(rss[0]), np.sqrt(squared_norm[0]), *style, **options)

    plot_norms(Ridge(b[0] * np.geomspace(max(b[-1] / b[0], 1e-8), 1, 200)))
    if mu is not None:
        plot_norms(Ridge([float(mu)]), "ko", label=f"μ = {float(mu):.2g}")
        ax.legend()
    ax.set(xlabel="‖Ax − y‖", ylabel="‖x‖")
    return ax
