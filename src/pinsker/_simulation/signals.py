"""Turn Ctrl-C and a scheduler's SIGTERM into KeyboardInterrupt, in all processes of a study."""

import contextlib
import ctypes
import signal
import threading
from collections.abc import Callable, Iterator

import numpy as np

from pinsker._simulation.engines import count_processes

# The `signal` module cannot see or restore a native handler, such as that of `jax.distributed`.
_get_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
    ("PyOS_getsig", ctypes.pythonapi)
)
_set_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)
_DEFAULT_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextlib.contextmanager
def catch_stop_signals(backend: str) -> Iterator[Callable[[], None]]:
    """Handle the signals that have no Python handler, and yield a check for after each launch.

    A single process raises at once. Several raise together in that check, because one that left
    earlier would block the others in their next collective operation.
    """
    is_distributed = count_processes(backend) > 1
    received: list[int] = []

    def handle_signal(number: int, _: object) -> None:
        if not is_distributed:
            raise KeyboardInterrupt
        received.append(number)

    def raise_if_stopped() -> None:
        if is_distributed:
            from jax.experimental import multihost_utils

            if multihost_utils.process_allgather(np.int32(len(received))).any():
                raise KeyboardInterrupt

    is_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for number, default in _DEFAULT_HANDLERS.items():
            if is_main_thread and signal.getsignal(number) == default:
                stack.callback(_set_native_handler, number, _get_native_handler(number))
                stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield raise_if_stopped
