"""The few CUDA runtime calls that TensorRT needs around it. Every status code is checked."""

import ctypes
import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from herbx_vision.model.backends import BackendError


class Cuda:
    """One stream on the first GPU."""

    def __init__(self) -> None:
        from cuda.bindings import runtime

        self.runtime = runtime
        self.stream = self.call("cudaStreamCreate")
        weakref.finalize(self, runtime.cudaStreamDestroy, self.stream)

    def call(self, function: str, *arguments: object) -> Any:
        status, *results = getattr(self.runtime, function)(*arguments)
        if status != self.runtime.cudaError_t.cudaSuccess:
            raise BackendError("cuda-call-failed", function=function, status=status.name)
        return results[0] if results else None

    def describe(self) -> str:
        """All that an engine depends on. Orin modules differ only in their multiprocessors."""
        gpu = self.call("cudaGetDeviceProperties", 0)
        name = gpu.name.rstrip(b"\0").decode()
        return f"{name}-sm{gpu.major}{gpu.minor}-x{gpu.multiProcessorCount}"


class Buffer:
    """A pinned host array and its twin on the GPU, allocated once and freed with this object."""

    def __init__(self, cuda: Cuda, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._cuda = cuda
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self._host_address = cuda.call("cudaMallocHost", size)
        weakref.finalize(self, cuda.runtime.cudaFreeHost, self._host_address)
        self.address: int = cuda.call("cudaMalloc", size)
        weakref.finalize(self, cuda.runtime.cudaFree, self.address)
        memory = (ctypes.c_byte * size).from_address(self._host_address)
        self.host = np.frombuffer(memoryview(memory), dtype).reshape(shape)

    def upload(self, rows: int) -> None:
        self._copy(self.address, self._host_address, rows, "cudaMemcpyHostToDevice")

    def download(self, rows: int) -> None:
        self._copy(self._host_address, self.address, rows, "cudaMemcpyDeviceToHost")

    def _copy(self, target: int, source: int, rows: int, direction: str) -> None:
        kind = getattr(self._cuda.runtime.cudaMemcpyKind, direction)
        size = self.host[:rows].nbytes
        self._cuda.call("cudaMemcpyAsync", target, source, size, kind, self._cuda.stream)
