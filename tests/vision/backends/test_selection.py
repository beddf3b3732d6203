"""Against the fake of TensorRT and CUDA."""

import time
from collections import Counter

import pytest

from herbx_vision.backends import CPU, BackendError, MachineError, engines, gpu_process, selection
from herbx_vision.backends.selection import Backends
from herbx_vision.locate.networks import ON_CPU, SHAPES
from herbx_vision.model.inference import Model
from tests.support.bundles import colour_bundle, tray
from tests.support.gpu import faked_gpu

BUNDLE, TRAY = colour_bundle(), tray(3, 1)


def settled(folder):
    model = Model(BUNDLE, backends := Backends(folder), ON_CPU)
    backends.settle()
    return model, backends


def verdicts(model, frame=TRAY):
    return [(each.box, each.verdict) for each in model.inspect(frame).predictions]


def test_every_network_runs_on_tensorrt_as_it_was_tuned_and_from_reused_buffers(
    monkeypatch, tmp_path
):
    frame = tray(40, 30)
    on_cpu = verdicts(Model.load(BUNDLE, tmp_path), frame)
    with faked_gpu(monkeypatch, locator=True) as gpu:
        model = Model.load(BUNDLE, tmp_path)
        builds, loads, checks = gpu.noted("build"), gpu.noted("load"), len(gpu.noted("run"))
        with monkeypatch.context() as patch:
            patch.delattr("herbx_vision.backends.onnx_runtime.OnnxRuntime.run")
            assert (model.backend, verdicts(model, frame)) == ("tensorrt", on_cpu)
            allocated = gpu.noted("malloc")
            assert model.inspect(frame).backend == "tensorrt"
        assert gpu.noted("malloc") == allocated
        shapes = Counter(tuple(*run.values()) for run in gpu.noted("run")[checks:])
    assert len(builds) == 1 + len(SHAPES)
    assert {(each["workspace"], each["oom_score_adj"]) for each in builds} == {(1 << 30, 1000)}
    assert min(loads) >= 500  # If memory runs out, the GPU's process goes before the station.
    tuned = {tuple(usual) for each in builds for _, usual, _ in each["profile"].values()}
    assert {shape for shape, _ in shapes.most_common(2)} <= tuned


def test_an_engine_is_reused_only_for_its_own_bundle_and_gpu(gpu, tmp_path, monkeypatch):
    for bundle in (BUNDLE, BUNDLE, colour_bundle(swapped=True)):
        Model.load(bundle, tmp_path, "tensorrt")
    monkeypatch.setenv("FAKE_GPU_PROCESSORS", "16")
    engines._probe.cache_clear()
    Model.load(BUNDLE, tmp_path, "tensorrt")
    assert len(list(tmp_path.glob("engines/*"))) == len(gpu.noted("build")) == 3


def test_a_damaged_or_foreign_engine_is_rebuilt(gpu, tmp_path):
    Model.load(BUNDLE, tmp_path)
    [path] = tmp_path.glob("engines/*")
    whole = path.read_bytes()
    foreign = whole.replace(BUNDLE.graph, colour_bundle(swapped=True).graph)
    for cached in (b"damaged", b"crashing", foreign):
        path.write_bytes(cached)
        assert Model.load(BUNDLE, tmp_path).backend == "tensorrt"
        assert path.read_bytes() == whole


def test_a_gpu_that_is_full_for_a_while_costs_no_engine(gpu, tmp_path):
    settled(tmp_path)
    gpu.fail("full")
    model, backends = settled(tmp_path)
    assert model.backend == CPU
    assert "cudaErrorMemoryAllocation" in str(model.standing.reason)
    gpu.fail("")
    backends.settle()
    assert (model.backend, len(gpu.noted("build"))) == ("tensorrt", 1)


def test_a_tensorrt_that_crashes_is_passed_over_unless_it_was_asked_for(gpu, tmp_path):
    gpu.fail("crash")
    standing = Model.load(BUNDLE, tmp_path).standing
    assert (standing.backend, standing.is_trouble) == (CPU, True)
    assert "crashed with status 139" in str(standing.reason)
    with pytest.raises(BackendError, match=r"tensorrt cannot serve red: .*status 139"):
        Model.load(BUNDLE, tmp_path, "tensorrt")


def test_what_tensorrt_said_of_a_failed_build_is_logged(gpu, tmp_path, caplog):
    gpu.fail("no tactic")
    assert "could not build" in str(Model.load(BUNDLE, tmp_path).standing.reason)
    assert "any implementation for node /Conv" in caplog.text


@pytest.mark.parametrize(("fault", "why"), [("build killed", "memory"), ("nan", "self-test")])
def test_a_failed_build_is_not_repeated_at_each_start_nor_given_up(
    gpu, tmp_path, monkeypatch, fault, why
):
    def builds_after_a_start_at(now_s):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now_s)
            assert why in str(Model.load(BUNDLE, tmp_path).standing.reason)
        return len(gpu.noted("build"))

    gpu.fail(fault)
    now_s, wait_s = time.time(), engines.BUILD_WAITS_S[0]
    starts_s = (now_s, 0, now_s + wait_s, now_s + 2 * wait_s)
    assert list(map(builds_after_a_start_at, starts_s)) == [1, 1, 2, 2]
    gpu.fail("")
    assert Model.load(BUNDLE, tmp_path, "tensorrt").backend == "tensorrt"
    assert not list(tmp_path.glob("engines/*.failed"))


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("sticky", "cudaErrorIllegalAddress"),
        ("segfault", "ended with status -9"),
        ("hang", "no answer"),
        ("nan", "non-finite"),
    ],
)
def test_the_cpu_answers_for_a_gpu_that_fails_until_it_is_restarted(
    gpu, tmp_path, monkeypatch, fault, why
):
    model, backends = settled(tmp_path)
    before = verdicts(model)
    gpu.fail(fault)
    with monkeypatch.context() as patch:
        if fault == "hang":
            patch.setattr(gpu_process, "RUN_TIMEOUT_S", 0.01)
        assert model.inspect(TRAY).backend == CPU
    assert why in str(model.standing.reason)
    assert verdicts(model) == before
    gpu.fail("")
    backends.settle()
    assert (model.inspect(TRAY).backend, len(gpu.noted("build"))) == ("tensorrt", 1)


def test_a_gpu_that_keeps_failing_is_left_for_longer(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "RETRY_WAITS_S", (0, 3600))
    model, backends = settled(tmp_path)
    after = []
    for _ in range(2):
        gpu.fail("sticky")
        model.inspect(TRAY)
        gpu.fail("")
        backends.settle()
        after.append(model.backend)
    assert after == ["tensorrt", CPU]


def test_a_backend_that_was_asked_for_by_name_never_gives_way(gpu, tmp_path):
    model = Model.load(BUNDLE, tmp_path, "tensorrt")
    gpu.fail("sticky")
    for _ in range(2):
        with pytest.raises(MachineError, match="cudaErrorIllegalAddress"):
            model.inspect(TRAY)
