"""The station's screen, as an inspector uses it on an 800 × 480 display."""

import re
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from playwright.sync_api import expect

from herbx_edge.capture.camera import Camera
from herbx_edge.inspection.clock import Clock
from herbx_edge.inspection.inspectors import Inspectors
from herbx_protocol.lot_events import Diverged
from tests.edge.calls import CREDENTIAL, LOT, ok, open_lot
from tests.support.agents import jpeg
from tests.support.bundles import tray
from tests.support.screen import (
    assert_whole,
    check,
    choose_photo,
    press_the_key,
    screen_of,
    sign,
    tap,
)

SUPPLIER = "<img src=x> & 한약상"


@pytest.mark.browser
def test_an_inspector_takes_a_lot_from_first_tray_to_report(start, home, monkeypatch, tmp_path):
    monkeypatch.setattr("herbx_edge.capture.camera.STABLE_PATHS", tmp_path)
    Inspectors(home / "pins.json").set("Kim", "4321")
    api = start(api={"credential": CREDENTIAL})
    api.headers["authorization"] = f"Bearer {CREDENTIAL}"
    check(api, "red", "green")
    signed_in = {"username": "", "password": CREDENTIAL}
    with screen_of(api, http_credentials=signed_in, refusals=(403, 422)) as page:
        expect(page.locator("footer")).to_contain_text(re.compile(r"red\s*v1\s+synthetic"))
        page.get_by_role("link", name="New lot").tap()
        typed = {"Lot number": "L-7", "Supplier": SUPPLIER, "Sacks": "2", "limit": "10"}
        for label, text in typed.items():
            page.get_by_label(label).fill(text)
        tap(page, "Open the lot")
        sign(page)
        page.wait_for_url(re.compile("capture"))
        choose_photo(page, jpeg(tray(40, 3)))
        expect(page.locator(".tray rect.counterfeit")).to_have_count(3)
        rim = page.locator(".tray rect.rim").first  # Or a red tray would hide the red squares.
        expect(rim).to_have_css("stroke", "rgb(255, 255, 255)")
        expect(page.locator(".tray ellipse.authentic")).to_have_count(40)
        expect(page.locator("header")).to_contain_text(SUPPLIER)
        assert_whole(page)

        tap(page, "Add a tray", "link")
        page.wait_for_url(re.compile("capture"))
        expect(page.get_by_label("Sack number")).to_have_value("2")
        choose_photo(page, jpeg(tray(40, 3)))
        expect(page.get_by_role("alertdialog")).to_contain_text("This is tray 1 again.")
        tap(page, "OK")
        choose_photo(page, jpeg(tray(40, 0, seed=1)))
        expect(page.locator(".headline")).to_have_text("Review needed")

        tap(page, "Previous", "link")
        page.get_by_role("link", name=re.compile(r"Piece \d+: Counterfeit")).first.tap()
        expect(page.locator(".views img")).to_have_count(4)
        assert_whole(page)
        for number in (1, 2, 3):
            tap(page, "Authentic")
            sign(page, "Surface pattern")
            page.wait_for_url(re.compile(f"noted={number}"))
        expect(page.locator(".panel .headline")).to_have_text("Pass")
        assert_whole(page)

        press_the_key(page, "tray=1")
        sign(page)
        press_the_key(page, "/screen/lots/[0-9a-f]+$")
        report = page.frame_locator("iframe").locator("body")
        for text in ("Final", "Pass", "Surface pattern", SUPPLIER):
            expect(report).to_contain_text(text)
        with page.expect_download() as download:
            tap(page, "CSV", "link")
        assert Path(download.value.path()).read_text().count("authentic") >= 83

        page.goto("/screen/lots")
        page.get_by_role("searchbox").fill("한약")
        tap(page, "Search")
        page.wait_for_url(re.compile("search="))
        tap(page, "한국어")
        expect(page.locator(".lot")).to_contain_text("적합")


@pytest.mark.browser
def test_one_key_goes_from_the_start_through_the_preview_to_a_seeds_views(api, monkeypatch):
    monkeypatch.setattr(Camera, "device", lambda _: Path("camera"))
    monkeypatch.setattr(Camera, "capture", lambda _: tray(0, 1))
    with screen_of(api, locale="ko-KR") as page:
        press_the_key(page, "/$")
        expect(page.locator("#preview")).to_be_visible()
        press_the_key(page, "capture")
        expect(page.locator(".verdict")).to_contain_text(re.compile(r"위품\s+green, 신뢰도 >?99"))
        assert_whole(page)
        api.post("/trays", content=jpeg(tray(1, 0)))
        expect(page.locator("footer")).to_contain_text(re.compile(r"미전송 2\s+연결 끊김"))
        press_the_key(page, "seeds/1")
        expect(page.locator("#preview")).to_be_visible()


def test_a_lot_opened_in_seoul_before_nine_has_that_days_date_on_every_page(in_seoul, pins, api):
    morning = datetime(
        datetime.now(timezone.utc).year + 1, 3, 2, 8, 30, tzinfo=timezone(timedelta(hours=9))
    )
    api.app.state.agent.station.lots.clock = Clock(lambda: morning.astimezone(timezone.utc))
    lot = open_lot(api, reference="L")
    paths = "/", "/screen/lots", "/screen/new?reference=L", f"/screen{lot}/history"
    for path in (*paths, f"{lot}/report"):
        assert f"{morning.year}-03-02 08:30 KST" in api.get(path).text, path


def test_a_lot_with_a_wrong_clock_or_two_histories_says_so_in_lists_and_on_its_page(pins, api):
    lots = api.app.state.agent.station.lots
    check(api, "red", "green")
    verified, lots.clock = (
        lots.clock.verified,
        Clock(lambda: datetime.fromtimestamp(0, timezone.utc)),
    )
    lots.clock.verified = verified
    lot = ok(api.post("/lots", json=LOT))["id"]
    added = api.post(f"/lots/{lot}/trays", content=jpeg(tray(40, 0))).json()
    assert added["lot"]["decision"]["outcome"] == "pass"
    assert "Two histories" not in api.get("/").text
    forked = lots.history(lot).copy()
    forked.append(
        Diverged(failed=False), lots.clock.read()[0], api.app.state.agent.identity.keys()[0]
    )
    with lots.store.database.transaction():
        lots.store.put(forked, len(forked.events) - 1)
    for path, texts in {
        "/screen/lots": ("Two histories", "Clock in doubt"),
        f"/screen/lots/{lot}": ("more than one history", "clock was wrong", "Inconclusive"),
        f"/screen/lots/{lot}/history": ("another history", "Clock in doubt"),
    }.items():
        assert [text for text in texts if text not in api.get(path).text] == [], path


def test_a_browser_gets_a_page_where_a_program_gets_json(api):
    page = api.get("/screen/lots/<b>", headers={"accept": "text/html", "accept-language": "ko"})
    assert page.status_code == 404
    assert "없는 로트" in page.text
    assert "&lt;b&gt;" in page.text
    assert "script-src 'self';" in page.headers["content-security-policy"]
    assert "no lot" in api.get("/screen/lots/1").json()["error"]
