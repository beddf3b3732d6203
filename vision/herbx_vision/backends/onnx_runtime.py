"""ONNX Runtime, on the CPU or on CUDA. It never falls back from one to the other unannounced."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from herbx_base.threads import CORES
from herbx_vision.arrays import Floats, Pixels
from herbx_vision.backends import Backend, BackendError, MachineError, Wiring, in_batches
from herbx_vision.runtime import onnxruntime as ort
from herbx_vision.runtime import preload_cuda

_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}
"""Or each new shape would start a search of every algorithm."""
_CPU_BATCH_PIXELS = 2 * 160 * 160
_OUT_OF_MEMORY = re.compile(r"bad_alloc|failed to allocate|out of memory", re.IGNORECASE)


def has_cuda() -> bool:
    return _CUDA in ort.get_available_providers()


class OnnxRuntime:
    """`threads` share each layer; with 1, a batch runs on its caller's thread alone.

    An `arena` reuses memory between runs, and keeps its largest run's for good. With `few_shapes`,
    each shape's memory is planned once, and taken in one piece.
    """

    def __init__(
        self,
        graph: bytes,
        wiring: Wiring,
        *,
        cuda: bool = False,
        threads: int | None = 1,
        arena: bool = False,
        few_shapes: bool = False,
    ) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads or CORES
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Never its own format, which it would guess from four bytes and which nothing has checked.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.log_severity_level = 4  # Failures are raised instead.
        options.enable_cpu_mem_arena = arena
        options.enable_mem_pattern = few_shapes
        provider = (_CUDA, _CUDA_OPTIONS) if cuda else "CPUExecutionProvider"
        try:
            if cuda:
                preload_cuda()
            self._session = ort.InferenceSession(graph, options, [provider], enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            _refuse_if_short_of_memory(error)
            raise BackendError("onnx-cannot-load", cause=_one_line(error)) from error
        if cuda and _CUDA not in self._session.get_providers():
            raise BackendError("onnx-cuda-did-not-start")
        self._wiring = wiring

    def run(self, pixels: Pixels) -> list[Floats]:
        name, outputs, fixed = self._wiring
        try:
            return list(self._session.run(list(outputs), {name: pixels, **fixed}))
        except Exception as error:
            _refuse_if_short_of_memory(error)
            raise BackendError("onnx-cannot-run", cause=_one_line(error)) from error


class SmallBatches:
    """Each core runs small batches of its own.

    Their activations stay in that core's cache, which is faster than spreading each layer over
    the cores, and keeps memory flat however full the tray.
    """

    def __init__(self, backend: Backend, threads: int | None = None) -> None:
        self._backend = backend
        # For each process, since a forked one would wait for ever for its parent's threads.
        self._workers = cache(lambda _pid: ThreadPoolExecutor(threads or CORES, "onnxruntime"))

    def run(self, pixels: Pixels) -> list[Floats]:
        rows = max(1, _CPU_BATCH_PIXELS // pixels.shape[1] ** 2)
        return in_batches(self._backend.run, pixels, rows, self._workers(os.getpid()).map)


def _refuse_if_short_of_memory(error: Exception) -> None:
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        raise MachineError("out-of-memory") from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
