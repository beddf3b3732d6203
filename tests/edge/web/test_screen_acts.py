"""Each thing that an inspector does to a lot on the screen. The tests share a station and browser.

The station is measured for `red`. The library's `nux vomica` has a specification and no check.
"""

import itertools
import re
import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from herbx_edge.agent import Agent
from herbx_edge.home import AgentHome
from herbx_edge.settings import AgentSettings
from herbx_edge.web.api import make_app
from herbx_lots.specifications import Specifications
from herbx_protocol.lots import Specification
from tests.edge.calls import open_lot
from tests.support.agents import SIGNED, give_pins, jpeg
from tests.support.bundles import GREEN, RED, YELLOW, colour_bundle, colour_library, tray
from tests.support.releases import install
from tests.support.screen import (
    assert_whole,
    check,
    choose_photo,
    fill_new_lot,
    press_the_key,
    screen_of,
    second_signs,
    sign,
    tap,
)
from tests.support.services import wait_for

pytestmark = pytest.mark.browser
HERB = "nux vomica"
NUMBERS = itertools.count(1)
LOOK_EVERY_MS, PATIENCE_MS = 2000, 5000


def photo(*pieces, **others):
    return jpeg(tray(*pieces, seed=next(NUMBERS), **others))


@pytest.fixture(scope="module")
def api(identity_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("station")
    home = AgentHome(folder)
    shutil.copytree(identity_folder, home / "identity")
    install(home / "models", colour_bundle())
    herbs = {"poppy": RED, HERB: GREEN, "saffron": YELLOW}
    install(home / "models", colour_library(herbs=herbs))
    rules = Specification(herb=HERB, limit=0.2, forbidden=["saffron"], look_alikes=["poppy"])
    Specifications(folder).put(HERB, rules)
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr("herbx_edge.capture.camera.STABLE_PATHS", folder / "no cameras")
        agent = Agent(home, AgentSettings(threads=1, folder={"settle_s": 0.02}), stack)
        give_pins(home)
        api = stack.enter_context(TestClient(make_app(agent), "http://localhost:8470"))
        check(api, "red", "green")
        yield api


@pytest.fixture(scope="module")
def browser(api):
    with screen_of(api, refusals=(403, 409, 422)) as page:
        page.clock.install()  # It keeps running.
        yield page


@pytest.fixture
def page(browser):
    browser.set_viewport_size({"width": 800, "height": 480})
    return browser


@pytest.fixture
def visit(api, page):
    """Opens a lot with trays of so many red and green pieces, and shows it. Gives its API path."""

    def visit(*trays, **details):
        lot = open_lot(api, **{"reference": f"L-{next(NUMBERS)}"} | details)
        for pieces in trays:
            api.post(f"{lot}/trays?sack=1", content=photo(*pieces)).raise_for_status()
        page.goto(f"/screen{lot}")
        return lot

    return visit


def skip_to_the_next_look(page):
    """At which the page asks the station what has changed."""
    page.clock.fast_forward(LOOK_EVERY_MS)


def assert_result(page, headline):
    expect(page.locator("#result .headline")).to_have_text(headline)
    expect(page.locator("main .good")).to_have_count(int(headline == "Pass"))
    assert_whole(page)


def test_opening_shows_the_specification_whose_limit_can_only_be_tightened(api, page):
    fill_new_lot(page, "Spec-1", HERB)
    for text in ("saffron", "not measured for this herb", "tighten the limit of 20%"):
        expect(page.locator("#terms")).to_contain_text(text)
    expect(page.get_by_label("limit")).to_have_value("20")
    assert_whole(page)
    page.get_by_label("limit").fill("21")
    tap(page, "Open the lot")
    expect(page.locator("[name=limit]:invalid")).to_be_focused()
    page.get_by_label("limit").fill("0.7")
    tap(page, "Open the lot")
    sign(page)
    page.wait_for_url(re.compile("capture"))
    [lot] = api.get("/lots?search=Spec-1").json()
    assert (lot["limit"], lot["inspector"]) == (0.007, "Kim")


def test_a_used_number_is_a_retest_that_shows_the_first_result(api, page, visit):
    first = visit((5, 25), reference="Twice", limit=0.1)
    assert_result(page, "Fail")
    expect(page.locator("#outcome")).to_contain_text("above the limit of 10%")
    api.post(f"{first}/close", json=SIGNED).raise_for_status()
    fill_new_lot(page, " twice", "red")
    expect(page.locator("#terms")).to_contain_text(re.compile("will be a retest.*Fail", re.S))
    expect(page.locator("#terms")).to_contain_text("Measured for this herb")
    expect(page.get_by_label("limit")).to_have_attribute("max", "10")
    assert_whole(page)
    tap(page, "Open the lot")
    sign(page, "New sample")
    second_signs(page, "a retest needs a second person")
    page.wait_for_url(re.compile("capture"))
    tap(page, "Back", "link")
    expect(page.locator(".caution")).to_contain_text("whose result was: Fail")


def test_the_dialog_opens_fresh_and_a_wrong_pin_is_cleared(page, visit):
    visit((40, 0))
    tap(page, "Close the lot")
    sign(page, pin="1111")
    expect(page.locator("#refusal")).to_have_text("That is not the PIN of Kim. Try again.")
    expect(page.get_by_label("PIN", exact=True)).to_have_value("")
    tap(page, "4")
    tap(page, "Cancel")
    tap(page, "Close the lot")
    expect(page.get_by_label("PIN", exact=True)).to_have_value("")
    expect(page.locator("#refusal")).to_be_hidden()


def test_a_lot_is_closed_from_the_keyboard_and_released_by_someone_else(page, visit):
    visit((40, 0))
    assert_result(page, "Pass")
    page.keyboard.press("Enter")
    page.keyboard.type("4321\n")
    tap(page, "Release the lot")
    sign(page)
    expect(page.locator("#refusal")).to_contain_text("someone other than")
    sign(page, name="Lee", pin="8765")
    expect(page.locator("header")).to_contain_text("Released")
    tap(page, "More")
    tap(page, "History", "link")
    expect(page.locator(".step").first).to_contain_text(re.compile(r"Released\s+Lee"))
    expect(page.locator(".step").last).to_contain_text(re.compile(r"Opened\s+Kim"))


def test_enter_leads_to_review_where_a_finding_names_its_class_and_can_be_taken_back(
    api, page, visit
):
    lot = visit(claim=HERB)
    api.post(f"{lot}/trays", content=photo(0, 30, yellows=1)).raise_for_status()
    skip_to_the_next_look(page)
    assert_result(page, "Review needed")
    press_the_key(page, "/screen/lots/")
    tap(page, "Counterfeit")
    expect(page.get_by_label("What it is")).to_have_value("saffron")
    sign(page, "Shape")
    expect(page.locator("#noted")).to_contain_text("Counterfeit (saffron)")
    assert_result(page, "Fail")
    expect(page.locator("#outcome")).to_contain_text("saffron, which is forbidden")

    tap(page, "Take it back")
    sign(page, "Wrong button")
    second_signs(page, "undoing a Fail needs a second person")
    expect(page.locator("#noted")).to_contain_text("was taken back")
    assert_whole(page)
    tap(page, "Counterfeit")
    page.get_by_label("What it is").select_option("poppy")
    sign(page, "Shape")
    expect(page.locator(".caution")).to_contain_text("Kim and Lee undid that")
    assert api.get(lot).json()["recognised"] == {"poppy": 1}


def test_a_tray_is_voided_and_retaken(api, page, visit):
    lot = visit((80, 0), (0, 90), limit=0.1)
    assert_result(page, "Fail")
    tap(page, "Amend")
    tap(page, "Void the tray")
    sign(page, "From another lot")
    second_signs(page, "holds suspect pieces")
    expect(page.locator(".voided .stamp")).to_contain_text("Kim, Lee: From another lot")
    expect(page.locator(".caution").last).to_contain_text("counted the result would be: Fail")
    assert_result(page, "Pass")

    tap(page, "Previous", "link")
    page.wait_for_url(re.compile("tray=1"))
    tap(page, "Amend")
    tap(page, "Retake the tray")
    sign(page, "Poor photo")
    expect(page.locator("#task")).to_contain_text("Retake tray 1")
    choose_photo(page, photo(81, 0))
    assert_result(page, "Pass")
    assert [each["replaces"] for each in api.get(lot).json()["trays"]] == [None, None, 1]


def test_a_sack_is_corrected_and_a_thin_one_is_named(page, visit):
    visit((30, 0), (3, 0), sacks=3)
    tap(page, "Amend")
    tap(page, "Correct its sack")
    page.get_by_label("Sack number").fill("3")
    sign(page, "Typing mistake")
    expect(page.locator("#outcome")).to_contain_text("from sack 3, which gave too few")
    press_the_key(page, "tray=2")
    expect(page.locator("#task")).to_contain_text("Too few pieces came from sack 3.")
    expect(page.locator("#task")).to_contain_text("so far: 2. At least 3 of the 3 are needed.")
    expect(page.get_by_label("Sack number")).to_have_value("3")
    assert_whole(page)


def test_long_advice_fits_the_display_in_both_languages(api, page, visit):
    lot = visit(sacks=9, limit=0.1)
    for sack, pieces in enumerate([(60, 2), (1, 0), (2, 0)], 1):
        api.post(f"{lot}/trays?sack={sack}", content=photo(*pieces)).raise_for_status()
    review = {
        "finding": "authentic",
        "reason": "ridged",
        "seeds": api.get(f"{lot}/pending").json()[:1],
    }
    decision = api.post(f"{lot}/amendments", json=SIGNED | review).json()["decision"]
    assert decision["more_sacks"] > len(decision["thin_sacks"]) > 0
    for switch, language in [("한국어", "ko"), ("English", "en")]:
        tap(page, switch)
        expect(page.locator("html")).to_have_attribute("lang", language)
        assert_whole(page)


def test_weights_from_the_pad_over_their_limit_fail_the_lot(page, visit):
    visit((40, 0))
    tap(page, "More")
    tap(page, "Enter weights")
    for label, text in {"Sample (g)": "30", "Picked out": "1.2", "Mass limit": "3"}.items():
        page.get_by_label(label).tap()
        for key in text:
            tap(page, key)
        expect(page.get_by_label(label)).to_have_value(text)
    sign(page)
    assert_result(page, "Fail")
    expect(page.locator("#figures")).to_contain_text("4.00% (Limit 3%)")


def test_a_void_lot_shows_no_result_and_can_be_opened_again(api, page, visit):
    visit((40, 0), reference="Slip")
    tap(page, "More")
    tap(page, "Void the lot")
    sign(page, "Wrong details")
    assert_result(page, "Void")
    expect(page.locator("#figures, [data-act]")).to_have_count(0)
    tap(page, "Open it again", "link")
    tap(page, "Open the lot")
    sign(page)
    page.wait_for_url(re.compile("capture"))
    assert len(api.get("/lots?search=Slip").json()) == 2


def test_no_finding_leads_to_the_check_that_makes_it_a_pass(api, page, visit):
    lot = visit((0, 40), claim=HERB)
    assert_result(page, "No finding (not a Pass)")
    expect(page.locator(".interval")).to_have_count(0)
    expect(page.locator("#needs")).to_contain_text("A Pass needs a check")
    tap(page, "Station check", "link")
    expect(page.locator("#about")).to_contain_text("outlives model updates")
    rows = page.locator(".check")
    for needed, pieces in [((80, 80), (0, 80)), ((0, 80), (0, 9))]:
        expect(rows).to_contain_text([f"{n} more needed" if n else "Enough" for n in needed])
        assert_whole(page)
        press_the_key(page, "checks")
        choose_photo(page, photo(*pieces))
    expect(rows.last).to_contain_text("71 more needed · 0 of 9 right")
    tap(page, "Take back the last tray")
    page.locator("dialog[open] .primary").tap()
    expect(rows).to_contain_text(["Enough", "80 more needed"])
    api.post(f"/checks?claim={HERB}&truth=poppy", content=photo(80, 0)).raise_for_status()
    skip_to_the_next_look(page)
    expect(rows).to_contain_text(["Enough", "Enough"])
    assert_whole(page)
    tap(page, "Sign the check")
    sign(page)
    expect(page.locator("#sources .badge")).to_have_text("Measured")
    assert api.get(lot).json()["decision"]["outcome"] == "pass"
    tap(page, "Start over")
    page.locator("dialog[open] .primary").tap()
    expect(page.locator("#sources .badge")).to_have_text("Not measured")


def test_the_page_follows_the_lot_and_a_stale_close_is_refused(api, page, visit):
    lot = visit((40, 0), reference="Stale")
    assert_result(page, "Pass")
    page.keyboard.press("Enter")
    page.keyboard.type("43")
    (folder := Path(api.get("/status").json()["watched_folder"]) / "Stale").mkdir()
    (folder / "tray.jpg").write_bytes(photo(2, 10))
    wait_for((folder.parent / "done/Stale/tray.jpg").exists)
    skip_to_the_next_look(page)
    expect(page.locator("#stale")).to_be_visible()
    expect(page.locator("#result .headline")).not_to_have_text("Pass")
    page.keyboard.type("21\n")
    expect(page.get_by_role("alertdialog")).to_contain_text("changed")
    assert api.get(lot).json()["closed_at"] is None


def test_a_phone_shows_the_lots_number_and_keeps_its_place_as_the_lot_changes(api, page, visit):
    page.set_viewport_size({"width": 360, "height": 480})
    lot = visit((9, 0), reference="2027-0001-KR-SEOUL", supplier="A supplier with a long name")
    expect(page.locator("h1")).to_be_in_viewport(ratio=1)
    wide = "[...document.querySelectorAll('html, h1, header, main, footer')]"
    assert page.evaluate(f"{wide}.every((each) => each.scrollWidth <= each.clientWidth)")
    page.locator("#correct").focus()
    page.evaluate("document.querySelector('main').scrollTop = 100")
    api.post(f"{lot}/trays", content=photo(8, 0)).raise_for_status()
    skip_to_the_next_look(page)
    expect(page.locator("#strip")).to_contain_text("Tray 2")
    expect(page.locator("#correct")).to_be_focused()
    a_line_px = 20  # The advice above may get shorter, which the browser makes up for.
    assert abs(page.evaluate("document.querySelector('main').scrollTop") - 100) <= a_line_px


def test_the_footer_says_when_the_station_hangs_and_recovers(page):
    page.goto("/screen/lots")
    held = []
    page.route("**/screen/status*", lambda route: held.append(route), times=1)
    with page.expect_request("**/screen/status*"):
        skip_to_the_next_look(page)
    page.clock.fast_forward(PATIENCE_MS)
    expect(page.locator("footer")).to_have_text("The station does not answer.")
    skip_to_the_next_look(page)
    expect(page.locator("footer")).to_contain_text("Unsent")
    held[0].abort()


def test_an_open_page_loses_its_pass_when_the_record_is_edited(api, page, visit):
    lot = visit((40, 0), reference="Edited", supplier="Honest")
    assert_result(page, "Pass")
    home = Path(api.get("/status").json()["watched_folder"]).parent
    with closing(sqlite3.connect(home / "lots" / "lots.sqlite")) as database, database:
        database.execute("UPDATE events SET text = replace(text, 'Honest', 'Hanil')")
    skip_to_the_next_look(page)
    expect(page.locator("main")).to_contain_text("This record cannot be trusted")
    expect(page.locator("main")).not_to_contain_text("Pass")
    assert_whole(page)
    page.goto("/screen/lots")
    expect(page.get_by_role("alert")).to_contain_text(lot.removeprefix("/lots/")[:8])


def test_every_outline_is_drawn_and_small_objects_are_counted(api, page, visit):
    lot = visit()
    api.post(f"{lot}/trays", content=photo(6, 1, grit=5)).raise_for_status()
    page.goto(f"/screen{lot}")
    assert page.locator(".tray .pieces").get_attribute("d").count("z") == 7
    expect(page.locator(".tray .small-object")).to_have_count(5)
    expect(page.locator(".small-objects")).to_have_text("Too small 5")
    assert_whole(page)
    assert api.get(f"{lot}/report").text.count('class="small-object"') == 5

    loose = api.post("/trays?claim=red", content=photo(0, 0, grit=5)).json()["tray"]
    page.goto(f"/screen/trays/{loose['id']}")
    expect(page.locator(".tray .small-object")).to_have_count(5)
    expect(page.locator("main")).to_contain_text("move the camera closer")
