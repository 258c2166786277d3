"""Plots of the result for one signal."""

import numpy as np

from pinsker import _array as ops
from pinsker._api import Fit
from pinsker._array import ArrayLike
from pinsker._posterior import Posterior
from pinsker.plot.arguments import Axes, resolve_axes, to_host_signal


def fit(
    fit: Fit,
    ax: Axes | None = None,
    *,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    level: float = 0.95,
) -> Axes:
    """Draw an estimate with its pointwise band, over the data `y` if they are given.

    A curve's outliers are marked with crosses, on the curve itself if `y` is not given.

    Parameters
    ----------
    fit
        The result for one signal, with a real, one-dimensional estimate.
    ax
        The axes to draw on; by default those of a new figure.
    x
        (n,) positions of the estimate, in any order; by default 0, 1, 2...
    y
        (n,) data at those positions.
    level
        The probability of the band.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import pinsker as pk
    >>> y = [0.1, 0.9, 2.2, 2.8, 4.1, 5.0]
    >>> ax = pk.plot.fit(pk.smooth(y, noise=0.2), y=y)
    >>> plt.close()
    """
    estimate = to_host_signal("fit", fit.estimate)
    ax = resolve_axes(ax)
    x = np.arange(estimate.size) if x is None else np.asarray(ops.to_host(x))
    values = estimate if y is None else to_host_signal("y", y)
    if y is not None:
        ax.plot(x, values, ".", color="silver", markersize=4, zorder=0.5)
    outliers = ops.to_host(fit.outliers)
    # The outliers of a linear system index its data, and not its solution.
    is_curve = np.isfinite(ops.to_host(fit.bandwidth)).all()
    if is_curve and outliers.shape == x.shape and outliers.any():
        ax.scatter(
            x[outliers], values[outliers], s=20, c="crimson", marker="x", label="outlier", zorder=3
        )
    order = np.argsort(x)
    band = [ops.to_host(bound)[order] for bound in fit.interval(level)]
    (line,) = ax.plot(x[order], estimate[order], label="estimate")
    ax.fill_between(x[order], *band, color=line.get_color(), alpha=0.25, label=f"{level:.0%} band")
    ax.legend()
    return ax


def posterior(post: Posterior, ax: Axes | None = None) -> Axes:
    """Draw the posterior over the cut-off, on the range where it has appreciable mass.

    Parameters
    ----------
    post
        The result of `pinsker.posterior` for one signal.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import pinsker as pk
    >>> ax = pk.plot.posterior(pk.posterior([5.0, -3.0, 2.0, 0.5, -0.3], noise=0.5))
    >>> plt.close()
    """
    pmf = to_host_signal("post", post.pmf)
    ax = resolve_axes(ax)
    support = np.flatnonzero(pmf >= 1e-3 * pmf.max())
    edges = np.arange(pmf.size + 1) + 0.5
    ax.stairs(pmf, edges, fill=True, label=f"P(N > d) = {float(post.tail):.2g}")
    ax.axvline(int(post.map), color="black", linestyle=":", label="most probable")
    ax.set(xlim=(support[0], support[-1] + 2), xlabel="cut-off N", ylabel="P(N | x)")
    ax.legend()
    return ax
