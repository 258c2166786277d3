"""The `xp` fixture runs a test on every backend that is installed, and on CUDA if there is one."""

import os
import zlib
from importlib.util import find_spec

# Several libraries, and several test processes, may share one GPU and a few cores.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import numpy as np
import pytest
from backends import Backend
from hypothesis import settings

jax.config.update("jax_enable_x64", True)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

BACKEND_NAMES = ["numpy", "strict", "jax", "jax-jit"]
if find_spec("torch"):
    import torch

    torch.set_num_threads(1)
    BACKEND_NAMES += ["torch", "torch-cuda"] if torch.cuda.is_available() else ["torch"]
if find_spec("cupy"):
    BACKEND_NAMES.append("cupy")


def pytest_addoption(parser):
    parser.addoption("--xla-optimise", action="store_true", help="compile as users do")
    parser.addoption(
        "--shard",
        nargs=2,
        type=int,
        metavar=("INDEX", "COUNT"),
        help="run the part INDEX modulo COUNT of the selected tests",
    )


def pytest_configure(config):
    # Nearly every program here runs once, on small arrays, so optimising it would only take time.
    is_optimised = config.getoption("--xla-optimise", False)
    jax.config.update("jax_disable_most_optimizations", not is_optimised)


def pytest_report_header():
    return f"backends: {', '.join(BACKEND_NAMES)}; JAX {jax.__version__} on {jax.default_backend()}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark JAX cases as exhaustive unless `on_jax` lists them: compilation dominates the time."""
    if shard := config.getoption("--shard", None):
        index, count = shard
        deselected = {item for item in items if (zlib.crc32(item.nodeid.encode()) - index) % count}
        config.hook.pytest_deselected(items=list(deselected))
        items[:] = [item for item in items if item not in deselected]
    for item in items:
        if marker := item.get_closest_marker("on_jax"):
            parameters = {
                name: getattr(value, "name", value) for name, value in item.callspec.params.items()
            }
            library = (
                parameters.get("xp") or parameters.get("ad") or parameters.get("library", "jax")
            )
            if library.startswith("jax") and not any(
                listed.items() <= parameters.items() for listed in marker.args
            ):
                item.add_marker("exhaustive")


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """Each compiled kernel maps some memory, and Linux allows a process only 65,530 maps."""
    yield
    jax.clear_caches()


@pytest.fixture(params=BACKEND_NAMES)
def xp(request):
    return Backend(request.param)


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name, so that its data do not depend on other tests."""
    return np.random.default_rng(zlib.crc32(request.node.originalname.encode()))
