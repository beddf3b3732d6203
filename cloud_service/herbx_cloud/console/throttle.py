"""Slow down whoever guesses a secret, without letting one address lock a person out everywhere."""

import math
import threading
import time
from collections.abc import Callable

WINDOW_S = 300
_PAIR, _ADDRESS, _NAME = 5, 30, 50


class Throttle:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._tries: list[tuple[float, str, str]] = []

    def attempt(self, name: str, address: str) -> int:
        """Seconds to wait, or 0 if this try may go ahead. It counts as failed until `forgive`,
        so that tries made at once gain nothing."""
        with self._lock:
            now_s = self._clock()
            self._tries = tries = [each for each in self._tries if each[0] > now_s - WINDOW_S]
            for limit, times in (
                (_PAIR, [at for at, who, where in tries if (who, where) == (name, address)]),
                (_ADDRESS, [at for at, _, where in tries if where == address]),
                (_NAME, [at for at, who, _ in tries if who == name]),
            ):
                if len(times) >= limit:
                    return math.ceil(times[-limit] + WINDOW_S - now_s)
            tries.append((now_s, name, address))
            return 0

    def forgive(self, name: str, address: str) -> None:
        with self._lock:
            self._tries = [each for each in self._tries if each[1:] != (name, address)]
