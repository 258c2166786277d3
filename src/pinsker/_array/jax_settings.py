"""Isolate this package's calls from the caller's JAX debugging options."""

import contextlib
import functools
import sys
from collections.abc import Callable

# Kernels rely on NumPy's broadcasting and promotion. NaN and infinity mark result fields that do
# not apply, such as `Fit.bandwidth` outside `smooth`.
_REQUIRED_SETTINGS = {
    "numpy_rank_promotion": "allow",
    "numpy_dtype_promotion": "standard",
    "debug_nans": False,
    "debug_infs": False,
}


def use_default_jax_settings[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with JAX's default promotion rules, and without its checks for NaN."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if (jax := sys.modules.get("jax")) is None:
            return function(*args, **kwargs)
        with contextlib.ExitStack() as stack:
            for name, value in _REQUIRED_SETTINGS.items():
                if (setting := getattr(jax, name)).value != value:
                    stack.enter_context(setting(value))
            return function(*args, **kwargs)

    return wrapper
