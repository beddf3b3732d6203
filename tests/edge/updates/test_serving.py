import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
import pytest

from herbx_edge.updates import serving as models_module
from herbx_edge.updates.serving import Models
from herbx_edge.updates.slots import MAX_CRASHES, Slots
from herbx_protocol.plan import ModelPlan, Plan, Trial
from herbx_vision.backends.onnx_runtime import SmallBatches
from herbx_vision.model.inference import Model
from tests.support.bundles import colour_bundle, tray
from tests.support.releases import install
from tests.support.services import wait_for

OLD, NEW = colour_bundle(seed=1), colour_bundle(seed=2)
TRAY, TRAY_ID = tray(3, 1), "0" * 32


@pytest.fixture
def boot(tmp_path):
    with ExitStack() as stack:

        def boot(**options):
            models = Models(tmp_path, threads=1, **options)
            stack.callback(models.close)
            return models

        yield boot


@pytest.fixture
def both(tmp_path):
    install(tmp_path, OLD, 1)
    install(tmp_path, NEW, 2)


def version(models):
    return models.serving()["red"].ref.version


def inspect(models):
    inspection = models.inspect(installed := models.serving()["red"], TRAY)
    models.compare(installed, inspection, TRAY_ID, "1" * 32)
    return inspection


def spoil_outputs(monkeypatch):
    """As FP16 can, on photos but not on the self-test's two inputs."""
    run = SmallBatches.run

    def spoilt(self, inputs):
        logits, *others = run(self, inputs)
        return [logits * np.nan if len(inputs) > 2 else logits, *others]

    monkeypatch.setattr(SmallBatches, "run", spoilt)


def test_new_station_serves_nothing(boot):
    assert boot().serving() == {}


def test_corruption_found_at_boot_brings_back_the_last_good_model(boot, both, tmp_path):
    Slots(tmp_path).path(NEW.sha256).write_bytes(b"")
    models = boot()
    assert version(models) == 1
    assert not models.slots.path(NEW.sha256).exists()
    assert models.status().failures == ()


def test_damaged_state_file_costs_no_model(boot, both, tmp_path):
    (tmp_path / "state.json").write_bytes(bytes(100))
    assert version(boot()) == 2


def test_non_finite_outputs_are_referred_and_bring_back_the_last_good_model(
    boot, both, monkeypatch
):
    changed = threading.Event()
    models = boot(on_change=changed.set)
    spoil_outputs(monkeypatch)
    assert {each.verdict for each in inspect(models).predictions} == {"refer"}
    wait_for(lambda: version(models) == 1)
    assert changed.wait(60)
    assert "non-finite" in models.status().failures[0].cause
    assert models.by_hash(NEW.sha256) is None
    models.close()
    assert version(boot()) == 1


def test_only_model_stays_after_non_finite_outputs(boot, tmp_path, monkeypatch):
    install(tmp_path, NEW, 2)
    models = boot()
    spoil_outputs(monkeypatch)
    assert {each.reason for each in inspect(models).predictions} == {"model-failure"}
    assert (version(models), models.status().failures) == (2, ())


@pytest.mark.parametrize("stage", ["__init__", "inspect"])
def test_crash_loop_brings_back_the_last_good_model(boot, both, tmp_path, stage):
    crash = f"""
import os, pathlib
from herbx_edge.updates.serving import Model, Models
Model.{stage} = lambda *arguments, **options: os._exit(139)
for _ in range({MAX_CRASHES}):
    if os.fork() == 0:
        models = Models(pathlib.Path({str(tmp_path)!r}))
        models.inspect(models.serving()["red"], None)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 139
"""
    subprocess.run([sys.executable, "-c", crash], check=True, env=os.environ)
    models = boot()
    assert version(models) == 1
    [failure] = models.status().failures
    assert "ended the agent" in failure.cause
    assert "연속으로 중단" in failure.phrase.line("ko")


def test_power_cuts_between_trays_are_no_crash_loop(boot, both):
    for _ in range(2 * MAX_CRASHES):
        inspect(models := boot())
        assert version(models) == 2


def test_model_that_was_set_aside_is_tried_again_later(boot, both, monkeypatch):
    models = boot()
    with monkeypatch.context() as patch:
        spoil_outputs(patch)
        inspect(models)
    wait_for(lambda: version(models) == 1)
    monkeypatch.setattr(models_module, "RETRY_S", 0)
    models.wake()
    wait_for(lambda: version(models) == 2 and not models.status().failures)


def test_old_model_serves_while_the_new_one_loads_even_after_a_restart(
    boot, both, tmp_path, monkeypatch
):
    slots, built, load = Slots(tmp_path), threading.Event(), Model.__init__
    slots.write(slots.read().model_copy(update={"active": {"red": OLD.sha256}}))

    def slow_load(self, bundle, *others):
        assert bundle.sha256 == OLD.sha256 or built.wait(60)
        load(self, bundle, *others)

    monkeypatch.setattr(Model, "__init__", slow_load)
    models = boot()
    assert (version(models), len(inspect(models).predictions)) == (1, 4)
    built.set()
    wait_for(lambda: version(models) == 2)


def test_version_that_was_rolled_back_is_no_fallback(boot, both):
    models = boot()
    models.follow(Plan(models=(ModelPlan(name="red", stable=OLD.sha256),)), "station")
    wait_for(lambda: not models.slots.path(NEW.sha256).exists())
    assert version(models) == 1


def test_shadow_neither_changes_nor_waits_for_a_verdict_and_reports_disagreements(
    boot, tmp_path, monkeypatch
):
    swapped = colour_bundle(swapped=True)
    install(tmp_path, swapped, 2)
    install(tmp_path, OLD, 1)
    models = boot()
    trial = Trial(candidate=swapped.sha256, shadow=True, up_to_rank=1)
    models.follow(Plan(models=(ModelPlan(name="red", stable=OLD.sha256, trial=trial),)), "station")
    candidate, go_on = models.by_hash(swapped.sha256).model, threading.Event()
    classify = Model.classify

    def held_up(self, *arguments):
        assert self.sha256 != candidate.sha256 or go_on.wait(60)
        return classify(self, *arguments)

    monkeypatch.setattr(Model, "classify", held_up)
    for _ in range(2):
        verdicts = sorted(each.verdict for each in inspect(models).predictions)
        assert verdicts == ["authentic"] * 3 + ["counterfeit"]
    assert models.status().comparisons[0].lots == ()
    go_on.set()
    wait_for(lambda: sum(lot.trays for lot in models.status().comparisons[0].lots) == 2)
    models.close()
    [report] = boot().status().comparisons
    assert (report.role, report.lots[0].specimens, report.lots[0].reversed) == ("shadow", 8, 8)
    assert set(report.disagreements) == {(TRAY_ID, index) for index in range(4)}
