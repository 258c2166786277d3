"""Sample the noise level and the width of a blur with NumPyro, using `log_evidence` as likelihood.

`shrink` integrates the unknown signals and their smoothness out, so NUTS explores two dimensions.
The blur is a slit of unknown width behind known optics. The zeros of its spectrum identify the
width; the decay alone would not, as smoother signals would explain that too.

Run ``python examples/numpyro_model.py``.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions, infer

import pinsker as pk

TRUE_NOISE = 0.05
TRUE_WIDTH = 0.1
NOMINAL_WIDTH = 0.11
K = np.arange(32.0)


def compute_spectrum(width):
    """Return the blur's gain at each frequency."""
    return jnp.sinc(width * K) * np.exp(-((K / 14) ** 2))


def simulate_coefficients(signal_count, seed):
    """Return the cosine coefficients of white signals after the blur and the noise."""
    rng = np.random.default_rng(seed)
    signals, noise = rng.normal(size=(2, signal_count, K.size))
    return 3 * signals * compute_spectrum(TRUE_WIDTH) + TRUE_NOISE * noise


def model(y):
    noise = numpyro.sample("noise", distributions.LogUniform(1e-4, 1.0))
    width = numpyro.sample("width", distributions.LogNormal(np.log(NOMINAL_WIDTH), 0.1))
    fit = pk.shrink(y, noise=noise, spectrum=compute_spectrum(width))
    numpyro.factor("y", fit.log_evidence.sum())


def find_initial_values(y):
    """Maximise the evidence on a grid: it has local maxima where only some zeros coincide."""
    widths = NOMINAL_WIDTH * np.geomspace(0.75, 1.25, 50)
    fits = [pk.shrink(y, spectrum=np.asarray(compute_spectrum(width))) for width in widths]
    index = np.argmax([fit.log_evidence.sum() for fit in fits])
    return {"width": widths[index], "noise": fits[index].noise.mean()}


def sample_posterior(sample_count=200):
    """Return the draws of each parameter, by name."""
    y = np.asarray(simulate_coefficients(4, seed=0))
    with warnings.catch_warnings():
        # Trial values trigger warnings about the noise, which do not concern `log_evidence`.
        warnings.simplefilter("ignore", pk.DataWarning)
        sampler = infer.NUTS(
            model, init_strategy=infer.init_to_value(values=find_initial_values(y))
        )
        mcmc = infer.MCMC(sampler, num_warmup=100, num_samples=sample_count, progress_bar=False)
        mcmc.run(jax.random.key(0), y)
    return mcmc.get_samples()


if __name__ == "__main__":
    samples = sample_posterior()
    for name, true_value in (("noise", TRUE_NOISE), ("width", TRUE_WIDTH)):
        lower, upper = np.quantile(samples[name], [0.025, 0.975])
        print(f"{name}: 95% interval [{lower:.3f}, {upper:.3f}], true value {true_value}")
