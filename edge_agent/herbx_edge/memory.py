"""An idle agent hands its freed memory back. glibc would keep several frames' worth per thread."""

import ctypes
import gc
import platform
import time

import cv2

from herbx_vision.locate import networks

_M_ARENA_MAX = -8
_BUSY_CPU_S = 0.02


class Trimmer:
    """Make one before any thread starts, and call `tick` about once a second."""

    def __init__(self) -> None:
        # OpenCV keeps memory for good for each thread that has used its pool, and the web server's
        # threads end when idle. A tray's own threads keep the cores busy without that pool.
        cv2.setNumThreads(1)
        self._glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        if self._glibc:
            self._glibc.mallopt(_M_ARENA_MAX, 1)  # Only the first arena can be trimmed whole.
        self._cpu_s, self._was_busy = 0.0, True

    def tick(self) -> None:
        """Trim once work has ended: between trays it would only cost page faults."""
        busy = time.process_time() - self._cpu_s > _BUSY_CPU_S
        if self._glibc and self._was_busy and not busy:
            networks.rest()
            gc.collect()  # A report leaves megabytes in cycles, and full collections are rare.
            self._glibc.malloc_trim(0)
        self._cpu_s, self._was_busy = time.process_time(), busy
