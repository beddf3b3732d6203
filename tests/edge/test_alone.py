"""A station with no cloud, and what becomes of its lots when it is enrolled."""

import json
import re
import sqlite3
from contextlib import ExitStack, closing

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from typer.testing import CliRunner

from herbx.cli.main import app
from herbx_base.errors import RefusedError
from herbx_cloud.console.app import build_console
from herbx_cloud.release import rollouts
from herbx_edge import alone, doctor
from herbx_edge.agent import Agent
from herbx_edge.home import AgentHome
from herbx_edge.settings import AgentSettings
from herbx_edge.updates import own_models
from herbx_edge.updates.slots import Slots
from herbx_edge.web.api import make_app
from herbx_lots.report import seal
from herbx_registry.rollout.health import Limits
from tests.edge.calls import open_lot
from tests.support.agents import SIGNED, give_pins, jpeg
from tests.support.bundles import colour_bundle, colour_library, tray
from tests.support.cloud import enrol, new_cloud, serving
from tests.support.console import client
from tests.support.releases import approved
from tests.support.screen import assert_whole, choose_photo, fill_new_lot, screen_of, sign, tap
from tests.support.services import wait_for


@pytest.fixture
def home(herbx_home):
    return AgentHome(herbx_home)


@pytest.fixture
def run(home, tmp_path):
    """As `herbx agent run` with a `--model` for each bundle, after stopping the agent before."""
    with ExitStack() as stack:

        def run(*bundles):
            stack.close()
            paths = [tmp_path / f"{number}.herbx" for number in range(len(bundles))]
            for path, bundle in zip(paths, bundles, strict=True):
                path.write_bytes(bundle if isinstance(bundle, bytes) else bundle.content)
            settings = alone.prepare(home, AgentSettings(threads=1, api={"port": 0}), paths)
            served = make_app(Agent(home, settings, stack))
            return stack.enter_context(TestClient(served, "http://localhost:8470"))

        run.stop = stack.close
        yield run


def judged(api, reference, seed, close=True):
    lot = open_lot(api, reference=reference, limit=0.05)
    api.post(f"{lot}/trays", content=jpeg(tray(6, 14, seed))).raise_for_status()
    if close:
        api.post(f"{lot}/close", json=SIGNED).raise_for_status()
    return lot


def serves(api):
    return [each["model"]["sha256"] for each in api.get("/status").json()["releases"]["serving"]]


def verify(path, content):
    path.write_bytes(content)
    return CliRunner().invoke(app, ["verify", str(path)], catch_exceptions=False).stdout


@pytest.mark.browser
def test_the_printed_link_leads_to_a_report_and_nothing_speaks_of_a_cloud(run, home):
    api = run(colour_bundle())
    key = api.app.state.agent.pins.invitation
    eve = {"key": key, "name": "Eve", "pin": "1111", "pin_again": "1111"}
    for wrong in ({"key": ""}, {"key": "열쇠"}, {"pin_again": "1112"}):
        assert api.post("/inspectors/first", json=eve | wrong).is_client_error
    assert key not in api.get("/screen/new").text
    with screen_of(api) as page:
        page.goto(f"/screen/welcome?key={key}")
        assert_whole(page)
        for name, text in {"name": "Kim", "pin": "4321", "pin_again": "4321"}.items():
            page.fill(f"[name={name}]", text)
        tap(page, "Set up")
        expect(page.locator("#new")).to_be_visible()
        expect(page.locator("footer")).to_have_text(re.compile(r"Unapproved model\s*$"))
        fill_new_lot(page, "L-1", "red")
        page.fill("[name=limit]", "5")
        tap(page, "Open the lot")
        sign(page)
        page.wait_for_url(re.compile("capture"))
        choose_photo(page, jpeg(tray(6, 14)))
        page.locator("#close").tap()
        sign(page)
        expect(page.locator("header")).to_contain_text("Closed")
        assert_whole(page)
    assert api.post("/inspectors/first", json=eve).json()["code"] == "pin-first-is-set"
    api.post("/trays", content=jpeg(tray(2, 0))).raise_for_status()
    [lot], status = api.get("/lots").json(), api.get("/status").json()
    assert "judged by an unapproved model" in api.get(f"/lots/{lot['id']}/report").text
    assert (status["backlog"]["size_bytes"], status["link_problem"]) == (0, None)
    assert api.get("/metrics").is_success
    assert {each.part for each in doctor.examine(home)}.isdisjoint({"broker", "certificate"})


def test_another_bundle_takes_new_lots_and_none_or_a_bad_one_changes_nothing(run, home):
    with pytest.raises(RefusedError, match="--model"):
        run()
    give_pins(home)
    first, second = colour_bundle(), colour_library()
    lot = judged(run(first), "L-1", 1, close=False)
    assert serves(run()) == [first.sha256]
    for bad in ([b"PK"], [first, colour_bundle(seed=1)]):
        with pytest.raises(RefusedError):
            run(*bad)
    assert serves(run(second)) == [second.sha256]
    api = run()
    assert serves(api) == [second.sha256]
    added = api.post(f"{lot}/trays", content=jpeg(tray(5, 0, 2))).json()
    assert added["lot"]["model"]["sha256"] == first.sha256
    assert api.get(judged(api, "L-2", 3)).json()["model"]["sha256"] == second.sha256


@pytest.mark.parametrize("fault", ["is missing or damaged", "red was set aside"])
def test_without_its_model_it_says_why_and_asks_for_the_bundle(run, home, monkeypatch, fault):
    def fail(*_, **__):
        raise RefusedError("model-gave-non-finite")

    run(bundle := colour_bundle())
    with monkeypatch.context() as patched:
        if "aside" in fault:
            patched.setattr("herbx_vision.model.inference.Model.__init__", fail)
        else:
            Slots(home / own_models.FOLDER).path(bundle.sha256).write_bytes(b"PK")
        api = run()
    for path in ("/", "/screen/new", "/health"):
        assert fault in (said := api.get(path).text)
        assert "start it again with" in said.lower()
        assert "connection" not in said
    assert serves(run(bundle)) == [bundle.sha256]


def test_lots_reach_a_later_cloud_with_their_first_signatures_unless_altered(run, home, tmp_path):
    give_pins(home)
    api, path = run(colour_bundle()), tmp_path / "report.json"
    closed, edited = judged(api, "L-1", 1), judged(api, "L-2", 2)
    unfinished = judged(api, "L-3", 3, close=False)
    before = api.get(f"{closed}/report", params={"format": "json"}).content
    assert "verifies only on that station" in verify(path, before)
    run.stop()
    with closing(sqlite3.connect(home / "lots/lots.sqlite")) as database, database:
        database.execute("UPDATE events SET text = replace(text, 'L-2', 'L-9')")

    cloud = new_cloud(tmp_path / "cloud")
    with serving(cloud):
        enrol(cloud, home / "identity")
        with pytest.raises(RefusedError, match="only models that its cloud has approved"):
            run(colour_bundle())
        api, console = run(), client(build_console(cloud), "viewer")
        assert serves(api) == []
        assert api.get(unfinished).json()["code"] == "lot-model-withdrawn"
        assert api.get(edited).json()["code"] == "lot-event-altered"
        refusal = api.post(f"{closed}/release", json=SIGNED).json()
        assert refusal["code"] == "lot-release-of-unapproved"

        wait_for(
            lambda: console.get(f"/api{closed}/report.json").json().get("lot", {}).get("closed_at")
        )
        for report in (
            api.get(f"{closed}/report", params={"format": "json"}).content,
            console.get(f"/api{closed}/report.json").content,
        ):
            found = seal.verify(report, cloud.authority.trust)
            assert (found.unapproved, found.own_key, found.station.site) == (True, False, "Incheon")
            now, then = (json.loads(each)["events"] for each in (report, before))
            assert [each["signature"] for each in now] == [each["signature"] for each in then]
        assert "Unapproved model" in console.get(closed).text
        assert "verifies only on that station" in verify(path, before)
        with pytest.raises(RefusedError, match="had no cloud"):
            seal.verify(before, cloud.authority.trust)

        rollouts.start(cloud, approved(cloud.registry, colour_library()), [], Limits(), "operator")

        def marks():
            lots = (each["record"] for each in console.get("/api/lots").json()["lots"])
            return {each["reference"]: each["model"]["unapproved"] for each in lots}

        wait_for(lambda: marks() == {"L-1": True, "L-3": False})
        wait_for(lambda: not api.get("/status").json()["backlog"]["records"])
        assert api.get("/status").json()["backlog"]["set_aside"] == 0
        run.stop()
