"""Ends the process at a deadline, even while no Python can run.

TensorFlow holds the GIL while it sends the servers a new function. If one freezes just then, no
thread of ours wakes again. These timers run the C library's own functions, so they need none.
"""

import ctypes
import math
import sys
import time

_SIGEV_THREAD = 2
_Words = ctypes.c_long * 8  # room for a struct sigevent, or a struct itimerspec


class Deadline:
    """Does nothing until it is `set`, nor anywhere but on Linux."""

    def __init__(self, message: str, exit_code: int):
        self._message = ctypes.create_string_buffer(message.replace("%", "%%").encode())
        self._timers: list[ctypes.c_void_p] = []
        if sys.platform != "linux":
            return
        self._rt, libc = ctypes.CDLL("librt.so.1"), ctypes.CDLL("libc.so.6")
        calls = (libc.warnx, ctypes.addressof(self._message)), (libc._exit, exit_code)
        for function, argument in calls:
            address, timer = ctypes.cast(function, ctypes.c_void_p).value, ctypes.c_void_p()
            event = _Words(argument, _SIGEV_THREAD << 32, address or 0)
            if self._rt.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0:
                self._timers.append(timer)

    def set(self, seconds: float) -> None:
        """The message comes so long from now, and the exit a second later. 0 cancels both."""
        for later, timer in enumerate(self._timers):
            due = math.ceil(seconds + later) if seconds else 0
            self._rt.timer_settime(timer, 0, _Words(0, 0, due), None)
