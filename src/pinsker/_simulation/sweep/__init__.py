"""A study in one pass over the coordinates, which draws the noise as it goes and stores no data.

`loop` holds the pass, `xla` and `pallas` execute it, and `verification` checks its results.
"""

from pinsker._simulation.sweep.loop import SweepExecutor, get_state_dtype
from pinsker._simulation.sweep.selection import select_sweep
from pinsker._simulation.sweep.verification import SweepReference

__all__ = ["SweepExecutor", "SweepReference", "get_state_dtype", "select_sweep"]
