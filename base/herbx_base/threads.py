"""Work spread over the cores. OpenCV, Pillow and ONNX Runtime all release the interpreter.

Each call has threads to itself, so calls can nest. They wait for the next call and do not end,
because OpenCV never frees what it keeps for a thread: about 900 bytes.
"""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import cv2

from herbx_base.errors import RefusedError

CORES = cv2.getNumberOfCPUs()
"""Unlike `os.cpu_count`, only those that a container or an affinity mask allows."""
_MAX_THREADS = 8
"""More would only queue for the interpreter, each with a photo in memory."""
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_idle: defaultdict[int, list[ThreadPoolExecutor]] = defaultdict(list)
"""By their number of threads."""
os.register_at_fork(after_in_child=_idle.clear)  # Threads do not survive a fork.


@contextmanager
def _borrowed(threads: int) -> Iterator[ThreadPoolExecutor]:
    """The block must wait for all that it submits, unless it raises."""
    try:
        pool = _idle[threads].pop()
    except IndexError:
        pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    except BaseException:
        pool.shutdown()
        raise
    _idle[threads].append(pool)


def across_cores(
    work: Callable[[_Item], _Result], items: Sequence[_Item], threads: int | None = None
) -> list[_Result]:
    """Each item's result, in order. A single item, or a single thread, stays on the caller's."""
    threads = min(threads or CORES, _MAX_THREADS, len(items))
    if threads <= 1:
        return [work(item) for item in items]
    with _borrowed(threads) as pool:
        return list(pool.map(work, items))


@contextmanager
def meanwhile(work: Callable[[], _Result]) -> Iterator[Future[_Result]]:
    """`work` runs beside the block, which does not end before it does."""
    with _borrowed(1) as pool:
        yield (future := pool.submit(work))
        wait([future])


def in_threads(
    work: Callable[[_Item], _Result], items: Iterable[_Item]
) -> Iterator[tuple[_Item, _Result | RefusedError]]:
    """Each item, in order, with its result or its refusal. Only a few are in memory at once."""

    def attempt(item: _Item) -> tuple[_Item, _Result | RefusedError]:
        try:
            return item, work(item)
        except RefusedError as error:
            return item, error

    threads = min(CORES, _MAX_THREADS)
    pending: deque[Future[tuple[_Item, _Result | RefusedError]]] = deque()
    with _borrowed(threads) as pool:
        for item in items:
            pending.append(pool.submit(attempt, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
