"""Train the parameters of a rule inside an Equinox module."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import pinsker as pk

NOISE = 0.1


class Denoiser(eqx.Module):
    rule: pk.rules.PosteriorMean

    def __call__(self, y):
        return pk.shrink(y, noise=NOISE, rule=self.rule).estimate


def train_model(step_count=150):
    """Return the model, and its held-out loss before and after training."""
    rng = np.random.default_rng(0)

    def draw_batch(size):
        theta = rng.normal(size=(size, 48)) / np.arange(1, 49)
        return jnp.asarray(theta + NOISE * rng.normal(size=theta.shape)), theta

    def compute_loss(model, y, theta):
        return jnp.mean(jnp.sum((model(y) - theta) ** 2, axis=-1))

    @eqx.filter_jit
    def take_step(model, state, y, theta):
        updates, state = optimiser.update(eqx.filter_grad(compute_loss)(model, y, theta), state)
        # The parameters must stay positive, so the updates are multiplicative.
        return optax.apply_updates(model, jax.tree.map(jnp.multiply, model, updates)), state

    model = Denoiser(pk.rules.PosteriorMean(alpha=jnp.array(2.0), prior_ratio=jnp.array(1.0)))
    optimiser = optax.adam(0.05)
    held_out = draw_batch(1000)
    state = optimiser.init(model)
    initial_loss = compute_loss(model, *held_out)
    for _ in range(step_count):
        model, state = take_step(model, state, *draw_batch(64))
    return model, initial_loss, compute_loss(model, *held_out)


if __name__ == "__main__":
    model, initial_loss, final_loss = train_model()
    print(f"{model.rule}: the loss fell from {initial_loss:.3f} to {final_loss:.3f}")
