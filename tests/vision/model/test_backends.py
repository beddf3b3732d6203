import gc
import importlib.util
import subprocess
import sys

import numpy as np
import pytest

from herbx_vision.model.backends import tensorrt
from herbx_vision.model.backends.onnx_runtime import OnnxRuntime
from herbx_vision.model.backends.selection import select_backend, self_test
from herbx_vision.model.bundle import SelfTest
from herbx_vision.model.inference import Model
from tests.support import needs
from tests.support.bundles import colour_bundle, tray
from tests.support.gpu import faked_gpu
from tests.support.sources import briefly_fine_tuned, trained_default

BUILD = """
import sys, tensorrt_rtx_bindings as trt
from herbx_vision.model.backends.tensorrt_builder import build_engine
print(len(build_engine(trt, sys.stdin.buffer.read())))
"""


@pytest.mark.parametrize("trained", [trained_default, briefly_fine_tuned])
def test_the_builder_builds_the_exported_graph(trained):
    if importlib.util.find_spec("tensorrt_rtx_bindings") is None:
        pytest.skip("the tensorrt-builder dependency group is not installed")
    parts = trained().bundle.parts
    built = subprocess.run(
        [sys.executable, "-c", BUILD], input=parts.onnx(True), capture_output=True
    )
    assert built.returncode == 0, built.stderr.decode()
    assert int(built.stdout.split()[-1]) > len(parts.weights) / 2


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["tensorrt", "onnxruntime-cuda"])
def test_every_backend_gives_the_same_outputs(name, tmp_path):
    needs.program("nvidia-smi")
    if name == "tensorrt" and tensorrt.hardware_profile() is None:
        pytest.skip("no usable TensorRT")
    import onnxruntime

    if name != "tensorrt" and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("onnxruntime-gpu is not installed")
    trained = trained_default()
    inputs = np.concatenate(list(trained.held_out.inputs(trained.bundle.manifest.preprocessing)))
    cpu = OnnxRuntime(trained.bundle.graph, trained.bundle.ports)
    clear = inputs[np.ptp(cpu.run(inputs).logits, axis=1) > 0.3]  # A close call may change class.
    backend = select_backend(trained.bundle, tmp_path, name, None).backend
    for count in (1, 7, 150):
        batch = np.resize(clear, (count, *clear.shape[1:]))
        self_test(backend, SelfTest(batch, cpu.run(batch)), tolerance=0.05)


@pytest.fixture
def fake_gpu(monkeypatch):
    with faked_gpu(monkeypatch):
        yield monkeypatch


def test_tensorrt_serves_any_tray_from_buffers_that_it_reuses_and_frees(fake_gpu, tmp_path):
    from cuda.bindings.runtime import allocations

    model, frame = Model.load(colour_bundle(), tmp_path), tray(40, 30)
    held = set(allocations)
    on_cpu = Model.load(colour_bundle(), tmp_path, "onnxruntime-cpu").inspect(frame)
    assert (model.backend, model.inspect(frame).predictions) == ("tensorrt", on_cpu.predictions)
    assert set(allocations) == held
    del model
    gc.collect()
    assert allocations == {}


def test_an_engine_is_reused_only_for_its_own_bundle_and_gpu(fake_gpu, tmp_path):
    Model.load(colour_bundle(), tmp_path, "tensorrt")
    (engine,) = tmp_path.glob("engines/*")
    built = engine.stat().st_ino
    Model.load(colour_bundle(), tmp_path, "tensorrt")
    assert engine.stat().st_ino == built
    Model.load(colour_bundle(swapped=True), tmp_path, "tensorrt")
    fake_gpu.setenv("FAKE_GPU_PROCESSORS", "16")
    tensorrt._probe.cache_clear()
    Model.load(colour_bundle(), tmp_path, "tensorrt")
    assert len(list(tmp_path.glob("engines/*"))) == 3


@pytest.mark.parametrize(
    "cached", [b"damaged", b"engine" + colour_bundle(swapped=True).graph], ids=len
)
def test_a_damaged_or_foreign_engine_is_rebuilt(fake_gpu, tmp_path, cached):
    bundle = colour_bundle()
    path = tensorrt.engine_path(tmp_path, bundle.sha256, tensorrt.hardware_profile())
    path.parent.mkdir()
    path.write_bytes(cached)
    assert Model.load(bundle, tmp_path).backend == "tensorrt"
    assert path.read_bytes() == b"engine" + bundle.graph


@pytest.mark.parametrize(
    ("fault", "why"), [("crash", "crashed with status 139"), ("nan", "self-test")]
)
def test_a_failing_gpu_falls_back_and_says_why(fake_gpu, tmp_path, fault, why):
    fake_gpu.setenv("FAKE_GPU_FAULT", fault)
    for _ in range(2):
        model = Model.load(colour_bundle(), tmp_path)
        assert model.backend.startswith("onnxruntime")
        assert why in model.backend_reason
    assert ("to build again" in model.backend_reason) == (fault == "nan")
