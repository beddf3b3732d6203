"""Pick the fastest backend that reproduces a bundle's reference outputs, and say why."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from herbx_base.errors import RefusedError
from herbx_base.phrases import Phrase, phrase, some_of
from herbx_vision.model.backends import Backend, BackendError, BackendName
from herbx_vision.model.backends.onnx_runtime import OnnxRuntime
from herbx_vision.model.backends.tensorrt import open_tensorrt
from herbx_vision.model.bundle import Bundle, SelfTest
from herbx_vision.model.outputs import JUDGED

BACKENDS: tuple[BackendName, ...] = get_args(BackendName)

# As a share of each output's range: room for FP16 and TF32, but not for other weights.
_GPU_TOLERANCE = 0.05
_CPU_TOLERANCE = 0.005


@dataclass(frozen=True)
class Selection:
    backend: Backend
    name: BackendName
    reason: Phrase


def select_backend(bundle: Bundle, cache_dir: Path, wanted: str, threads: int | None) -> Selection:
    """`wanted` is `auto`, to try them in turn, or one backend, whose failure is a `cause`."""
    if wanted not in ("auto", *BACKENDS):
        raise RefusedError("backend-unknown", name=wanted, choices=("auto", *BACKENDS))
    failures: list[Phrase] = []
    for name in BACKENDS:
        if wanted not in ("auto", name):
            continue
        try:
            backend = _open(name, bundle, cache_dir, threads)
        except BackendError as error:
            if wanted == name:
                raise BackendError(
                    "backend-cannot-serve", backend=name, model=bundle.manifest.name, cause=error
                ) from error
            failures.append(phrase("backend-passed-over", backend=name, cause=error))
        else:
            chosen = phrase("backend-first-choice" if wanted == "auto" else "backend-asked-for")
            return Selection(backend, name, some_of(failures) if failures else chosen)
    raise BackendError("backends-cannot-serve", model=bundle.manifest.name, causes=failures)


def self_test(backend: Backend, test: SelfTest, tolerance: float) -> None:
    """Raises `BackendError` unless every output, heatmaps included, matches the reference."""
    outputs = backend.run(test.inputs)
    for name in JUDGED:
        got, expected = getattr(outputs, name), getattr(test.outputs, name)
        if got.shape != expected.shape:
            raise BackendError(
                "self-test-shape-differs",
                output=name,
                found=str(got.shape),
                expected=str(expected.shape),
            )
        error = np.abs(got - expected).max() / max(np.abs(expected).max(), 1.0)
        if not error <= tolerance:  # Also true of NaN.
            raise BackendError("self-test-differs", output=name, gap=f"{error:.1%}")


def _open(name: BackendName, bundle: Bundle, cache_dir: Path, threads: int | None) -> Backend:
    tolerance = _CPU_TOLERANCE if name == "onnxruntime-cpu" else _GPU_TOLERANCE
    check = partial(self_test, test=bundle.self_test, tolerance=tolerance)
    if name == "tensorrt":
        return open_tensorrt(bundle, cache_dir, check)
    backend = OnnxRuntime(
        bundle.graph, bundle.ports, cuda=name == "onnxruntime-cuda", threads=threads
    )
    check(backend)
    return backend
