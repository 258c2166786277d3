"""One ordinary call of each kind, for `continuous.sh` to compare two commits."""

import warnings

import numpy as np

import pinsker as pk

from .arrays import prepare_call
from .interfaces import SMOKE

CASES = [
    *(
        (call, interface)
        for call in ("posterior", "risk_estimate Pinsker", "shrink Evidence")
        for interface in ("numpy", "jax")
    ),
    *((call, "numpy") for call in ("solve", "smooth", "smooth with gaps", "deconvolve an image")),
]


class InterleavedRounds:
    """Each round is a new process. Times vary more between processes than within one."""

    rounds = 6
    repeat = 2
    number = 1
    warmup_time = 0


class Quick(InterleavedRounds):
    params = [f"{call} on {interface}" for call, interface in CASES]
    param_names = ["call"]

    def setup(self, case):
        warnings.simplefilter("ignore", pk.DataWarning)
        self.call = prepare_call(*case.split(" on "), "float64", "transposed")[0]
        self.call()

    def time_call(self, case):
        self.call()


class QuickStudy(InterleavedRounds):
    def setup(self):
        self.time_simulate()

    def time_simulate(self):
        pk.simulate(1 / np.arange(1.0, 1010), replications=8 if SMOKE else 4099)
