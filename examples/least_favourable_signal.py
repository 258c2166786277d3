"""Find a signal on which the MAP cut-off is far from the oracle, by ascent on the risk ratio.

The rule takes an argmin, so the gradient of each loss misses the changes of cut-off.
`simulate_risk` includes them. The result is a local maximum, in units of the noise.

Run ``python examples/least_favourable_signal.py``.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pinsker as pk

RULE = pk.rules.Map()
INITIAL_THETA = 4 / np.arange(1.0, 17)


def compute_oracle_ratio(theta, key):
    risk = pk.simulate_risk(key, theta, 1.0, rule=RULE, replications=2000)
    return risk / pk.theory.cutoff_risks(theta, 1.0).min()


def find_least_favourable_signal(step_count=150):
    """Return θ after `step_count` steps of Adam, each on new replications."""
    optimiser = optax.adam(optax.cosine_decay_schedule(0.1, step_count))

    @jax.jit
    def take_step(theta, state, key):
        update, state = optimiser.update(-jax.grad(compute_oracle_ratio)(theta, key), state)
        return theta + update, state

    theta = jnp.asarray(INITIAL_THETA)
    state = optimiser.init(theta)
    for key in jax.random.split(jax.random.key(0), step_count):
        theta, state = take_step(theta, state, key)
    return np.asarray(theta)


if __name__ == "__main__":
    theta = find_least_favourable_signal()
    print("θ =", theta.round(2))
    print(pk.simulate({"initial": INITIAL_THETA, "final": theta}, 1.0, rules={"map": RULE}, seed=1))
