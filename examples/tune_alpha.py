"""Tune the prior rate α of the posterior mean for one signal, by gradient descent on its risk.

Run ``python examples/tune_alpha.py``.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pinsker as pk

THETA = np.exp(-np.arange(1, 65) / 4)
NOISE = 0.02


def compute_log_risk(log_alpha, key):
    rule = pk.rules.PosteriorMean(alpha=jnp.exp(log_alpha))
    return jnp.log(pk.simulate_risk(key, THETA, NOISE, rule=rule, replications=500))


def tune_alpha(step_count=100):
    """Return α after `step_count` steps of Adam, each on new replications."""
    optimiser = optax.adam(optax.cosine_decay_schedule(0.1, step_count))

    @jax.jit
    def take_step(log_alpha, state, key):
        update, state = optimiser.update(jax.grad(compute_log_risk)(log_alpha, key), state)
        return log_alpha + update, state

    log_alpha = jnp.log(np.array(pk.ALPHA_STAR))
    state = optimiser.init(log_alpha)
    for key in jax.random.split(jax.random.key(0), step_count):
        log_alpha, state = take_step(log_alpha, state, key)
    return float(jnp.exp(log_alpha))


if __name__ == "__main__":
    alpha = tune_alpha()
    print(f"α = {alpha:.3f}; the default is {pk.ALPHA_STAR:.3f}")
    rules = {"default": pk.rules.PosteriorMean(), "tuned": pk.rules.PosteriorMean(alpha)}
    print(pk.simulate(THETA, NOISE, rules=rules, seed=1))
