"""The screen of a station that serves a library of 60 herbs."""

import re

import pytest
from playwright.sync_api import expect

from herbx_edge.inspection.inspectors import Inspectors
from tests.edge.calls import recall
from tests.support.agents import jpeg
from tests.support.bundles import GREEN, RED, YELLOW, colour_library, tray
from tests.support.releases import install
from tests.support.screen import assert_whole, choose_photo, press_the_key, screen_of, sign, tap

BLUES = {f"herb {number}": (10 + number, 10, 250) for number in range(57)}
HERBS = BLUES | {"red": RED, "nux vomica": GREEN, "yellow": YELLOW}


@pytest.fixture
def api(home, start):
    install(home / "models", colour_library(herbs=HERBS, screening=("yellow",)))
    Inspectors(home / "pins.json").set("Kim", "4321")
    return start()


@pytest.fixture
def page(api):
    with screen_of(api, refusals=(503,)) as page:
        yield page


def open_lot(page, reference, claim):
    page.goto("/screen/new")
    typed = {"Lot number": reference, "Supplier": "S", "Sacks": "1", "limit": "10"}
    for label, text in typed.items():
        page.get_by_label(label).fill(text)
    expect(page.get_by_label("Claimed species")).to_have_value("")
    page.get_by_label("Claimed species").press_sequentially(claim)
    tap(page, "Open the lot")
    sign(page)
    page.wait_for_url(re.compile("capture"))


@pytest.mark.browser
def test_a_wrong_delivery_is_named_and_a_screened_or_recalled_lot_never_looks_passed(api, page):
    assert_whole(page)
    open_lot(page, "L-1", "red")
    choose_photo(page, jpeg(tray(2, 30)))
    expect(page.get_by_role("alert")).to_contain_text("This is nux vomica")
    expect(page.locator("footer")).to_contain_text("herbs")
    assert_whole(page)
    page.get_by_role("link", name=re.compile("Review")).tap()
    captions = page.locator(".references figcaption")
    expect(captions).to_have_text(["Claimed: red", "Nearest rival: nux vomica"])
    assert_whole(page)

    open_lot(page, "L-2", "yel")
    choose_photo(page, jpeg(tray(0, 0, yellows=90)))
    expect(page.locator(".headline")).to_have_text("No finding (not a Pass)")
    expect(page.locator("main .good")).to_have_count(0)
    assert_whole(page)
    page.goto("/screen/new")
    latest = page.locator("optgroup").first.locator("option")
    expect(latest).to_have_text(["yellow · Screening only", "red · Model herbs"])

    lot = api.get("/lots").json()[0]
    recall(api, lot["model"]["sha256"])
    page.goto(f"/screen/lots/{lot['id']}")
    tap(page, "Close it as inconclusive")
    sign(page)
    expect(page.locator("#result .headline")).to_have_text("Inconclusive")
    expect(page.locator("header")).to_contain_text("Model recalled")


@pytest.mark.browser
def test_quick_checks_keep_their_claim_and_a_check_needs_named_look_alikes(page):
    page.get_by_role("link", name="Quick check").tap()
    page.get_by_label("Claimed species").select_option("yellow")
    assert_whole(page)
    choose_photo(page, jpeg(tray(0, 9)))
    expect(page.get_by_role("alert")).to_contain_text("This is nux vomica")
    expect(page.locator("header")).to_contain_text("Screening only")
    assert_whole(page)
    press_the_key(page, "/screen/trays/")
    expect(page.get_by_label("Claimed species")).to_have_value("yellow")

    page.goto("/")
    tap(page, "Station check", "link")
    page.get_by_role("link", name="nux vomica").tap()
    expect(page.locator("#about")).to_contain_text("name this herb's look-alikes")
    assert_whole(page)
