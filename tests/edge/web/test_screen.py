"""The station's screen, as an inspector uses it on an 800 × 480 display."""

import re
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn
from playwright.sync_api import expect

from herbx_edge.capture.camera import Camera
from herbx_edge.inspection.inspectors import Inspectors
from herbx_edge.web import screen
from tests.support.agents import jpeg
from tests.support.browser import open_page
from tests.support.bundles import tray

SUPPLIER = "<img src=x> & 한약상"
CREDENTIAL = "0123456789abcdef"


@contextmanager
def screen_of(api, **options):
    server = uvicorn.Server(uvicorn.Config(api.app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with open_page(800, 480, base_url=url, has_touch=True, **options) as page:
                page.goto("/")
                yield page
        finally:
            server.should_exit = True
            thread.join()


def tap(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).tap()


def choose_photo(page, frame_rgb):
    with page.expect_file_chooser() as chooser:
        tap(page, "Choose a photo")
    chooser.value.set_files({"name": "t.jpg", "mimeType": "image/jpeg", "buffer": jpeg(frame_rgb)})


def press_the_key(page, once_at):
    page.wait_for_url(re.compile(once_at))
    page.keyboard.press("Enter")


def assert_whole(page):
    """Nothing needs scrolling, every picture came, and the status is in view."""
    page.wait_for_load_state()
    assert page.evaluate(
        """() => [...document.querySelectorAll("html, main, .panel")].every(
            (each) => each.scrollHeight <= each.clientHeight && each.scrollWidth <= each.clientWidth
        ) && [...document.images].every((each) => each.hidden || each.naturalWidth)"""
    )
    expect(page.locator("footer")).to_be_in_viewport(ratio=0.99)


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
        choose_photo(page, tray(40, 3))
        expect(page.locator(".tray rect.counterfeit")).to_have_count(3)
        expect(page.locator(".tray ellipse.authentic")).to_have_count(40)
        expect(page.locator("header")).to_contain_text(SUPPLIER)
        assert_whole(page)

        press_the_key(page, "/screen/lots/")
        page.wait_for_url(re.compile("capture"))
        expect(page.get_by_label("Sack")).to_have_value("2")
        choose_photo(page, tray(40, 3))
        expect(page.get_by_text("This tray has been counted already")).to_be_visible()
        tap(page, "OK")
        choose_photo(page, tray(40, 0, seed=1))
        expect(page.locator(".headline")).to_have_text("Review needed")

        tap(page, "Previous", "link")
        page.get_by_role("link", name=re.compile(r"Seed \d+: Counterfeit")).first.tap()
        expect(page.locator(".views img")).to_have_count(4)
        assert_whole(page)
        tap(page, "Authentic")
        tap(page, "Surface pattern")
        page.get_by_label("PIN").fill("1357")
        tap(page, "Record")
        expect(page.get_by_text("Wrong PIN. Try again.")).to_be_visible()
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


def test_a_browser_gets_a_page_where_a_program_gets_json(api):
    page = api.get("/screen/lots/<b>", headers={"accept": "text/html", "accept-language": "ko"})
    assert page.status_code == 404
    assert "없는 로트" in page.text
    assert "&lt;b&gt;" in page.text
    assert "script-src 'self';" in page.headers["content-security-policy"]
    assert "no lot" in api.get("/screen/lots/1").json()["error"]


def test_each_piece_of_advice_answers_a_cause_that_the_station_gives():
    folder = Path(screen.__file__).parent
    causes = re.findall(r'"(.+)": _', (folder / "templates/causes.html").read_text())
    sources = [
        *folder.parent.glob("*.py"),
        folder.parents[2] / "vision/herbx_vision/photo/quality.py",
    ]
    source = "".join(path.read_text() for path in sources)
    assert causes
    assert [cause for cause in causes if cause not in source] == []
