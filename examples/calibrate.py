"""Calibrate an instrument's blur from its data, by maximising the evidence with JAX and optax.

Unknown scenes are measured through a blur of unknown width, in unknown noise. The estimated width
maximises the marginal likelihood; `solve` estimates the priors and the noise at each step. There
are local maxima, where another slit's spectrum has some of the same zeros, so the initial width
must be close.

Run ``python examples/calibrate.py figure.png``.
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import pinsker as pk

TRUE_WIDTH = 0.04
NOMINAL_WIDTH = 0.05
T = np.linspace(0, 1, 96)
# The scenes are narrow lines, so neighbouring values are nearly independent.
RIDGE = pk.differences(T.size, 0)


def make_blur_matrix(width):
    """Return the blur of a slit with soft edges, whose half-width is `width`."""
    kernel = jax.nn.sigmoid((width - abs(T[:, None] - T)) / 0.006)
    return kernel / kernel.sum(axis=1, keepdims=True)


def simulate_measurements(scene_count, seed):
    """Return scenes of a few narrow lines each, and their blurred, noisy measurements."""
    rng = np.random.default_rng(seed)
    scenes = rng.normal(size=(scene_count, T.size)) * (
        rng.uniform(size=(scene_count, T.size)) < 0.1
    )
    return scenes, scenes @ make_blur_matrix(TRUE_WIDTH).T + 0.003 * rng.normal(size=scenes.shape)


def calibrate_width(data, width, step_count=60):
    """Return the width at each step."""
    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, step_count))

    def compute_loss(log_width):
        return -pk.solve(
            make_blur_matrix(jnp.exp(log_width)), data, penalty=RIDGE
        ).log_evidence.mean()

    @jax.jit
    def take_step(log_width, state):
        update, state = optimiser.update(jax.grad(compute_loss)(log_width), state)
        return log_width + update, state

    log_width = jnp.log(jnp.float32(width))
    state = optimiser.init(log_width)
    widths = [width]
    for _ in range(step_count):
        log_width, state = take_step(log_width, state)
        widths.append(float(jnp.exp(log_width)))
    return widths


def main(figure_path):
    scenes, data = simulate_measurements(64, seed=0)
    widths = calibrate_width(data, NOMINAL_WIDTH)
    figure, (width_ax, scene_ax) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
    width_ax.plot(widths)
    width_ax.axhline(TRUE_WIDTH, color="black", linestyle=":")
    width_ax.set(xlabel="step", ylabel="width of the blur")
    scene_ax.plot(T, scenes[0], "k:", label="true scene")
    for width, label in (
        (widths[0], "estimate before calibration"),
        (widths[-1], "estimate after calibration"),
    ):
        scene_ax.plot(
            T, pk.solve(make_blur_matrix(width), data[0], penalty=RIDGE).estimate, label=label
        )
    scene_ax.legend()
    figure.savefig(figure_path, dpi=110)
    return widths[-1]


if __name__ == "__main__":
    print(f"width {main(sys.argv[1]):.4f}, true width {TRUE_WIDTH}")
