import platform
import subprocess
import sys

import pytest

_THREADS_THAT_RESIZE = """
import ctypes, threading
import cv2, numpy as np
from herbx_edge.memory import Trimmer

class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in [*"abcdefg", "used", *"hi"]]

def used_after(threads):
    for _ in range(threads):
        thread = threading.Thread(target=cv2.resize, args=(np.zeros((20, 20), np.uint8), (9, 9)))
        thread.start()
        thread.join()
    return glibc.mallinfo2().used

Trimmer()
glibc = ctypes.CDLL(None)
glibc.mallinfo2.restype = Heap
print(-used_after(50) + used_after(1000))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it reads glibc's heap")
def test_an_agents_ended_threads_leave_no_memory_behind():
    assert int(subprocess.check_output([sys.executable, "-c", _THREADS_THAT_RESIZE])) < 100_000
