from functools import cache

import numpy as np
import pytest

from herbx_cloud.fleet.drift import watch
from herbx_cloud.fleet.drift.rule import Seen, assess
from herbx_vision.locate.locator import locate
from herbx_vision.photo.conditions import measure
from tests.support.cloud import admit
from tests.support.light_box import LightBox, conditions_of
from tests.support.review import MODEL, said, send_tray

USUAL, DIMMED = LightBox(), LightBox(lamp=(0.85, 0.85, 0.85))


@cache
def measured(box, kind, count, lot):
    rng = np.random.default_rng(lot)
    frames = (box.photograph(rng, kind, lot, seeds=3) for _ in range(count))
    return [conditions_of(frame, locate(frame), kind) for frame in frames]


def changed(*lots, trained=None):
    baseline = [Seen(each, "first", "m") for each in measured(USUAL, "ridged", 10, 1)]
    latest = [Seen(each, str(n), "m") for n, lot in enumerate(lots) for each in lot]
    report = assess(baseline, latest, {("m", None): trained})
    return [each.measure for each in report.readings if each.changed]


@pytest.mark.parametrize(
    ("box", "name"), [(DIMMED, "brightness"), (LightBox(shift=0.05), "position")]
)
def test_the_alert_names_what_changed_but_not_for_one_odd_tray(box, name):
    trays = measured(box, "ridged", 4, 2)
    assert changed(trays) == [name]
    assert changed(trays[:1]) == []


def test_a_lot_of_counterfeits_raises_nothing():
    assert changed(measured(USUAL, "scaly", 5, 3)) == []


@pytest.mark.parametrize(
    ("name", "odd"),
    [
        ("unfamiliarity", {"unfamiliarity": 1.4}),
        ("referrals", {"referred": 0.8}),
        ("size", {"size_px": 20}),
    ],
)
def test_the_seeds_themselves_count_only_over_three_lots(name, odd):
    lot = [each.model_copy(update=odd) for each in measured(USUAL, "ridged", 10, 1)]
    assert changed(lot * 5, lot, trained=0.05) == []
    assert changed(lot, lot, lot, trained=0.05) == [name]


@pytest.mark.parametrize("shape", [(8, 8, 3), (1, 9, 3), (300, 200, 3)])
def test_any_frame_can_be_measured(shape):
    assert measure(np.zeros(shape, np.uint8), [said()]).referred == 0
    assert measure(np.zeros(shape, np.uint8), []) is None


def test_each_claim_is_compared_with_its_own_first_trays(store):
    device, lots = admit(store), iter(range(1000))

    def send(claim, scale, blur=1, count=5):
        lot, model = next(lots), MODEL.model_copy(update={"claim": claim})
        for number, each in enumerate(measured(USUAL, "ridged", 10, 1)[:count]):
            odd = {"size_px": each.size_px * scale, "edge_px": each.edge_px * scale * blur}
            fields = {"conditions": each.model_copy(update=odd), "lot": f"{lot:032x}"}
            send_tray(store, device, (lot, number), [said()], model=model, **fields)
        watch.step(store)
        return watch.alerts(store).get(device, [])

    assert send("small", 1, count=10) == []
    assert [send("large", 3) for _ in range(3)] == [[], [], []]
    assert send("small", 1) == []
    assert send("large", 3, blur=2) == ["sharpness"]
    shrunk = [send(*each, blur=2) for each in [("small", 0.5), ("large", 1.5), ("small", 0.5)]]
    assert shrunk == [[], [], ["size"]]


def test_an_alert_follows_the_trays_and_ends_with_a_new_baseline(store):
    device = admit(store)

    def send(name, trays):
        for number, each in enumerate(trays):
            send_tray(store, device, (name, number), [said()], conditions=each)
        watch.step(store)
        return watch.alerts(store)

    dimmed = measured(DIMMED, "ridged", 4, 2)
    assert send("usual", [None, *measured(USUAL, "ridged", 10, 1)]) == {}
    assert send("dimmed", dimmed) == {device: ["brightness"]}
    assert send("unmeasured", [None] * 120) == {device: ["brightness"]}
    watch.new_baseline(store, device, "operator")
    assert send("accepted", dimmed * 4) == {}
    assert watch.report_of(store, device).readings
