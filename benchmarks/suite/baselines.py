"""The same results as a competent user would compute them, with NumPy or JAX as `xp`."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from pinsker import ALPHA_STAR
from pinsker.filters import Pinsker
from pinsker.theory import filter_matrix


def compute_log_marginal_likelihood(xp, x, noise):
    z = (x / noise) ** 2
    null = -z.sum(axis=-1, keepdims=True) / 2 - x.shape[-1] * xp.log(2 * np.pi * noise**2) / 2
    return null + xp.cumsum(z / 4 - math.log(2) / 2, axis=-1)


def compute_posterior_mean(xp, x, noise):
    logs = xp.cumsum(x**2 * (0.25 / noise**2) - (math.log(2) / 2 + ALPHA_STAR), axis=-1)
    weights = xp.exp(logs - logs.max(axis=-1, keepdims=True))
    tail = weights[..., -1:] / math.expm1(ALPHA_STAR)
    suffix_sums = xp.cumsum(weights[..., ::-1], axis=-1)[..., ::-1] + tail
    return suffix_sums / suffix_sums[..., :1] * x


def vmap_rows(kernel):
    return jax.vmap(lambda x, noise: kernel(jnp, x, noise), in_axes=(0, None))


def compute_dense_risk(x, weights, penalty):
    """Return U from precomputed (d, K) values of λ² − 2λ and (K,) penalties."""
    return x**2 @ weights + penalty


def select_anisotropic_filter(y, noise, b, widths, orders):
    k = abs(np.arange(len(y)) - len(y) // 2)
    terms = [(k / w) ** (2 * beta) for w in widths for beta in orders]
    squares = ((y / b) ** 2).ravel()
    variance = ((noise / b) ** 2).ravel()
    filters = (np.maximum(1 - np.sqrt(u[:, None] + v), 0).ravel() for u in terms for v in terms)
    return np.argmin([(f * (f - 2)) @ squares + 2 * f @ variance for f in filters])


def make_study(*estimators):
    """Return the function that gives the (estimators, replications) losses on common draws."""

    @jax.jit(static_argnums=3)
    def run_study(key, theta, noise, replications):
        def compute_losses(key):
            x = theta + noise * jax.random.normal(key, theta.shape, theta.dtype)
            return jnp.stack([jnp.sum((f(x, noise) - theta) ** 2) for f in estimators])

        return jax.vmap(compute_losses, out_axes=1)(jax.random.split(key, replications))

    return run_study


def apply_best_cutoff(threshold, x, noise):
    last = jnp.argmax(jnp.cumsum((x / noise) ** 2 - threshold))
    return jnp.where(jnp.arange(len(x)) <= last, x, 0)


def apply_best_pinsker(x, noise):
    filters = jnp.asarray(filter_matrix(Pinsker(), np.ones(len(x))), x.dtype)
    risks = compute_dense_risk(x, (filters**2 - 2 * filters).T, 2 * noise**2 * filters.sum(axis=1))
    return filters[jnp.argmin(risks)] * x


run_jax_study = make_study(partial(compute_posterior_mean, jnp))
run_jax_cutoff_study = make_study(partial(apply_best_cutoff, 2.0))
run_jax_default_study = make_study(
    partial(compute_posterior_mean, jnp),
    partial(apply_best_cutoff, 2 * math.log(2) + 4 * ALPHA_STAR),
    apply_best_pinsker,
)


def run_numpy_study(theta, noise, replications):
    x = theta + noise * np.random.default_rng(0).standard_normal((replications, theta.size))
    return np.sum((compute_posterior_mean(np, x, noise) - theta) ** 2, axis=-1)
