"""Where runs happen: this machine's processes or a Dask cluster, behind one `Executor`."""

import multiprocessing
import os
import re
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from herbx_base.errors import RefusedError, UnavailableError
from herbx_base.threads import CORES

_WAIT_S = 30


class Workers(NamedTuple):
    executor: Executor
    slots: int
    share_disk: bool


@contextmanager
def local_workers(slots: int | None) -> Iterator[Workers]:
    slots = slots or _usual_slots()
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    executor = ProcessPoolExecutor(slots, context, _end_with, (lifeline,))
    try:
        yield Workers(executor, slots, share_disk=True)
    except BrokenExecutor as error:
        raise UnavailableError("study-worker-died") from error
    finally:
        held.close()
        executor.shutdown(cancel_futures=True)


@contextmanager
def dask_workers(address: str) -> Iterator[Workers]:
    if not re.fullmatch(r"((tcp|tls)://)?[^/\s]+:\d{1,5}", address):  # Dask hangs on some.
        raise RefusedError("study-dask-address-invalid", address=address)

    import dask
    import distributed

    connect: Any = distributed.Client  # It has no annotations.

    # Each task carries its crops, so that any worker can take it, or take it over.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        try:
            client = connect(address, timeout=_WAIT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UnavailableError(
                "study-dask-unreachable", address=address, cause=error
            ) from error
        with client:
            try:
                client.wait_for_workers(1, _WAIT_S)
                yield Workers(client.get_executor(pure=False), len(client.nthreads()), False)
            except (distributed.KilledWorker, distributed.CancelledError, TimeoutError) as error:
                raise UnavailableError("study-dask-failed", cause=error) from error


def _usual_slots() -> int:
    """One for each core, but one alone with a GPU, whose memory several runs would exhaust."""
    import torch

    return 1 if torch.cuda.is_available() else CORES


def _end_with(lifeline: Connection) -> None:
    """The pipe closes when the driver ends, even by `kill -9`. No worker trains on without it."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
