"""Call a function on a backend's arrays, and convert the results to NumPy."""

import array_api_compat
import array_api_strict
import jax
import numpy as np


def to_numpy(x):
    if array_api_compat.is_torch_array(x):
        return x.detach().cpu().numpy()
    if array_api_compat.is_array_api_strict_namespace(array_api_compat.array_namespace(x)):
        return np.from_dlpack(x.to_device(array_api_strict.Device("CPU_DEVICE")))
    return x.get() if array_api_compat.is_cupy_array(x) else np.asarray(x)


class Backend:
    def __init__(self, name):
        self.name = name
        self.traced = name == "jax-jit"

    def asarray(self, x):
        x = np.array(x)
        if self.name == "numpy":
            x.flags.writeable = False
            return x
        if self.name == "strict":
            # As on a GPU, an array created without `device=` cannot be combined with this one.
            return array_api_strict.asarray(x, device=array_api_strict.Device("device1"))
        if self.name == "cupy":
            import cupy

            return cupy.asarray(x)
        if self.name.startswith("torch"):
            import torch

            return torch.asarray(x, device="cuda" if self.name == "torch-cuda" else "cpu")
        return jax.numpy.asarray(x)

    def __call__(self, function, *arrays):
        """Return `function(*arrays)` as NumPy, having checked that it stayed on the device."""
        arrays = [self.asarray(x) for x in arrays]
        result = (jax.jit(function) if self.traced else function)(*arrays)
        for leaf in jax.tree.leaves(result):
            assert array_api_compat.device(leaf) == array_api_compat.device(arrays[0])
        return jax.tree.map(to_numpy, result)
