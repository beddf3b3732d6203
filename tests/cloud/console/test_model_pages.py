import sys

import pytest
from playwright.sync_api import expect

from herbx_cloud.console.app import build_console
from herbx_cloud.labelling.pool.pools import Pool
from herbx_registry.registry import Registry
from tests.support.browser import open_page
from tests.support.bundles import colour_bundle
from tests.support.console import account, client, served, sign_in
from tests.support.releases import PASSPHRASE, Fleet, add_version, fill_pool
from tests.support.services import wait_for


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setattr(Registry, "mirror", lambda self: None)
    monkeypatch.setenv("HERBX_CLOUD_GATES__MIN_SPECIMENS", "5")
    with Fleet(tmp_path / "home") as fleet:
        yield fleet


@pytest.mark.browser
def test_an_operator_approves_rolls_out_rolls_back_and_recalls(fleet, tmp_path):
    fill_pool(fleet.cloud, tmp_path / "photos")
    fleet.release(colour_bundle(seed=1))
    add_version(fleet.registry, colour_bundle(swapped=True))
    station = fleet.station()
    station.update_to(1)

    with served(fleet.cloud) as url, open_page(refusals=(400,)) as page:

        def act(button, **fields):
            confirm = page.locator("dialog[open]").get_by_role("button", name=button)
            if not confirm.count():
                page.get_by_role("button", name=button, exact=True).click()
            for name, value in fields.items():
                page.fill(f"dialog[open] [name={name}]", value)
            confirm.click()

        def shows(text):
            expect(page.locator("main")).to_contain_text(text, use_inner_text=True)

        sign_in(page, url, account(fleet.cloud, "operator"))
        page.get_by_role("link", name="red v2").click()
        act("Approve", passphrase="a guess")
        shows("The passphrase is wrong.")
        act("Approve", passphrase=PASSPHRASE)
        shows("Not approved: a gate blocks it.")
        expect(page.locator("#differing figure")).to_have_count(18)
        act("Approve", passphrase=PASSPHRASE, override="<b>a drill</b>")
        act("Roll out", waves="busan")
        shows("Rolling out v2 over v1")
        station.update_to(2)
        station.report()
        shows("1 of 1 stations")
        act("Pause")
        shows("Paused")
        act("Halt and roll back", reason="it misses counterfeits")
        shows("v1 is the stable version")
        station.update_to(1)
        page.get_by_role("link", name="red v2").click()
        act("Recall", passphrase=PASSPHRASE, reason="for good")
        shows("Uploaded lots that it judged: 0")
        page.goto(f"{url}/models/ledger")
        shows("<b>a drill</b>")
        page.get_by_role("button", name="한국어").click()
        shows("기준 미달 승인")

    done = [(each.actor, each.action) for each in fleet.registry.ledger()[2:]]
    actions = ("approve despite gates", "roll out", "pause", "roll back", "recall")
    assert done == [("operator", action) for action in actions]


def test_a_training_is_followed_to_its_end_and_a_restart_does_not_leave_it_running(fleet, tmp_path):
    Pool.declare(fleet.cloud.store, ["-red", "green"], "-red")
    go = tmp_path / "go"
    script = f"""
import os, sys, time
from herbx.terminal.streams import progress_bars
with progress_bars() as report:
    report("Training", 3, 8)
    while not os.path.exists({str(go)!r}):
        time.sleep(0.02)
sys.exit(" ".join(sys.argv[1:]))"""
    http = client(build_console(fleet.cloud, [sys.executable, "-c", script]), "operator")

    def job():
        return http.get("/api/training", params={"name": "-red"}).json()["job"]

    assert http.post("/api/training", json={"name": "-red", "recipe": "a.toml"}).status_code == 422
    assert http.post("/api/training", json={"name": "-red"}).status_code == 202
    assert http.post("/api/training", json={"name": "-red"}).status_code == 400
    wait_for(lambda: "Training · 3/8" in http.get("/models").text)
    build_console(fleet.cloud)
    assert "stopped" in job()["error"]
    go.touch()
    wait_for(lambda: job()["error"] == "--name=-red --recipe=default --seed=0")


def test_a_page_shows_the_effect_of_a_job_that_ends_while_it_is_made(fleet, monkeypatch):
    Pool.declare(fleet.cloud.store, ["red", "green"], "red")
    http = client(app := build_console(fleet.cloud), "operator")
    effects = [lambda: add_version(fleet.registry, colour_bundle())]

    def latest(*_):
        while effects:
            effects.pop()()

    monkeypatch.setattr(app.state.jobs, "latest", latest)
    listed = http.get("/models").text
    version = fleet.registry.version("red")
    assert f"/models/{version.sha256}" in listed
    effects.append(lambda: fleet.registry.approve(version, [], "operator", PASSPHRASE))
    assert 'data-open="roll-out"' in http.get(f"/models/{version.sha256}").text
