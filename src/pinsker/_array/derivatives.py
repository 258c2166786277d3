"""Custom derivative rules for JAX and PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

from pinsker._array.backends import (
    Array,
    is_jax,
    is_on_cpu,
    is_torch,
    is_tracer,
    is_transformed,
)
from pinsker._array.jax_settings import use_default_jax_settings


def stop_gradient(x: Array) -> Array:
    """Return `x` with a derivative of zero."""
    if is_jax(x):
        import jax

        return jax.lax.stop_gradient(x)
    return x.detach() if is_torch(x) else x


@functools.cache
def _make_jax_derivative_override() -> Callable[[Array, Array], Array]:
    import jax

    override = jax.custom_jvp(lambda value, surrogate: value)
    override.defjvp(lambda pair, tangents: (override(*pair), tangents[1]))
    return override


def with_derivative_of(value: Array, surrogate: Array) -> Array:
    """Return `value`, with the derivatives of `surrogate`, which is mathematically equal to it."""
    if is_jax(surrogate):
        return _make_jax_derivative_override()(stop_gradient(value), surrogate)
    return stop_gradient(value) + (surrogate - stop_gradient(surrogate))


def with_jvp(rule: Callable[..., Array]) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Return a decorator that gives a JAX function the JVP `rule(result, primals, tangents)`."""

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        @functools.wraps(function)
        def wrapper(*arrays: Array) -> Array:
            import jax

            def compute_jvp(
                primals: tuple[Array, ...], tangents: tuple[Array, ...]
            ) -> tuple[Array, Array]:
                result = custom_function(*primals)
                if is_on_cpu(result):
                    # On a CPU, XLA would recompute the result for each of its uses in `rule`.
                    result = jax.lax.optimization_barrier(result)
                return result, rule(result, primals, tangents)

            custom_function = jax.custom_jvp(function)
            custom_function.defjvp(use_default_jax_settings(compute_jvp))
            return custom_function(*arrays)

        return wrapper

    return decorate


def may_require_grad(x: Array | None) -> bool:
    """Return whether `x` may be differentiated with respect to."""
    if x is not None and is_torch(x):
        import torch

        if is_transformed(x) or x.requires_grad:
            return True
        return torch.autograd.forward_ad.unpack_dual(x).tangent is not None
    return is_tracer(x)


@functools.cache
def _make_torch_identity(
    order: int, error_message: str, current_order: int = 0
) -> Callable[[Array], Array]:
    """Return the identity's derivative of `current_order`, which raises beyond `order`."""
    import torch

    def apply_chain_rule(context: Any, tangent: Array) -> Array:
        if current_order == order:
            raise NotImplementedError(error_message)
        return tangent * _make_torch_identity(order, error_message, current_order + 1)(
            *context.saved_tensors
        )

    def save_inputs(context: Any, inputs: tuple[Array], _: Array) -> None:
        context.save_for_backward(*inputs)
        context.save_for_forward(*inputs)

    class Identity(torch.autograd.Function):  # type: ignore[misc]
        generate_vmap_rule = True
        forward = staticmethod(
            lambda x: torch.full_like(x, current_order == 1) if current_order else x.clone()
        )
        setup_context = staticmethod(save_inputs)
        backward = jvp = staticmethod(apply_chain_rule)

    return Identity.apply  # type: ignore[no-any-return]


def limit_derivative_order(order: int, x: Array, error_message: str) -> Array:
    """Return `x`; a derivative of higher `order` through it raises `NotImplementedError`."""
    if is_torch(x):
        return _make_torch_identity(order, error_message)(x)
    if not is_tracer(x):
        return x
    import jax

    def compute_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        if order == 0:
            raise NotImplementedError(error_message)
        return limit_derivative_order(order - 1, primals[0], error_message), tangents[0]

    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(compute_jvp)
    return identity(x)
