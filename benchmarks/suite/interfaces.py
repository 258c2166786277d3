"""The array libraries and devices through which users call the library, and timing of calls."""

import contextlib
import functools
import importlib
import os
import time
import tracemalloc

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)

# Set to check that the benchmarks run, on inputs too small to time.
SMOKE = bool(os.environ.get("PINSKER_SMOKE"))
ON_CPU = jax.default_backend() == "cpu"

CPU_INTERFACES = ["numpy", "jax", "jax, jit", "torch"]
GPU_INTERFACES = ["jax, gpu", "jax, jit, gpu", "torch, gpu", "cupy, gpu"]


def bind_interface(interface, function, *arrays):
    """Return a blocking call of `function` on `arrays`, converted for `interface`.

    Raise NotImplementedError, which makes asv skip the case, if the interface is unavailable.
    """
    on_gpu = interface in GPU_INTERFACES
    if on_gpu and ON_CPU:
        raise NotImplementedError("no GPU")
    if interface.startswith("jax"):
        arrays = jax.device_put(arrays, jax.devices("gpu" if on_gpu else "cpu")[0])
        function = jax.jit(function) if "jit" in interface else function
        return lambda: jax.block_until_ready(function(*arrays))
    if interface == "numpy":
        return functools.partial(function, *arrays)
    try:
        library = importlib.import_module(interface.split(",")[0])
    except ModuleNotFoundError as error:
        raise NotImplementedError(error.name) from None
    if on_gpu and not library.cuda.is_available():
        raise NotImplementedError("a build without CUDA")
    if library.__name__ == "cupy":
        arrays = list(map(library.asarray, arrays))
        synchronise = library.cuda.Device().synchronize
    else:
        arrays = [library.asarray(x, device="cuda" if on_gpu else "cpu") for x in arrays]
        synchronise = library.cuda.synchronize if on_gpu else lambda: None

    def call_and_synchronise():
        result = function(*arrays)
        synchronise()
        return result

    return call_and_synchronise


def bind_installed_libraries(function, *arrays):
    """Return the call for each installed array library, on the GPU if there is one."""
    calls = {}
    for name in ["numpy", "jax", "torch"] if ON_CPU else ["jax", "torch", "cupy"]:
        with contextlib.suppress(NotImplementedError):
            calls[name] = bind_interface(name if ON_CPU else f"{name}, gpu", function, *arrays)
    return calls


def measure_seconds(call):
    """Return the wall time of one call."""
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def measure_median_seconds(calls, round_count=5):
    """Return the median time of each of `calls`, interleaved so that load affects all equally."""
    times = {name: [] for name in calls}
    for _ in range(1 if SMOKE else round_count):
        for name, call in calls.items():
            # A warm-up run absorbs compilation, or the release of the previous call's buffers.
            warm_up = measure_seconds(call)
            skips_second_run = SMOKE or (warm_up > 1 and times[name])
            times[name].append(warm_up if skips_second_run else measure_seconds(call))
    return {name: float(np.median(values)) for name, values in times.items()}


def measure_peak_bytes(call):
    """Return the peak memory that Python and NumPy allocate during one call."""
    tracemalloc.start()
    call()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes
