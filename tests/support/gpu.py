"""Puts the fake of TensorRT and CUDA in their place."""

import sys
from contextlib import contextmanager
from pathlib import Path

from herbx_vision.model.backends import tensorrt

FAKE_GPU = Path(__file__).with_name("fake_gpu")


@contextmanager
def faked_gpu(monkeypatch):
    def forget():
        tensorrt._probe.cache_clear()
        for name in ("tensorrt", "cuda", "cuda.bindings", "cuda.bindings.runtime"):
            monkeypatch.delitem(sys.modules, name, raising=False)

    before = set(sys.modules)
    forget()
    monkeypatch.syspath_prepend(FAKE_GPU)
    monkeypatch.setenv("PYTHONPATH", str(FAKE_GPU))
    yield monkeypatch
    tensorrt._probe.cache_clear()
    for name in set(sys.modules) - before:
        if name.partition(".")[0] in ("tensorrt", "cuda"):
            del sys.modules[name]
