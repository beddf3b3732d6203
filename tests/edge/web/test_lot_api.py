"""Acts on lots, through the API of a real agent with real photos."""

import io
import sqlite3
from contextlib import closing

import cv2
import pytest
from PIL import ExifTags, Image

from herbx_edge.capture.camera import Camera
from herbx_edge.uplink.identity import Identity
from herbx_lots.specifications import Specifications
from herbx_protocol.lots import Specification
from tests.edge.calls import LOT, ok, open_lot, recall
from tests.support.agents import BY_TWO, SIGNED, jpeg
from tests.support.bundles import colour_bundle, colour_library, tray
from tests.support.releases import install
from tests.support.services import wait_for

pytestmark = pytest.mark.usefixtures("pins")


def code(answer):
    assert answer.is_client_error, answer.text
    return answer.json()["code"]


def outcome(answer):
    return ok(answer).get("lot", answer.json())["decision"]["outcome"]


def taken_by(model, frame):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = model
    Image.fromarray(frame).save(content := io.BytesIO(), "JPEG", quality=95, exif=exif)
    return content.getvalue()


def check(api):
    for truth, frame in {"authentic": tray(80, 0, 8), "green": tray(0, 80, 9)}.items():
        made = ok(api.post(f"/checks?truth={truth}", content=jpeg(frame)))
    assert (made["done"], made["unsigned"]) == (True, True)
    assert code(api.post("/checks/sign", json=SIGNED | {"pin": "0000"})) == "pin-wrong"
    assert ok(api.post("/checks/sign", json=SIGNED))[0]["signed"]["by"] == "Kim"


def test_every_act_takes_a_pin_and_wrong_guesses_count_together(api):
    lot = open_lot(api)
    before = ok(api.post(f"{lot}/trays", content=jpeg(tray(9, 0))))["lot"]
    found = {"seeds": [{"tray": 1, "seed": 1}], "finding": "authentic", "reason": "Seen"}
    body = LOT | found | {"sack": 1, "sample_g": 30, "picked_g": 0}
    del body["pin"]
    acts = "close", "void", "release", "abandon", "amendments", "weights", "trays/1/void"
    urls = ["/lots", *(f"{lot}/{act}" for act in (*acts, "trays/1/sack"))]
    assert {code(api.post(url, json=body)) for url in urls} == {"invalid-values"}
    assert code(api.post(urls[1], json=SIGNED | {"inspector": "Director"})) == "pin-not-set"
    guesses = [code(api.post(url, json=body | {"pin": "0000"})) for url in urls]
    assert guesses == ["pin-wrong"] * 5 + ["pin-throttled"] * 4
    as_second = {"inspector": "Lee", "pin": "8765", "second": "Kim", "second_pin": "4321"}
    assert code(api.post(urls[1], json=as_second)) == "pin-throttled"
    assert ok(api.get(lot)) == before


def test_a_closed_lot_is_amended_to_pass_only_by_two_people_and_then_released(api):
    check(api)
    lot = open_lot(api)
    ok(api.post(f"{lot}/trays", content=jpeg(tray(30, 4))))
    assert outcome(api.post(f"{lot}/close", json=SIGNED | {"inspector": "kim"})) == "inconclusive"
    review = BY_TWO | {"seeds": ok(api.get(f"{lot}/pending")), "finding": "authentic"}
    for change, expected in [
        ({"second": None}, "second-person-needed"),
        ({"second": "KIM", "second_pin": "4321"}, "second-person-same"),
        ({"second_pin": "4321"}, "pin-wrong"),
        ({"reason": None}, "reason-needed"),
    ]:
        assert code(api.post(f"{lot}/amendments", json=review | change)) == expected
    assert outcome(api.post(f"{lot}/amendments", json=review)) == "pass"
    assert code(api.post(f"{lot}/release", json=SIGNED)) == "lot-released-by-closer"
    released = ok(api.post(f"{lot}/release", json={"inspector": "Lee", "pin": "8765"}))
    assert (released["closed_by"], released["released"]["by"]) == ("Kim", "Lee")


def test_a_lot_whose_model_was_recalled_is_not_released(api):
    lot = open_lot(api)
    ok(api.post(f"{lot}/trays", content=jpeg(tray(40, 0))))
    closed = ok(api.post(f"{lot}/close", json=SIGNED))
    recall(api, closed["model"]["sha256"])
    release = {"inspector": "Lee", "pin": "8765", "reason": "Laboratory"}
    assert code(api.post(f"{lot}/release", json=release)) == "lot-release-of-recalled"


def test_a_specification_holds_from_the_opening(home, api):
    herb = Specification(herb="red", limit=0.05, mass_limit=0.03, forbidden=["green"])
    Specifications(home.herbx_home).put("red", herb)
    assert ok(api.get("/claims"))[0]["specification"]["limit"] == 0.05
    assert code(api.post("/lots", json=LOT)) == "limit-looser"
    lot, weighed = open_lot(api, limit=None), open_lot(api, reference="L-2", limit=0.01)
    Specifications(home.herbx_home).put("red", None)
    assert outcome(api.post(f"{lot}/trays", content=jpeg(tray(40, 1)))) == "review"
    review = {"seeds": ok(api.get(f"{lot}/pending")), "finding": "counterfeit", "reason": "Seen"}
    assert outcome(api.post(f"{lot}/amendments", json=review | SIGNED)) == "fail"
    weights = {"sample_g": 30, "picked_g": 1}
    assert outcome(api.post(f"{weighed}/weights", json=weights | SIGNED)) == "fail"


def test_a_close_from_before_an_inbox_tray_is_refused(home, api):
    lot = open_lot(api)
    seen = ok(api.post(f"{lot}/trays", content=jpeg(tray(30, 0))))["lot"]["revision"]
    (home / "inbox" / "L-1").mkdir()
    (home / "inbox" / "L-1" / "a.jpg").write_bytes(jpeg(tray(2, 7, 1)))
    wait_for((home / "inbox/done/L-1/a.jpg").exists)
    assert code(api.post(f"{lot}/close", json=SIGNED | {"revision": seen})) == "lot-changed"
    assert ok(api.get(lot))["closed_at"] is None


def test_a_lots_photo_is_refused_in_another_even_when_saved_again(api):
    frame = tray(20, 0)
    ok(api.post(f"{open_lot(api)}/trays", content=jpeg(frame)))
    other = open_lot(api, reference="L-2", supplier="Other")
    for photo in (jpeg(frame), taken_by("Phone", cv2.resize(frame, None, fx=1.2, fy=1.2))):
        assert code(api.post(f"{other}/trays", content=photo)) == "tray-in-other-lot"


def test_a_retake_replaces_a_voided_tray_once_and_keeps_its_sack(api):
    lot, frame = open_lot(api, sacks=3), tray(20, 0)
    ok(api.post(f"{lot}/trays?sack=2", content=jpeg(cv2.GaussianBlur(frame, (0, 0), 0.8))))
    retake = f"{lot}/trays?replaces=1"
    assert code(api.post(f"{lot}/trays?sack=2", content=jpeg(frame))) == "lot-tray-repeated"
    ok(api.post(f"{lot}/trays/1/void", json=SIGNED | {"reason": "Soft"}))
    after = ok(api.post(retake, content=jpeg(frame)))["lot"]
    assert [(each["sack"], each["replaces"]) for each in after["trays"]] == [(2, None), (2, 1)]
    assert after["decision"]["tally"]["authentic"] == 20
    assert code(api.post(retake, content=jpeg(tray(20, 0, 1)))) == "tray-was-retaken"
    assert code(api.post(f"{lot}/trays?replaces=9", content=jpeg(frame))) == "lot-lacks-tray"


def test_a_check_with_the_camera_measures_no_uploaded_photo(api, monkeypatch):
    frames = iter([tray(80, 0, 8), tray(0, 80, 9), tray(40, 0)])
    monkeypatch.setattr(Camera, "capture", lambda _: next(frames))
    for truth in ("authentic", "counterfeit"):
        ok(api.post(f"/checks?truth={truth}&camera=true"))
    ok(api.post("/checks/sign", json=SIGNED))
    lot = open_lot(api)
    assert outcome(api.post(f"{lot}/trays?camera=true")) == "pass"
    assert outcome(api.post(f"{lot}/trays", content=jpeg(tray(9, 0, 1)))) == "no-finding"
    ok(api.post(f"{lot}/trays", content=taken_by("camera", tray(9, 0, 2))))
    assert ok(api.get(lot))["unmeasured_sources"] == ["photo", "photo: camera"]


def test_a_camera_that_took_the_test_lots_needs_no_check_until_it_changes(home, start, monkeypatch):
    """A model's own test lots measure the source that they came through, and no other."""
    ours = Identity.load(home / "identity").device_id
    sources = f"{ours}/camera", f"{ours}/photo", f"{'0' * 32}/photo: phone"
    install(home / "models", colour_library("red", authentic="red", sources=sources), 2)
    api, frames = start(), (tray(40, 0, seed) for seed in range(9))
    monkeypatch.setattr(Camera, "capture", lambda _: next(frames))

    def result(reference, query="", content=None):
        lot = open_lot(api, reference=reference)
        return outcome(api.post(f"{lot}/trays{query}", content=content))

    assert result("own camera", "?camera=true") == "pass"
    assert result("any camera", content=jpeg(next(frames))) == "no-finding"
    assert result("another station's", content=taken_by("phone", next(frames))) == "no-finding"
    assert api.delete("/checks").is_success
    assert result("new lamp", "?camera=true") == "no-finding"


def test_a_check_outlives_an_update_and_a_recall_with_each_versions_own_counts(home, start):
    check(api := start())
    older = open_lot(api)
    assert outcome(api.post(f"{older}/trays", content=jpeg(tray(40, 0)))) == "pass"
    start.stop()
    newer = install(home / "models", colour_bundle(seed=1), 2)
    api = start()
    lot = open_lot(api, reference="L-2")
    assert outcome(api.post(f"{lot}/trays", content=jpeg(tray(40, 0, 1)))) == "pass"
    ok(api.post("/checks?truth=authentic", content=jpeg(tray(10, 0, 7))))
    ok(api.post("/checks/sign", json=SIGNED))
    assert ok(api.get(older))["check"]["counts"]["of_authentic"]["authentic"] == 90
    recall(api, colour_bundle().sha256, newer)
    assert (outcome(api.get(older)), ok(api.get(older))["check"]["model"]["version"]) == ("pass", 2)
    start.stop()
    install(home / "models", colour_bundle(swapped=True), 3)
    [scored] = ok(start().get("/checks"))
    assert (scored["model"]["version"], scored["counts"]["of_counterfeit"]["authentic"]) == (3, 80)


def test_an_edited_lot_is_named_in_the_status_and_the_station_goes_on(home, api):
    lot, other = open_lot(api), open_lot(api, reference="L-2")
    assert outcome(api.post(f"{lot}/trays", content=jpeg(tray(0, 20)))) == "fail"
    with closing(sqlite3.connect(home / "lots" / "lots.sqlite")) as database, database:
        database.execute("UPDATE events SET text = replace(text, 'flagged', 'referred')")
    assert ok(api.get("/lots/altered")) == [lot.removeprefix("/lots/")]
    assert code(api.get(f"/lots/altered?limit={10**20}")) == "invalid-values"
    assert {code(api.get(url)) for url in (lot, f"{lot}/report")} == {"lot-event-altered"}
    assert [each["code"] for each in ok(api.get("/status"))["warning_phrases"]] == ["lots-damaged"]
    assert outcome(api.post(f"{other}/trays", content=jpeg(tray(40, 0, 1)))) == "no-finding"
