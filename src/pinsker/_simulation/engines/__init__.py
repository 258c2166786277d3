"""Run a range of replications for a batch of cases, on NumPy or on all JAX devices."""

from pinsker._simulation.engines.devices import (
    apply_to_cases,
    check_process_agreement,
    count_processes,
    describe_devices,
    has_accelerator,
    is_first_process,
)
from pinsker._simulation.engines.jax_engine import JaxEngine
from pinsker._simulation.engines.numpy_engine import NumpyEngine
from pinsker._simulation.engines.task import Engine, Task

__all__ = [
    "Engine",
    "JaxEngine",
    "NumpyEngine",
    "Task",
    "apply_to_cases",
    "check_process_agreement",
    "count_processes",
    "describe_devices",
    "has_accelerator",
    "is_first_process",
]
