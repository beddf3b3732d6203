"""From the console's dialogs to a running station's screen, with nothing restarted."""

from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from herbx_cloud.console.app import build_console
from herbx_cloud.fleet.devices import list_devices, record_statuses
from herbx_cloud.fleet.settings import editions, edits
from herbx_cloud.release import rollouts
from herbx_edge.agent import Agent
from herbx_edge.home import AgentHome
from herbx_edge.settings import AgentSettings
from herbx_edge.web.api import make_app
from herbx_lots.specifying import Amending
from herbx_registry.rollout.health import Limits
from tests.support.browser import open_page
from tests.support.bundles import colour_bundle
from tests.support.cloud import PASSPHRASE, admit, enrol, serving
from tests.support.console import account, client, served, sign_in, text_of
from tests.support.releases import approved
from tests.support.screen import screen_of, tap
from tests.support.services import wait_for


def test_a_running_station_follows_and_the_console_shows_how(cloud, herbx_home, no_mirror):
    home = AgentHome(herbx_home)
    console = client(build_console(cloud), "admin")

    def change(route="changes", **fields):
        sent = console.post(
            f"/api/fleet-settings/{route}", json=fields | {"passphrase": PASSPHRASE}
        )
        return sent.raise_for_status().json()

    def reported():
        [device] = list_devices(cloud.store, only=station.device_id)
        held = device.status and device.status.settings
        return held and (held.version, held.refused)

    def open_lot(reference):
        lot = {"reference": reference, "supplier": "A", "claim": "red", "sacks": 1}
        return api.post("/lots", json=lot | {"inspector": "Kim", "pin": "4321"}).json()

    with serving(cloud), ExitStack() as stack:
        station = enrol(cloud, home / "identity", "Busan")
        rollouts.start(cloud, approved(cloud.registry, colour_bundle()), (), Limits(), "mina")
        agent = Agent(home, AgentSettings(threads=1), stack)
        api = stack.enter_context(TestClient(make_app(agent), "http://localhost:8470"))
        change(action="specify", herb="red", limit="5%", forbidden="green\r\n")
        codes = change("inspectors", action="add", site="busan", names="Kim\nLee\n")["codes"]
        wait_for(lambda: reported() == (2, None) and agent.status().releases.serving)
        assert 'href="/screen/pin"' in api.get("/").text
        assert "Lee" in api.get("/screen/pin").text
        chosen = {"name": "Kim", "code": codes["Kim"], "pin": "4321", "pin_again": "4321"}
        api.post("/inspectors/pin", json=chosen).raise_for_status()
        first = open_lot("L-1")

        change(action="specify", site="Busan", herb="red", limit="1%")
        change(action="set", name="upload.max_kb_per_s", value="800")
        wait_for(lambda: reported() == (4, None))
        assert api.get(f"/lots/{first['id']}").json()["limit"] == 0.05
        assert open_lot("L-2")["limit"] == 0.01
        assert agent.station.outbox.settings.max_kb_per_s == 800

        change(action="set", name="folder.claim", value="ginseng")
        wait_for(lambda: reported() == (5, 5))
        old = admit(cloud.store, "Seoul")
        record_statuses(cloud.store, {old: b'{"agent_version":"0.1.0"}'})
        listed = " ".join(text_of(console.get("/fleet")).split())
        assert "v5 Rolled back" in listed
        assert "Needs an upgrade" in listed
        wait_for(lambda: "ginseng" in text_of(console.get(f"/fleet/{station.device_id}")))
        assert "ginseng" in str(agent.status().warnings)
        change(action="go back", version=4)
        wait_for(lambda: reported() == (6, None))
    assert "scrypt" not in console.get("/api/fleet-settings").text
    assert "Change the fleet's settings" in text_of(console.get("/models/ledger"))


@pytest.mark.browser
def test_a_dialog_says_what_follows_and_then_shows_the_codes(cloud):
    cloud.registry.make_keys(PASSPHRASE)
    admit(cloud.store, "Busan")
    with served(cloud) as url, open_page(refusals=[400, 412]) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        sign_in(page, f"{url}/fleet/settings?site=Busan", account(cloud, "admin"))
        page.click("[data-open=add-inspectors]")
        dialog = page.locator("#add-inspectors")
        dialog.locator("[name=passphrase]").fill(PASSPHRASE)
        dialog.locator("[name=names]").fill("Kim\nkim")
        dialog.get_by_text("is on the list already").wait_for()
        assert dialog.locator(".primary").is_disabled()
        dialog.locator("[name=names]").fill("Kim\n<b>Lee")
        dialog.get_by_text("<b>Lee becomes an inspector at Busan.").wait_for()
        dialog.locator(".primary").click()
        dialog.locator("pre", has_text="  <b>Lee").wait_for()
        assert not dialog.locator(".primary").is_visible()
        dialog.get_by_text("Close").click()

        page.locator(".entry", has_text="Kim").locator("button.danger").click()
        dialog = page.locator("dialog[open]")
        dialog.get_by_text("stop working for good").wait_for()
        specify = edits.specify(None, "red", Amending("red", "2%").of)
        editions.sign(cloud, specify, "someone else", PASSPHRASE)
        dialog.locator("[name=passphrase]").fill(PASSPHRASE)
        dialog.locator(".primary").click()
        page.get_by_text("has changed since the page showed it").wait_for()
    assert len(editions.current(cloud).at("Busan").inspectors) == 2
    assert not [each for each in asked if "horse" in each]


@pytest.mark.browser
def test_an_inspector_chooses_a_pin_on_the_screen_with_their_code(cloud, herbx_home, no_mirror):
    home = AgentHome(herbx_home)
    with serving(cloud), ExitStack() as stack:
        enrol(cloud, home / "identity", "Busan")
        rollouts.start(cloud, approved(cloud.registry, colour_bundle()), (), Limits(), "mina")
        listing = edits.add_inspectors("Busan", ["Kim", "Lee"])
        codes = editions.sign(cloud, listing, "mina", PASSPHRASE).codes
        agent = Agent(home, AgentSettings(threads=1), stack)
        api = stack.enter_context(TestClient(make_app(agent), "http://localhost:8470"))
        wait_for(lambda: agent.pins.invited() and agent.status().releases.serving)
        with screen_of(api, refusals=[403]) as page:
            tap(page, "Choose a PIN", "link")
            page.get_by_label("Your name").select_option("Kim")
            for name, text in {"code": codes["Lee"], "pin": "4321", "pin_again": "4321"}.items():
                page.locator(f"#pin [name={name}]").fill(text)
            tap(page, "Set up")
            page.get_by_text("not the code of Kim").wait_for()
            page.locator("#problem").get_by_role("button").tap()
            page.get_by_label("Your code").fill(codes["Kim"])
            tap(page, "Set up")
            page.wait_for_url(lambda url: not url.endswith("/screen/pin"))
        assert (agent.pins.verify("Kim", "4321"), agent.pins.invited()) == ("Kim", ["Lee"])
