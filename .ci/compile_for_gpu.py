"""Compile the programs of GPU studies for an H100, on a machine that has no GPU.

It needs JAX's CUDA plugin and `ptxas`, which `.ci/run` installs. It fails if a program does not
compile, or does not contain the Pallas kernel. `ptxas` prints each kernel's registers and spills.
"""

import os
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
os.environ["MOSAIC_GPU_DUMP_PTXAS"] = "1"

import jax
import numpy as np
from jax.experimental import topologies

import pinsker as pk
from pinsker._array import backends
from pinsker._simulation.engines import jax_engine
from pinsker._simulation.sweep import selection

# The fields of XLA's `GpuTargetConfigProto` for an H100 SXM.
DEVICE_INFO = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_350 * 10**9,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}


class ProgramCompiledError(Exception):
    """Stops a study whose program has compiled, since nothing here can run it."""


def make_h100_devices():
    fields = " ".join(f"{name}: {value}" for name, value in DEVICE_INFO.items())
    target = f'platform_name: "CUDA" device_description_str: "H100" gpu_device_info {{ {fields} }}'
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    return topology.devices


def compile_study(devices, *args, **options):
    """Return the optimised HLO of the first program that `simulate` launches."""
    build_program = jax_engine._build_program

    def build_for_h100(*arguments):
        with mock.patch.object(jax, "devices", return_value=devices):
            program = build_program(*arguments)

        def compile_program(*arrays):
            raise ProgramCompiledError(program.lower(*arrays).compile().as_text())

        return compile_program

    with (
        mock.patch.object(jax_engine, "_build_program", build_for_h100),
        mock.patch.object(backends, "get_platform", return_value="gpu"),
        mock.patch.object(selection, "supports_pallas", return_value=True),
    ):
        try:
            pk.simulate(*args, **options)
        except ProgramCompiledError as error:
            return str(error)


if __name__ == "__main__":
    k = np.arange(1.0, 1025)
    other_rules = {
        "risk": pk.rules.UnbiasedRisk(pk.filters.Projection()),
        "weights": pk.rules.ExponentialWeights(pk.filters.Projection()),
        "pinsker": pk.rules.UnbiasedRisk(pk.filters.Pinsker(orders=[0.5, 3])),
    }
    spectra = {"direct": k[:37] ** 0, "mild": 1 / k[:37]}
    studies = {
        "default rules, float64": (1 / k, {}),
        "default rules, float32": (np.float32(1 / k), {}),
        "control variates": (1 / k[:37], {"control_variates": True}),
        "long float32 signal": (np.ones(20_001, np.float32), {}),
        "grid with choices": (
            1 / k[:37],
            {"spectrum": spectra, "rules": other_rules, "metrics": ["choice"]},
        ),
    }
    devices = make_h100_devices()
    for name, (theta, options) in studies.items():
        print(f"Compiling for an H100: {name}", flush=True)
        if "mosaic_gpu" not in compile_study(devices, theta, **options):
            raise SystemExit(f"The program of the study {name!r} has no Pallas kernel.")
