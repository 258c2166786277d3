"""How time and memory grow with the length of one signal."""

import numpy as np

import pinsker as pk

from . import curves, photographs
from .interfaces import SMOKE, measure_median_seconds, measure_peak_bytes


def build_sequence_call(function):
    def build(length):
        y = 1 / np.arange(1, length + 1) + 0.01 * np.random.default_rng(0).normal(size=length)
        return lambda: function(y)

    return build


def build_smooth_call(even):
    def build(length):
        x, _, (y,) = curves.make_noisy_curves(curves.ROUGH["Doppler"], 0.3, 1, length, even)
        return lambda: pk.smooth(y, x=None if even else x)

    return build


def build_deconvolve_call(length):
    side = round(length**0.5)
    psf = photographs.BLURS["Gaussian"]
    scene = np.pad(photographs.SCENES["camera"](), (0, side), "symmetric")[: side + 12, : side + 12]
    _, y = photographs.simulate_image(scene, psf, 0.01)
    return lambda: pk.deconvolve(y, psf)


WORKLOADS = {
    "posterior": (build_sequence_call(lambda y: pk.posterior(y, 0.01)), 10**7),
    "shrink": (build_sequence_call(pk.shrink), 10**7),
    "risk of Pinsker filters": (
        build_sequence_call(lambda y: pk.risk_estimate(y, 0.01, pk.filters.Pinsker())),
        10**7,
    ),
    "smooth, even": (build_smooth_call(even=True), 10**6),
    "smooth, uneven": (build_smooth_call(even=False), 10**6),
    "deconvolve": (build_deconvolve_call, 4096**2),
}


def measure_growth(name):
    """Return the size n, the seconds on NumPy at n/10 and at n, and the peak bytes at both."""
    build, size = WORKLOADS[name]
    size = 10**4 if SMOKE else size
    calls = {length: build(length) for length in (size // 10, size)}
    return (
        size,
        list(measure_median_seconds(calls, 3).values()),
        list(map(measure_peak_bytes, calls.values())),
    )


class Growth:
    params = list(WORKLOADS)
    param_names = ["workload"]
    timeout = 300

    def setup(self, name):
        _, self.seconds, self.bytes = measure_growth(name)

    def track_time_for_ten_times_the_length(self, name):
        return self.seconds[1] / self.seconds[0]

    def track_memory_for_ten_times_the_length(self, name):
        return self.bytes[1] / self.bytes[0]
