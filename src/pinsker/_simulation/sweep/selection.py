"""Decide which rules of a study are swept, and by which executor."""

from pinsker._array import backends
from pinsker._simulation.methods import Methods
from pinsker._simulation.streams import NoiseStream
from pinsker._simulation.sweep.loop import SWEEP_METRICS, SweepExecutor
from pinsker._simulation.sweep.pallas import run_pallas_sweep, supports_pallas
from pinsker._simulation.sweep.xla import run_xla_sweep

# A sweep is parallel over replications and cases only. With fewer on a device, the filters, which
# are parallel over coordinates too, are quicker.
_MIN_CPU_LANES = 2**9
_MIN_PALLAS_LANES = 2**13
_MIN_GPU_LANES = 2**15
# A thread block serves one case, and with fewer replications most of its threads are idle.
_MIN_PALLAS_ROWS = 32


def select_sweep(
    methods: Methods, stream: NoiseStream, case_count: int, row_count: int
) -> tuple[SweepExecutor | None, list[str]]:
    """Return an executor and the names of its rules, or (None, []) if the filters serve all.

    `row_count` is the number of replications of each case that a device runs at once.
    """
    is_supported = (
        stream == NoiseStream("normal")
        and set(methods.metrics) <= set(SWEEP_METRICS)
        and not (methods.prior or methods.estimate_noise)
    )
    names = [name for name, rule in methods.rules.items() if is_supported and rule.supports_sweep]
    platform = backends.get_platform()
    lane_count = case_count * row_count
    if platform == "cpu" and len(names) == len(methods.names) and lane_count >= _MIN_CPU_LANES:
        return run_xla_sweep, names
    if platform == "gpu" and names:
        fills_kernel = lane_count >= _MIN_PALLAS_LANES and row_count >= _MIN_PALLAS_ROWS
        if fills_kernel and supports_pallas():
            return run_pallas_sweep, names
        if lane_count >= _MIN_GPU_LANES:
            return run_xla_sweep, names
    return None, []
