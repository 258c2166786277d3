"""The matrix and the adjoint of a linear function of JAX arrays or PyTorch tensors."""

from collections.abc import Callable

import numpy as np

from pinsker._array.backends import Array, constant, get_namespace, is_jax
from pinsker._array.coercion import to_host

Function = Callable[[Array], Array]


def compute_jacobian(function: Function, zero: Array) -> Array:
    """Return the (outputs, inputs) Jacobian of `function` at `zero`, with both flattened."""
    xp = get_namespace(zero)
    if is_jax(zero):
        from jax import jacfwd
    else:
        from torch.func import jacfwd  # type: ignore[no-redef]

    flat = xp.reshape(zero, (-1,))
    return jacfwd(lambda x: xp.reshape(function(xp.reshape(x, zero.shape)), (-1,)))(flat)


def make_host_matvecs(function: Function, zero: Array) -> tuple[Function, Function]:
    """Return `function`, whose input is like `zero`, and its adjoint, on flat NumPy vectors."""
    forward: Function
    if is_jax(zero):
        import jax

        output = function(zero)
        # Unlike `linear_transpose`, `vjp` supports loops.
        forward = jax.jit(function)
        adjoint = jax.jit(lambda u: jax.vjp(function, zero)[1](u))
    else:
        import torch

        forward = function
        output, adjoint = torch.func.vjp(function, zero)

    def wrap_for_host(product: Function, like: Array) -> Function:
        return lambda v: np.ravel(to_host(product(constant(v.reshape(like.shape), like))))

    return wrap_for_host(forward, zero), wrap_for_host(lambda u: adjoint(u)[0], output)
