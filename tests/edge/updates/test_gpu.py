"""A station beside a GPU that builds, fails and recovers. The GPU is a fake."""

import errno
from contextlib import closing
from pathlib import Path

import pytest

from herbx_edge import doctor
from herbx_edge.status import AgentStatus
from herbx_edge.updates.serving import Models
from herbx_protocol.plan import ModelPlan, Plan, Trial
from herbx_vision.backends import CPU, selection
from herbx_vision.runtime import onnxruntime
from tests.edge.calls import models_of, open_lot
from tests.support.agents import jpeg
from tests.support.bundles import colour_bundle, tray
from tests.support.releases import install
from tests.support.services import wait_for

NEW, TRAY = colour_bundle(seed=2), jpeg(tray(3, 1))


def status(api):
    return AgentStatus.model_validate_json(api.get("/status").content)


def serving(api):
    [one] = status(api).releases.serving
    return one


def backend_of_a_tray(api):
    return api.post("/trays", content=TRAY).json()["tray"]["backend"]


def doctor_on_the_gpu(api, home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(doctor, "_GPU_DEVICES", [Path("/")])
        patch.setattr(type(home), "address", lambda home: True)
        patch.setattr(doctor._Doctor, "_status", lambda _: status(api))
        state, detail = doctor._Doctor(home, api.app.state.agent.settings).gpu()
    return f"{state}: {detail}"


def test_the_cpu_serves_while_an_engine_builds_and_the_station_says_so(
    gpu, start, home, monkeypatch
):
    gpu.fail("slow build")
    for starts in (1, 2):  # To be stopped meanwhile is no failure of the build.
        api = start()
        wait_for(lambda starts=starts: len(gpu.noted("build")) == starts)
    assert (api.get("/health").status_code, backend_of_a_tray(api)) == (200, CPU)
    assert "builds an engine for red" in serving(api).backend_reason
    assert status(api).warnings == ()
    assert "Preparing the GPU" in api.get("/screen/status").text
    assert doctor_on_the_gpu(api, home, monkeypatch).endswith("which can take ten minutes)")
    gpu.fail("")
    wait_for(lambda: serving(api).backend == "tensorrt")
    assert backend_of_a_tray(api) == "tensorrt"
    assert "Preparing the GPU" not in api.get("/screen/status").text
    assert doctor_on_the_gpu(api, home, monkeypatch) == "ok: red runs on tensorrt"


@pytest.mark.usefixtures("pins")
def test_a_gpu_that_fails_costs_no_tray_no_bundle_and_no_open_lot(gpu, start, home, monkeypatch):
    install(home / "models", NEW, 2)
    api = start(backend="tensorrt")
    wait_for(lambda: serving(api).backend == "tensorrt")
    lot = open_lot(api, limit=0.02)
    with monkeypatch.context() as patch:
        patch.setattr(selection, "RETRY_WAITS_S", (3600,))
        gpu.fail("sticky")
        answer = api.post(f"{lot}/trays", content=TRAY).json()
        assert (answer["tray"]["backend"], len(answer["tray"]["specimens"])) == (CPU, 4)
        assert (serving(api).backend, status(api).releases.failures) == (CPU, ())
        assert api.get(lot).json()["model"]["version"] == 2
        assert api.get("/health").status_code == 200
        assert "The CPU serves in place of the GPU" in api.get("/").text
        assert doctor_on_the_gpu(api, home, monkeypatch).startswith("warning")
        [warning] = status(api).warnings
        assert "cudaErrorIllegalAddress" in warning
        gpu.fail("")
    models_of(api).gpu.backends.on_change()
    wait_for(lambda: serving(api).backend == "tensorrt")
    assert (backend_of_a_tray(api), status(api).warnings) == ("tensorrt", ())


def test_a_backend_that_the_settings_name_and_the_station_lacks_blames_no_bundle(start):
    api = start(backend="onnxruntime-cuda")
    assert (backend_of_a_tray(api), status(api).releases.failures) == (CPU, ())
    assert "no CUDA provider" in status(api).warnings[0]


@pytest.mark.usefixtures("pins")
def test_memory_that_runs_short_sets_no_bundle_aside(start, home, monkeypatch):
    def short(*_):
        raise RuntimeError("Non-zero status code. Status Message: std::bad_alloc")

    install(home / "models", NEW, 2)
    lot = open_lot(api := start(), limit=0.02)
    with monkeypatch.context() as patch:
        patch.setattr(onnxruntime.InferenceSession, "run", short)
        assert api.post(f"{lot}/trays", content=TRAY).status_code == 503
        api = start()
        assert "short of memory" in " ".join(status(api).warnings)
        assert status(api).releases.failures == ()
    models_of(api).wake()
    wait_for(lambda: not status(api).warnings)
    assert api.post(f"{lot}/trays", content=TRAY).json()["lot"]["model"]["version"] == 2


@pytest.mark.usefixtures("pins")
def test_an_open_lot_waits_for_a_model_that_cannot_be_loaded_just_now(start, home, monkeypatch):
    read = Path.read_bytes

    def short(path):
        if path.stem == NEW.sha256:
            raise OSError(errno.EMFILE, "Too many open files")
        return read(path)

    install(home / "models", NEW, 2)
    lot = open_lot(start(), limit=0.02)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", short)
        api = start()
        assert serving(api).model.version == 1
        assert api.post(f"{lot}/trays", content=TRAY).status_code == 503
    assert api.get(lot).json()["model"]["version"] == 2


def test_a_candidate_that_waits_for_its_engine_is_not_timed_as_slow(gpu, tmp_path):
    install(tmp_path, NEW, 2)
    install(tmp_path, old := colour_bundle(), 1)
    with closing(Models(tmp_path, threads=1, in_use=lambda: {NEW.sha256})) as models:
        wait_for(lambda: models.serving()["red"].model.backend == "tensorrt")
        gpu.fail("slow build")
        trial = Trial(candidate=NEW.sha256, shadow=True, up_to_rank=1)
        models.follow(Plan(models=(ModelPlan(name="red", stable=old.sha256, trial=trial),)), "a")
        wait_for(lambda: len(gpu.noted("build")) == 2 and NEW.sha256 in models._loaded)
        installed = models.serving()["red"]
        models.compare(installed, models.inspect(installed, tray(3, 1)), "0" * 32, None)
        wait_for(lambda: models.status().comparisons[0].lots)
        [tally] = models.status().comparisons
        assert (tally.stable_ms, tally.candidate_ms) == (None, None)


def test_systemd_keeps_the_station_when_the_kernel_ends_a_build():
    unit = Path(__file__).parents[3] / "infra/systemd/herbx-agent.service"
    assert "OOMPolicy=continue" in unit.read_text().splitlines()
