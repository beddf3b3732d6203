"""Child processes that cannot outlive their parent, even if it is killed outright."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_PR_SET_PDEATHSIG = 1


def start_child(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Linux ties the child to the calling thread, so that thread must last as long as the child.

    The child has a session of its own: Ctrl-C reaches only the parent, which stops it in order.
    """
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: None
    return subprocess.Popen(
        command,
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL)),
        **options,
    )
