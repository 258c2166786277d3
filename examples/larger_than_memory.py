"""Fit a dataset that need not fit in memory, with xarray and Dask.

Run ``python examples/larger_than_memory.py``.
"""

import dask.array as da
import numpy as np
import xarray as xr
from dask.distributed import Client

import pinsker as pk


def solve_lazily(A, data):
    """Solve along `channel`, lazily. Each chunk must hold whole signals."""

    def solve_chunk(y):
        fit = pk.solve(A, y)
        return fit.estimate, fit.stderr, fit.status

    fields = xr.apply_ufunc(
        solve_chunk,
        data.chunk(channel=-1),
        input_core_dims=[["channel"]],
        output_core_dims=[["depth"], ["depth"], []],
        dask="parallelized",
        output_dtypes=[data.dtype, data.dtype, np.int32],
        dask_gufunc_kwargs={"output_sizes": {"depth": A.shape[1]}},
    )
    return xr.Dataset(dict(zip(["estimate", "stderr", "status"], fields, strict=True)))


def simulate_measurements(A, station_count, day_count):
    noise = da.random.default_rng(0).normal(
        size=(station_count, day_count, len(A)), chunks=(8, 100, -1)
    )
    signal = A @ np.sin(np.linspace(0, 3, A.shape[1]))
    return xr.DataArray(signal + 0.01 * noise, dims=["station", "day", "channel"])


def start_local_cluster():
    # The cluster runs whatever it is sent, so it listens on loopback only.
    return Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
    )


if __name__ == "__main__":
    A = np.exp(-np.outer(np.linspace(0, 8, 60), np.linspace(0, 1, 30)))
    with start_local_cluster():
        print(
            solve_lazily(A, simulate_measurements(A, 64, 1000))
            .estimate.mean(["station", "day"])
            .compute()
        )
