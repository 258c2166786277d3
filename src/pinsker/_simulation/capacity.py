"""The size of a launch, and the check that a study fits in memory."""

from pathlib import Path

from pinsker._simulation.config import StudyConfig
from pinsker._simulation.engines import has_accelerator
from pinsker._simulation.methods import Methods
from pinsker._simulation.metrics import COORDINATE_METRICS

MIN_PRECISION_COUNT = 1024
"""Fewer replications give too rough a standard error to stop on."""

# The number of measurements of one launch that an accelerator holds.
_MAX_DEVICE_VALUES = 2**26
# Studies up to this number of replications share one program on an accelerator.
_MIN_DEVICE_CAPACITY = 2**13
# About the number of arrays of a block's size that are alive at once.
_TEMPORARY_COUNT = 8
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def _round_up_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def compute_capacity(
    config: StudyConfig, methods: Methods, shape: tuple[int, ...], limit: int, stops_early: bool
) -> int:
    """Return the maximum number of replications in one launch, a power of two.

    `shape` is (cases, measurements, rules), and `limit` the total number of replications.
    """
    case_count, measurement_count, rule_count = shape
    # About one second of a CPU for one case.
    capacity = 1 << min(max(27 - config.observation_count.bit_length(), 4), 17)
    grid_factor = _round_up_to_power_of_two(case_count)
    if has_accelerator(config.backend) and not stops_early:
        # A GPU needs far more work to hide its latency. A study that stops early keeps the CPU's
        # launches, so that it stops after the same replications on every device.
        value_count = _round_up_to_power_of_two(case_count * measurement_count * rule_count)
        needed = max(_round_up_to_power_of_two(limit), _MIN_DEVICE_CAPACITY // grid_factor)
        capacity = min(max(16 * capacity, 2**17), needed, _MAX_DEVICE_VALUES // value_count)
    elif config.backend == "jax":
        # All cases run in one program, which cannot be interrupted.
        smallest = min(capacity, MIN_PRECISION_COUNT, _round_up_to_power_of_two(limit))
        capacity = max(capacity // grid_factor, smallest)
    if config.design or not set(COORDINATE_METRICS).isdisjoint(methods.metrics):
        # These take far longer for each replication, or keep far more of it.
        capacity >>= 8
    return max(capacity, 16)


def _list_cgroup_limits() -> list[int]:
    """Return the limits in bytes of this process's control groups, which Slurm or Docker set."""
    limits = []
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        # Version 2 has a single hierarchy with no controller name.
        directory, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        if not controllers or "memory" in controllers.split(","):
            groups = Path(group.lstrip("/")), *Path(group.lstrip("/")).parents
            files = (_CGROUP_ROOT / directory / each / name for each in groups)
            limits += [file.read_text().strip() for file in files if file.exists()]
    return [int(limit) for limit in limits if limit != "max"]


def _get_available_memory() -> int:
    """Return the bytes that this process can still allocate."""
    import psutil

    limits = _list_cgroup_limits()
    resident = psutil.Process().memory_info().rss
    return int(min([psutil.virtual_memory().available, *(limit - resident for limit in limits)]))


def check_memory(
    shape: tuple[int, ...], capacity: int, block_bytes: int, kept_replications: int
) -> None:
    """Raise MemoryError if a study of `shape` (cases, measurements, rules) cannot fit."""
    case_count, measurement_count, rule_count = shape
    series_bytes = 8 * case_count * rule_count
    requirements = {
        "keep the losses; pass `keep_losses=False`": series_bytes * kept_replications,
        "hold one block; lower `block_size`": _TEMPORARY_COUNT * block_bytes,
        "summarise this many cases and rules; split the study": (
            _TEMPORARY_COUNT * series_bytes * measurement_count * capacity
        ),
    }
    available = _get_available_memory()
    for purpose, size in requirements.items():
        if size > available:
            raise MemoryError(
                f"With {available / 1e9:,.1f} GB free, this study would need "
                f"{size / 1e9:,.1f} GB to {purpose}."
            )
