#!/usr/bin/env bash
# On a machine with a GPU: compare with plain JAX, time JAX, PyTorch and CuPy, then run the whole suite on
# each. It needs the `bench` extra and CUDA builds of JAX and PyTorch.
set -euo pipefail
cd "$(dirname "$0")/.."
python benchmarks/accelerator.py
python benchmarks/compare.py "$@"
python -m pytest -n auto -m ""
