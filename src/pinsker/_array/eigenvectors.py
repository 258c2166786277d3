"""The symmetric eigenproblem, with derivatives that stay finite at repeated eigenvalues."""

from pinsker._array.backends import Array, get_device, get_namespace, is_torch
from pinsker._array.derivatives import may_require_grad, stop_gradient, with_derivative_of
from pinsker._array.numerics import get_epsilon, safe_divide
from pinsker._array.products import matmul


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Return the ascending eigenvalues (..., n) and column eigenvectors of (..., n, n) `matrices`.

    The matrices must be scaled to a norm of about 1 at most. Eigenvectors of a repeated eigenvalue
    do not rotate within their eigenspace, so the first two derivatives are correct if the caller's
    result is invariant to such rotations.
    """
    xp = get_namespace(matrices)
    detached = stop_gradient(matrices)
    # For float32 on CUDA, PyTorch uses the Jacobi method, which is less accurate.
    detached = detached.double() if is_torch(detached) and detached.is_cuda else detached
    values, vectors = (
        xp.astype(factor, matrices.dtype, copy=False) for factor in xp.linalg.eigh(detached)
    )
    if not may_require_grad(matrices):
        return values, vectors
    is_separated = abs(values[..., None, :] - values[..., None]) > get_epsilon(values) ** 0.7
    identity = xp.eye(values.shape[-1], dtype=values.dtype, device=get_device(values))
    refined = vectors
    # Ogita and Aishima's Newton refinement from the solution: one step per derivative order.
    for _ in range(2):
        projected = matmul(refined.mT, matmul(matrices, refined))
        orthogonality_error = identity - matmul(refined.mT, refined)
        rayleigh_quotients = xp.sum(projected * identity, axis=-1) / (
            1 - xp.sum(orthogonality_error * identity, axis=-1)
        )
        gaps = xp.where(
            is_separated, rayleigh_quotients[..., None, :] - rayleigh_quotients[..., None], 0.0
        )
        correction = xp.where(
            is_separated,
            safe_divide(projected + rayleigh_quotients[..., None, :] * orthogonality_error, gaps),
            orthogonality_error / 2,
        )
        refined = refined + matmul(refined, correction)
    return with_derivative_of(values, rayleigh_quotients), with_derivative_of(vectors, refined)
