import csv
import io
import json
import re
import time
from dataclasses import replace
from datetime import datetime, timezone
from html import unescape

import pytest

from herbx_lots import NOT_STATED
from herbx_lots.photo_lot import PhotoLot
from herbx_lots.tally import judged
from herbx_protocol.lots import Amendment, LotDetails, StationCheck
from herbx_vision.model.inference import Model
from tests.support.bundles import colour_bundle, colour_library, tray


@pytest.mark.parametrize("recalled", [False, True])
def test_every_form_says_whether_the_model_was_recalled(tmp_path, recalled):
    model, frame = Model.load(colour_bundle(), tmp_path), tray(3, 1)
    names = dict.fromkeys(("reference", "supplier", "claim", "inspector"), "red")
    lot = PhotoLot(LotDetails(**names, sacks=1, limit=0.02), model)
    lot.add("tray.jpg", frame, model.inspect(frame))
    report = replace(lot.report(), recalled=recalled)

    assert (b"Recalled model" in report.render("html")) == recalled
    assert json.loads(report.render("json"))["model_recalled"] == recalled
    rows = csv.DictReader(io.StringIO(report.render("csv").decode("utf-8-sig")))
    assert [row["model_recalled"] for row in rows] == [str(recalled)] * 4


NOON = datetime(2027, 1, 31, 3, tzinfo=timezone.utc)


@pytest.fixture
def report(tmp_path, monkeypatch):
    """With a little of everything that a page can show."""
    monkeypatch.setattr("platform.node", lambda: "검사실")
    model = Model.load(colour_bundle(), tmp_path)
    names = {
        "reference": "산조인 <7>",
        "supplier": NOT_STATED,
        "claim": "산조인",
        "inspector": "김",
    }
    photos = PhotoLot(LotDetails(**names, sacks=3, limit=0.02), model)
    frames = {"가": tray(9, 2, yellows=1), "나": tray(9, 2, yellows=1), "다": tray(0, 0)}
    for name, frame in frames.items():
        photos.add(name, frame, model.inspect(frame))
    made = photos.report()
    record = made.trays[0].record
    flagged = [each.verdict for each in record.specimens].index("counterfeit")
    found = {"original": "counterfeit", "finding": "not-a-seed", "inspector": "김", "reason": "돌"}
    amendment = Amendment(tray=record.id, specimen=flagged, at=NOON, **found)
    lot = made.lot.model_copy(update={"amendments": (amendment,), "same_lot": True})
    return replace(made, lot=judged(lot, [record]), made_at=NOON, recalled=True)


@pytest.mark.parametrize("closed", [False, True])
def test_the_korean_page_has_no_english(report, closed):
    lot = report.lot
    if closed:
        check = StationCheck(model=lot.model, counts=lot.rates, at=NOON, done=True)
        changes = {"closed_at": NOON, "closed_by": "김", "check": check}
        lot = lot.model_copy(update=changes | {"earlier_models": (lot.model,)})
        lot = judged(lot, [each.record for each in report.trays])
    page = replace(report, lot=lot).render("html", "ko").decode()
    assert '<html lang="ko">' in page
    assert "산조인 &lt;7&gt;" in page
    labels = " ".join(re.findall(r'(?:alt|aria-label)="(.*?)"', page))
    text = unescape(re.sub(r"(?s)<(style|code)>.*?</\1>|<.*?>", " ", page)) + labels
    classes = report.trays[0].record.specimens[0].probabilities
    for name in ("Herb-X", "Grad-CAM", lot.model.name, *classes, *time.tzname):
        text = text.replace(name, "")
    assert re.findall("[A-Za-z]+", text) == []


def test_times_are_local_with_their_zone(report):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "KST-9")
            time.tzset()
            assert b"issued 2027-01-31 12:00 KST" in report.render("html")
    finally:
        time.tzset()


@pytest.mark.parametrize("form", ["json", "csv"])
def test_the_forms_for_programs_have_no_language(report, form):
    content = report.render(form, "ko")
    assert content == report.render(form)
    assert "검사실, from photo files" in content.decode()


def library_report(tmp_path, frame, limit=0.2, **options):
    model = Model.load(colour_library(**options), tmp_path).claiming("red")
    names = dict.fromkeys(("reference", "supplier", "claim", "inspector"), "red")
    lot = PhotoLot(LotDetails(**names, sacks=1, limit=limit), model)
    lot.add("tray.jpg", frame, model.inspect(frame))
    return lot.report()


def test_no_form_of_a_screening_report_reads_as_a_pass(tmp_path):
    report = library_report(tmp_path, tray(40, 0), screening=["red"])
    page, content = report.render("html").decode(), json.loads(report.render("json"))
    assert "<strong>No finding (screening only)</strong>" in page
    assert all(each in page for each in ("not a Pass", "no upper bound", "A Pass needs"))
    assert "0.0%" not in page
    assert (content["format"], content["lot"]["model"]["claim"]) == (2, "red")
    row = next(csv.DictReader(io.StringIO(report.render("csv").decode("utf-8-sig"))))
    assert (row["result"], row["share"], row["screening"]) == ("no-finding", "", "True")


def test_a_wrong_delivery_heads_the_report_and_references_are_bounded(tmp_path):
    report = library_report(tmp_path, tray(2, 60))
    page = report.render("html").decode()
    assert page.index("This is green") < page.index("<strong>Fail")
    assert "hardest to catch: green, yellow" in page
    assert page.count('class="references"') == 48
    assert json.loads(report.render("json"))["format"] == 1
