"""Time, compilation time, memory and ratio to the baseline, for every comparison."""

import jax

from .comparisons import COMPARISONS, select_baselines
from .interfaces import measure_median_seconds, measure_peak_bytes, measure_seconds


class Speed:
    params = (list(COMPARISONS), ["numpy", "jax", "jax, jit", "jax, jit(vmap)", "torch"])
    param_names = ["workload", "interface"]
    timeout = 300

    def setup(self, workload, interface):
        self.comparison = COMPARISONS[workload]()
        if interface not in self.comparison.ours:
            raise NotImplementedError
        self.call = self.comparison.ours[interface]
        self.first_call_seconds = measure_seconds(self.call)

    def time_call(self, workload, interface):
        jax.block_until_ready(self.call())

    def track_first_call(self, workload, interface):
        return self.first_call_seconds

    track_first_call.unit = "seconds"

    def track_ratio_to_baseline(self, workload, interface):
        times = measure_median_seconds(
            {"ours": self.call} | select_baselines(interface, self.comparison)
        )
        return times.pop("ours") / min(times.values()) / self.comparison.baseline_multiplier

    track_ratio_to_baseline.unit = "ratio"


class Memory:
    params = list(COMPARISONS)
    param_names = ["workload"]

    def setup(self, workload):
        self.call = COMPARISONS[workload]().ours.get("numpy")
        if self.call is None:
            raise NotImplementedError

    def track_numpy_peak(self, workload):
        return measure_peak_bytes(self.call)

    track_numpy_peak.unit = "bytes"
