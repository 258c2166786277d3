"""Section 6 of Cavalier, Golubev, Picard and Tsybakov: the earth's blurred temperature."""

from dataclasses import dataclass

import numpy as np

from pinsker._array import Array
from pinsker.theory.classes import Minimax, minimax_filter


@dataclass(frozen=True)
class Earth:
    """A field on the torus of period 1, represented by Fourier coefficients with 0 at the centre.

    Parameters
    ----------
    size
        Frequencies along each axis.
    alpha0, q
        The blur: σ² = ((α₀² + k² + l²) / α₀²)^q. The paper prints q = 3/2; the blur that it
        describes has q = 3.
    p, m
        The Sobolev ball: the weights and orders of the derivatives along the two axes.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), section 6.

    Examples
    --------
    >>> Earth(size=5).spectrum.shape
    (5, 5)
    """

    size: int = 257
    alpha0: float = 1.0
    q: float = 1.5
    p: tuple[float, float] = (1.0, 1.0)
    m: tuple[float, float] = (1.0, 2.0)

    @property
    def _frequencies(self) -> Array:
        return np.arange(self.size, dtype=float) - self.size // 2

    @property
    def spectrum(self) -> Array:
        """(size, size): b = 1/σ."""
        squares = self._frequencies**2
        return (1 + np.add.outer(squares, squares) / self.alpha0**2) ** (-self.q / 2)

    @property
    def weights(self) -> Array:
        """(size, size): the a of the ball Σ a²|θ|² ≤ 1."""
        angular = abs(2 * np.pi * self._frequencies)
        return np.hypot(self.p[0] * angular[:, None] ** self.m[0], self.p[1] * angular ** self.m[1])

    @property
    def gamma(self) -> float:
        """The minimax risk is of order noise^(2γ)."""
        low, high = sorted(self.m)
        return 2 * low * high / (2 * low * high + low + (2 * self.q + 1) * high)

    def minimax(self, noise: float) -> Minimax:
        """Return the filter (48), which depends on the ball, and its risk.

        Parameters
        ----------
        noise
            Standard deviation of the noise in each coefficient.

        Returns
        -------
        Minimax
            The filter, its risk, μ, and the least favourable signal.
        """
        return minimax_filter(self.weights, noise, spectrum=self.spectrum)

    def coefficients(self, field: Array) -> Array:
        """Return the Fourier coefficients of a field sampled on a (size, size) grid.

        Parameters
        ----------
        field
            (..., size, size) real values on the grid.

        Returns
        -------
        Array
            Complex coefficients of the same shape. The central one is the field's mean.
        """
        return np.fft.fftshift(np.fft.fft2(field, norm="forward"), axes=(-2, -1))

    def field(self, coefficients: Array) -> Array:
        """Return the real field that has these coefficients.

        Parameters
        ----------
        coefficients
            (..., size, size) values, with frequency 0 at the centre.

        Returns
        -------
        Array
            The real part of their Fourier series, on the grid.
        """
        return np.fft.ifft2(np.fft.ifftshift(coefficients, axes=(-2, -1)), norm="forward").real

    def observe(self, field: Array, noise: float, rng: np.random.Generator) -> Array:
        """Return the field blurred, with white noise of this level in each coefficient.

        Parameters
        ----------
        field
            (..., size, size) real values on the grid.
        noise
            Standard deviation of the noise in a coefficient. That of a pixel is `size` times it.
        rng
            The generator of the noise.

        Returns
        -------
        Array
            The observed field, of the same shape.
        """
        blurred = self.field(self.spectrum * self.coefficients(field))
        return blurred + noise * self.size * rng.standard_normal(blurred.shape)
