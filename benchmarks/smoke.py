"""Run every benchmark once, on small input, to keep it working: ``python benchmarks/smoke.py``.

asv would start a process for each case. Here each value of a benchmark's first parameter is run
once, and the other parameters cycle through their values. Nothing is asserted of the timings.
"""

import contextlib
import importlib
import inspect
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["PINSKER_SMOKE"] = "1"
BENCHMARK_DIRECTORY = Path(__file__).parent
BENCHMARK_PREFIXES = ("time_", "peakmem_", "track_")


def generate_cases(benchmark):
    params = getattr(benchmark, "params", ())
    axes = [params] if isinstance(params, list) else params
    # Compilation dominates the time, so only every fifth case varies the other parameters.
    for index in range(len(axes[0]) if axes else 1):
        indices = [index, *[0 if index % 5 else index // 5 + 1] * len(axes)]
        yield [values[i % len(values)] for values, i in zip(axes, indices, strict=False)]


def run_once(benchmark):
    for case in generate_cases(benchmark):
        instance = benchmark()
        with contextlib.suppress(NotImplementedError):
            for name in [
                "setup",
                *(n for n in dir(benchmark) if n.startswith(BENCHMARK_PREFIXES)),
                "teardown",
            ]:
                getattr(instance, name, lambda *_: None)(*case)


if __name__ == "__main__":
    for module_info in pkgutil.iter_modules([BENCHMARK_DIRECTORY / "suite"]):
        module = importlib.import_module(f"suite.{module_info.name}")
        for name, member in inspect.getmembers(module):
            if getattr(member, "__module__", None) != module.__name__:
                continue
            if name.startswith(BENCHMARK_PREFIXES):
                member()
            elif inspect.isclass(member) and any(
                n.startswith(BENCHMARK_PREFIXES) for n in dir(member)
            ):
                run_once(member)
    with tempfile.TemporaryDirectory() as output_directory:
        keywords = ["gravity", "Projection", "growth", "rough", "box", "textbook", "regressions"]
        command = [
            sys.executable,
            BENCHMARK_DIRECTORY / "compare.py",
            "--chart",
            Path(output_directory, "chart.png"),
            *keywords,
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
