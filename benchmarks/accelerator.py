"""Compare with plain JAX on an accelerator: ``python benchmarks/accelerator.py``.

It prints the GPU table of docs/performance.md. Keyword arguments select rows by name. It needs only
CUDA builds of JAX and PyTorch; on a CPU it runs small inputs, to show that it works.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from suite import baselines
from suite.interfaces import ON_CPU, measure_median_seconds

import pinsker as pk
from pinsker import rules
from pinsker.filters import Pinsker, Projection, Tikhonov

NOISE = 0.01
LENGTH = 64 if ON_CPU else 1024
ROW_COUNT = 8 if ON_CPU else 2**17
REPLICATIONS = 8 if ON_CPU else 2**20
GRID_SIZE = 3 if ON_CPU else 1000


def make_signals(dtype, row_count=ROW_COUNT, length=LENGTH):
    noise = jax.random.normal(jax.random.key(0), (row_count, length), dtype)
    return 1 / jnp.arange(1, length + 1, dtype=dtype) + NOISE * noise


def compute_mean(x, noise):
    return pk.posterior(x, noise).mean


def add_gradient(function):
    return jax.value_and_grad(lambda x, noise: jnp.sum(function(x, noise) ** 2))


# Each function below returns the library's call and the baseline's.


def prepare_study(named_rules, baseline, dtype):
    # Every coordinate holds signal, so no window applies.
    theta = np.full(LENGTH, 0.03, dtype)
    arguments = jax.random.key(0), jnp.asarray(theta), jnp.asarray(NOISE, dtype), REPLICATIONS
    return (
        lambda: pk.simulate(theta, NOISE, rules=named_rules, replications=REPLICATIONS).risk,
        lambda: np.asarray(baseline(*arguments)).mean(axis=-1),
    )


def prepare_grid(varies_signal, dtype):
    theta = np.full(LENGTH, 0.03, dtype)
    factors = np.linspace(1, 2, GRID_SIZE, dtype=dtype)[:, None]
    grid = (theta * factors, NOISE) if varies_signal else (theta, NOISE / factors)
    return (
        lambda: pk.simulate(*grid, replications=GRID_SIZE).risk,
        lambda: pk.simulate(theta, NOISE, replications=GRID_SIZE**2).risk,
    )


def prepare_eager_mean(shape, dtype):
    x = make_signals(dtype, *shape)
    noise = jnp.asarray(NOISE, dtype)
    baseline = jax.jit(baselines.vmap_rows(baselines.compute_posterior_mean))
    return lambda: compute_mean(x, NOISE), lambda: baseline(x, noise)


def prepare_jit_mean(transform, dtype):
    arguments = make_signals(dtype), jnp.asarray(NOISE, dtype)
    functions = compute_mean, baselines.vmap_rows(baselines.compute_posterior_mean)
    return tuple(partial(jax.jit(transform(function)), *arguments) for function in functions)


def prepare_torch_mean(dtype):
    x = torch.from_dlpack(make_signals(dtype))
    compiled = torch.compile(compute_mean, fullgraph=True)

    def run_synchronously(function, *arguments):
        function(*arguments)
        if x.is_cuda:
            torch.accelerator.synchronize()

    return partial(run_synchronously, compiled, x, NOISE), partial(run_synchronously, x.clone)


def prepare_risks(family_class, width_count, order_count, row_count, dtype):
    x = make_signals(dtype, min(row_count, 8 * ROW_COUNT), 4 * LENGTH)
    family = family_class(np.geomspace(2, x.shape[1], width_count), np.linspace(1, 4, order_count))
    filters = pk.theory.filter_matrix(family, np.ones(x.shape[1])).astype(dtype)
    tables = jax.device_put(((filters**2 - 2 * filters).T, 2 * NOISE**2 * filters.sum(axis=1)))
    dense_risk = jax.jit(baselines.compute_dense_risk)

    def run_baseline():
        with jax.default_matmul_precision("highest"):
            return dense_risk(x, *tables)

    return lambda: pk.risk_estimate(x, NOISE, family), run_baseline


WORKLOADS = {
    "Study of the three default rules": partial(
        prepare_study, None, baselines.run_jax_default_study
    ),
    "Study of the posterior mean": partial(
        prepare_study, {"": rules.PosteriorMean()}, baselines.run_jax_study
    ),
    "Study of unbiased risk over cut-offs": partial(
        prepare_study, {"": rules.UnbiasedRisk(Projection())}, baselines.run_jax_cutoff_study
    ),
    "Grid of noise levels, beside one case": partial(prepare_grid, False),
    "Grid of signals, beside one case": partial(prepare_grid, True),
    "Posterior mean, eager": partial(prepare_eager_mean, (ROW_COUNT, LENGTH)),
    "Posterior mean, `jit`": partial(prepare_jit_mean, lambda function: function),
    "Posterior mean and its gradient": partial(prepare_jit_mean, add_gradient),
    "Posterior mean of 8 × 64, eager": partial(prepare_eager_mean, (8, 64)),
    "Posterior mean, `torch.compile`, beside a copy": prepare_torch_mean,
    **{
        f"Risk of {widths}×{orders} {family.__name__} filters, {rows} signals": partial(
            prepare_risks, family, widths, orders, rows
        )
        for family, widths, orders in [(Pinsker, 512, 8), (Tikhonov, 128, 4)]
        for rows in (2048, 32768)
    },
}


def measure_cell(prepare, dtype):
    calls = dict(enumerate(prepare(dtype)))
    seconds, baseline_seconds = measure_median_seconds(calls, 1 if ON_CPU else 9).values()
    return f"{1e3 * seconds:.3g} ({baseline_seconds / seconds:.2f}×)"


if __name__ == "__main__":
    print(f"{jax.devices()[0].device_kind}; JAX {jax.__version__}; PyTorch {torch.__version__}")
    print("\n| Workload | float64, ms (speed-up) | float32, ms (speed-up) |\n| --- | --- | --- |")
    for name, prepare in WORKLOADS.items():
        if any(keyword in name for keyword in sys.argv[1:] or [""]):
            cells = (measure_cell(prepare, dtype) for dtype in ("float64", "float32"))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
