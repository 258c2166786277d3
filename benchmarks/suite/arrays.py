"""Each call of `calls`, through each interface, in each dtype, on each shape."""

import warnings

import jax
import numpy as np

import pinsker as pk
from pinsker import _array as ops

from .calls import CALLS, SHAPES, make_signals
from .interfaces import (
    CPU_INTERFACES,
    GPU_INTERFACES,
    bind_interface,
    measure_median_seconds,
    measure_seconds,
)


def prepare_call(name, interface, dtype, shape):
    """Return the call `CALLS[name]`, and a call that makes one pass over its largest input."""
    function, *arrays = CALLS[name](make_signals(shape, dtype))
    memory_pass = bind_interface(interface, lambda x: -x, max(arrays, key=np.size))
    return bind_interface(interface, function, *arrays), memory_pass


def compute_first_output(call):
    return np.asarray(ops.to_host(jax.tree.leaves(call())[0]), float)


class Arrays:
    params = (list(CALLS), CPU_INTERFACES + GPU_INTERFACES, ["float32", "float64"], list(SHAPES))
    param_names = ["call", "interface", "dtype", "shape"]
    timeout = 300

    def setup(self, *case):
        warnings.simplefilter("ignore", pk.DataWarning)
        self.call, self.memory_pass = prepare_call(*case)
        self.first_call_seconds = measure_seconds(self.call)

    def time_call(self, *case):
        self.call()

    def peakmem_call(self, *case):
        self.call()

    def track_first_call(self, *case):
        """Return the time of the first call, which includes compilation."""
        return self.first_call_seconds

    track_first_call.unit = "seconds"

    def track_passes_over_memory(self, *case):
        times = measure_median_seconds({"call": self.call, "pass": self.memory_pass}, 3)
        return times["call"] / times["pass"]

    track_passes_over_memory.unit = "ratio"

    def track_error(self, name, interface, dtype, shape):
        """Return the relative distance from the result on NumPy in float64."""
        expected = compute_first_output(prepare_call(name, "numpy", "float64", shape)[0])
        actual = compute_first_output(self.call)
        return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))

    track_error.unit = "ratio"
