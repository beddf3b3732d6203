"""The station's screen, as an inspector uses it on an 800 × 480 display."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from herbx_edge.capture.camera import Camera
from herbx_edge.inspection.inspectors import Inspectors
from tests.support.agents import jpeg
from tests.support.bundles import tray
from tests.support.screen import assert_whole, choose_photo, press_the_key, screen_of, tap

SUPPLIER = "<img src=x> & 한약상"
CREDENTIAL = "0123456789abcdef"


@pytest.mark.browser
def test_an_inspector_takes_a_lot_from_first_tray_to_report(start, home, monkeypatch, tmp_path):
    monkeypatch.setattr("herbx_edge.capture.camera.STABLE_PATHS", tmp_path)
    Inspectors(home / "pins.json").set("Kim", "2468")
    api = start(api={"credential": CREDENTIAL})
    signed_in = {"username": "", "password": CREDENTIAL}
    with screen_of(api, http_credentials=signed_in, refusals=(403, 422)) as page:
        expect(page.locator("footer")).to_contain_text(re.compile(r"red\s*v1\s+synthetic"))
        page.get_by_role("link", name="New lot").tap()
        typed = {"Lot number": "L-7", "Supplier": SUPPLIER, "Inspector": "Kim", "Sacks": "2"}
        for label, text in (typed | {"limit": "10"}).items():
            page.get_by_label(label).fill(text)
        tap(page, "Open the lot")
        page.wait_for_url(re.compile("capture"))
        choose_photo(page, jpeg(tray(40, 3)))
        expect(page.locator(".tray rect.counterfeit")).to_have_count(3)
        expect(page.locator(".tray ellipse.authentic")).to_have_count(40)
        expect(page.locator("header")).to_contain_text(SUPPLIER)
        assert_whole(page)

        press_the_key(page, "/screen/lots/")
        page.wait_for_url(re.compile("capture"))
        expect(page.get_by_label("Sack")).to_have_value("2")
        choose_photo(page, jpeg(tray(40, 3)))
        expect(page.get_by_text("This is tray 1 again. Pour new seeds.")).to_be_visible()
        tap(page, "OK")
        choose_photo(page, jpeg(tray(40, 0, seed=1)))
        expect(page.locator(".headline")).to_have_text("Review needed")

        tap(page, "Previous", "link")
        page.get_by_role("link", name=re.compile(r"Seed \d+: Counterfeit")).first.tap()
        expect(page.locator(".views img")).to_have_count(4)
        assert_whole(page)
        tap(page, "Authentic")
        tap(page, "Surface pattern")
        page.get_by_label("PIN").fill("1357")
        tap(page, "Record")
        expect(page.get_by_text("That is not the PIN of Kim. Try again.")).to_be_visible()
        tap(page, "OK")
        for digit in "2468":
            tap(page, digit)
        tap(page, "Record")
        for _ in range(2):  # The PIN is held from seed to seed.
            expect(page.locator("#signing")).to_be_hidden()
            tap(page, "Authentic")
            tap(page, "Shape")
            tap(page, "Record")
        expect(page.locator(".panel .headline")).to_have_text("Pass")
        assert_whole(page)

        press_the_key(page, "tray=1")
        expect(page.locator("#closing")).to_be_visible()
        page.keyboard.press("Enter")
        press_the_key(page, "/screen/lots/[0-9a-f]+$")
        report = page.frame_locator("iframe").locator("body")
        for text in ("Final", "Pass", "Surface pattern", SUPPLIER):
            expect(report).to_contain_text(text)
        with page.expect_download() as download:
            tap(page, "CSV", "link")
        assert len(Path(download.value.path()).read_text().splitlines()) == 1 + 83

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


@pytest.mark.browser
@pytest.mark.parametrize("locale", ["en-GB", "ko-KR"])
def test_advice_of_three_sentences_fits_the_display(api, home, locale):
    Inspectors(home / "pins.json").set("Kim", "2468")
    details = {"reference": "L", "supplier": "S", "claim": "red", "inspector": "Kim"}
    lot = "/lots/" + api.post("/lots", json=details | {"sacks": 9, "limit": 0.1}).json()["id"]
    for sack, seeds in enumerate([(60, 2), (1, 0), (2, 0)], 1):
        api.post(f"{lot}/trays?sack={sack}", content=jpeg(tray(*seeds, seed=sack)))
    review = {"finding": "authentic", "inspector": "Kim", "reason": "ridged", "pin": "2468"}
    api.post(f"{lot}/amendments", json=review | {"seeds": api.get(f"{lot}/pending").json()[:1]})
    decision = api.get(lot).json()["decision"]
    assert decision["more_sacks"] > len(decision["thin_sacks"]) > 0
    with screen_of(api, locale=locale) as page:
        page.goto(f"/screen{lot}")
        assert_whole(page)


def test_a_browser_gets_a_page_where_a_program_gets_json(api):
    page = api.get("/screen/lots/<b>", headers={"accept": "text/html", "accept-language": "ko"})
    assert page.status_code == 404
    assert "없는 로트" in page.text
    assert "&lt;b&gt;" in page.text
    assert "script-src 'self';" in page.headers["content-security-policy"]
    assert "no lot" in api.get("/screen/lots/1").json()["error"]
