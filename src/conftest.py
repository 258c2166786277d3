"""Doctest collection imports every module, so skip those whose optional dependency is missing."""

from importlib.util import find_spec

_TORCH_MODULES = ["pinsker/_array/torch_graph_calls.py", "pinsker/torch.py"]
collect_ignore = [] if find_spec("torch") else _TORCH_MODULES
