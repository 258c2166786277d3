"""Two measurements too slow for the suite: ``python benchmarks/large_searches.py``.

The first is the 166,464 filters of section 6. The second is a study of the discrepancy principle
beside earlystoppingpy, on the same draws.
"""

import contextlib
import io
import time
import tracemalloc

import numpy as np
from EarlyStopping import SimulationWrapper
from scipy.sparse import diags

import pinsker as pk


def time_call(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def measure_finest_grid(noise=1e-4):
    earth = pk.theory.Earth()
    b = earth.spectrum.ravel()
    theta = earth.minimax(noise).worst.ravel()
    y = b * theta + noise * np.random.default_rng(0).normal(size=b.size)
    rule = pk.rules.UnbiasedRisk(pk.filters.Anisotropic.grid((257, 257), noise))
    tracemalloc.start()
    _, seconds = time_call(lambda: pk.shrink(y, noise=noise, spectrum=b, rule=rule))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"166,464 filters on 257×257: {seconds:.1f} s, {peak_bytes / 1e6:.0f} MB")


def measure_discrepancy_study(name, theta, noise=0.01, peer_replications=20):
    b = np.arange(1.0, theta.size + 1) ** -0.5
    rules = {"stop": pk.rules.Discrepancy(pk.filters.Projection(), safety=1)}

    def run_study():
        return pk.simulate(theta, noise, spectrum=b, rules=rules, metrics=["choice"])

    run_study()
    study, our_seconds = time_call(run_study)
    draws = np.stack([study.data(i) - b * theta for i in range(peer_replications)], axis=1)
    # The peer gets the minimum iteration count that reaches every stop, and its best core count.
    iteration_count = (
        int(np.flatnonzero(study.cutoff_distribution("stop").value.cumsum() > 0.999)[0]) + 1
    )
    runs = []
    for cores in (1, 2, 2):
        peer = SimulationWrapper(
            diags(b), theta, noise, peer_replications, noise=draws, cores=cores
        )
        with contextlib.redirect_stdout(io.StringIO()):
            runs.append(
                time_call(
                    lambda peer=peer: peer.run_simulation_truncated_svd(
                        iteration_count, diagonal=True
                    )
                )
            )
    table, peer_seconds = min(runs, key=lambda run: run[1])
    max_relative_difference = abs(
        table.strong_error_at_stopping_time / study.loss["stop"][:peer_replications] - 1
    ).max()
    our_ms = 1e3 * our_seconds / study.replications
    peer_ms = 1e3 * peer_seconds / peer_replications
    print(
        f"{name}: {our_ms:.3f} ms a replication against {peer_ms:.0f}, "
        f"{peer_ms / our_ms:.0f}×; losses differ by {max_relative_difference:.0e}"
    )


if __name__ == "__main__":
    measure_finest_grid()
    i = np.arange(1.0, 10_001)
    measure_discrepancy_study("5 exp(−0.1i)", 5 * np.exp(-0.1 * i))
    measure_discrepancy_study("5000 |sin 0.01i| i^−1.6", 5000 * abs(np.sin(0.01 * i)) * i**-1.6)
