"""Print what `jit` and `grad` cost for each entry point, and eager PyTorch against plain code.

Run ``python benchmarks/transforms.py [entry point ...]`` on an idle machine.
"""

import math
import sys
import time
import timeit
from importlib.util import find_spec

import jax
import numpy as np

import pinsker as pk

NOISE = 0.05
RNG = np.random.default_rng(0)
T = np.linspace(0, 1, 256)
BLUR = np.exp(-(np.subtract.outer(T[::2], T[::2]) ** 2) / 0.005)
PSF = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256
COEFFICIENTS = 1 / np.arange(1, 257)

# Each entry is (function, noise-free signal, batch size).
CASES = {
    "posterior": (lambda y: pk.posterior(y, NOISE).mean, COEFFICIENTS, 1024),
    "shrink": (lambda y: pk.shrink(y).estimate, COEFFICIENTS, 1024),
    "solve": (lambda y: pk.solve(BLUR, y).estimate, BLUR @ np.sin(7 * T[::2]), 64),
    "smooth": (lambda y: pk.smooth(y).estimate, np.sin(7 * T), 64),
    "deconvolve": (lambda y: pk.deconvolve(y, PSF).estimate, BLUR, 1),
}


def add_noise(signal, batch_size):
    return np.float32(signal + NOISE * RNG.normal(size=(batch_size, *signal.shape)))


def measure_run_time(function):
    """Return the shortest mean time of a call over five rounds, in seconds."""
    timer = timeit.Timer(function)
    call_count, _ = timer.autorange()
    return min(timer.repeat(5, call_count)) / call_count


def measure_program(function, y):
    """Return the seconds to trace and compile `function`, and to run it."""
    jax.clear_caches()
    start = time.perf_counter()
    program = jax.jit(function).lower(y).compile()
    compile_time = time.perf_counter() - start
    return compile_time, measure_run_time(lambda: program(y).block_until_ready())


def print_jax_table(names):
    print("| Entry point | Data | Compile `jit` (s) | Compile `grad` (s) | Gradient / forward |")
    print("|---|---|---|---|---|")
    for name in names:
        function, signal, batch_size = CASES[name]
        y = jax.device_put(add_noise(signal, batch_size))
        jit_time, forward_time = measure_program(function, y)
        gradient = jax.grad(lambda y, function=function: (function(y) ** 2).sum())
        grad_time, gradient_time = measure_program(gradient, y)
        ratio = gradient_time / forward_time
        print(f"| `{name}` | {y.shape} | {jit_time:.1f} | {grad_time:.1f} | {ratio:.1f} |")


def compute_plain_torch_mean(y):
    """Return the posterior mean as one would write it in PyTorch, with no validation."""
    import torch

    logs = ((y / NOISE) ** 2 / 4 - (math.log(2) / 2 + pk.ALPHA_STAR)).cumsum(-1)
    log_tail = logs[:, -1:] - math.log(math.expm1(pk.ALPHA_STAR))
    return torch.cat([logs, log_tail], -1).softmax(-1).flip(-1).cumsum(-1).flip(-1)[:, :-1] * y


def print_torch_table():
    import torch

    functions = [
        compute_plain_torch_mean,
        CASES["posterior"][0],
        lambda y: pk.shrink(y, noise=NOISE).estimate,
    ]
    print("\nEager PyTorch, forward and backward, over the time of plain code:\n")
    print("| Data | `posterior` | `shrink` |\n|---|---|---|")
    for batch_size, length in ((256, 64), (4096, 256)):
        y = torch.tensor(add_noise(COEFFICIENTS[:length], batch_size), requires_grad=True)
        plain_time, *times = (
            measure_run_time(lambda f=f, y=y: torch.autograd.grad(f(y).sum(), y)) for f in functions
        )
        print(f"| {tuple(y.shape)} |", *(f"{seconds / plain_time:.1f} |" for seconds in times))


if __name__ == "__main__":
    print_jax_table(sys.argv[1:] or CASES)
    if find_spec("torch"):
        print_torch_table()
