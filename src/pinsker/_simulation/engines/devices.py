"""The devices and processes on which a backend runs."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from pinsker._array import backends
from pinsker._simulation.cases import StudyCase
from pinsker._simulation.streams import override_jax_config

# From this number of coordinates in all cases, a pass on the host would delay an accelerator.
_MIN_DEVICE_ELEMENTS = 2**17


def has_accelerator(backend: str) -> bool:
    """Return whether the replications run on devices other than CPUs."""
    return backend == "jax" and backends.get_platform() != "cpu"


def apply_to_cases(kernel: Callable[..., Any], backend: str, cases: StudyCase, *args: Any) -> Any:
    """Return `kernel(theta, noise, spectrum, *args)` in float64, as NumPy arrays.

    The kernel runs on the accelerator if the batch is large, and otherwise on NumPy.
    """
    arrays = [x if x is None else np.asarray(x, float) for x in cases[:3]]
    element_count = cases.count_cases() * cases.theta.shape[1]
    if element_count < _MIN_DEVICE_ELEMENTS or not has_accelerator(backend):
        return kernel(*arrays, *args)
    import jax

    with override_jax_config(np.float64):
        return jax.device_get(kernel(*jax.device_put(arrays), *args))


def describe_devices(backend: str) -> str:
    """Return the kind and number of the devices, such as "CPU" or "2 × NVIDIA H200"."""
    if backend == "numpy":
        return "CPU"
    import jax

    kinds = collections.Counter(
        "CPU" if device.platform == "cpu" else device.device_kind for device in jax.devices()
    )
    return ", ".join(kind if count == 1 else f"{count} × {kind}" for kind, count in kinds.items())


def count_processes(backend: str) -> int:
    """Return the number of processes that run the study together."""
    if backend == "numpy":
        return 1
    import jax

    return int(jax.process_count())


def is_first_process(backend: str) -> bool:
    """Return whether this process is the one that writes files and shows progress."""
    if backend == "numpy":
        return True
    import jax

    return jax.process_index() == 0


def check_process_agreement(backend: str, replication_count: int) -> None:
    """Raise unless every process resumes after the same number of replications."""
    if count_processes(backend) > 1:
        from jax.experimental import multihost_utils

        message = "The processes read different checkpoints; use a path that all hosts share."
        multihost_utils.assert_equal(np.array(divmod(replication_count, 2**32), np.uint32), message)
