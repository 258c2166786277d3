"""Solve a batch of Hermitian Toeplitz systems, in memory that is linear in their size."""

from pinsker import _array as ops
from pinsker._array import Array


class ToeplitzInverse:
    """The inverses of positive definite Toeplitz matrices with the complex (..., m) `first_column`.

    Levinson's recursion computes the first and last columns of each inverse. The Gohberg–Semencul
    formula expresses the inverse by them, as two products of triangular Toeplitz matrices.
    """

    def __init__(self, first_column: Array) -> None:
        xp = ops.get_namespace(first_column)
        self._size = first_column.shape[-1]
        first_row = ops.conjugate(first_column)
        diagonal = xp.real(first_column[..., :1])

        def increase_order(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            forward, backward, error_variance = state
            backward = ops.pad(backward[..., :-1], 1, 0)
            reflection = xp.sum(first_row * backward, axis=-1, keepdims=True) / error_variance
            return (
                forward - ops.conjugate(reflection) * backward,
                backward - reflection * forward,
                error_variance * (1 - xp.real(reflection * ops.conjugate(reflection))),
            )

        is_first = ops.arange(0, self._size, diagonal) == 0
        unit_vector = xp.zeros_like(first_column) + xp.astype(is_first, first_column.dtype)
        forward, backward, self._error_variance = ops.fori_loop(
            self._size - 1, increase_order, (unit_vector, unit_vector, diagonal)
        )
        self._factor_spectra = [
            self._transform(forward),
            self._transform(ops.pad(backward[..., :-1], 1, 0)),
        ]

    def _transform(self, values: Array) -> Array:
        return ops.get_namespace(values).fft.fft(values, n=2 * self._size)

    def _inverse_transform(self, spectrum: Array) -> Array:
        return ops.get_namespace(spectrum).fft.ifft(spectrum)[..., : self._size]

    def __call__(self, vectors: Array) -> Array:
        """Return the (..., m) products of the inverses with (..., m) `vectors`."""
        spectrum = self._transform(vectors)
        positive_term, negative_term = (
            factor * self._transform(self._inverse_transform(ops.conjugate(factor) * spectrum))
            for factor in self._factor_spectra
        )
        return self._inverse_transform(positive_term - negative_term) / self._error_variance
