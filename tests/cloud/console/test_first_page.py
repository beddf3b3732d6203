"""What a release will do is said beforehand, and trouble looks like trouble afterwards."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_cloud.console.app import build_console
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.release import rollouts
from herbx_protocol import lot_events
from herbx_protocol.plan import Failure, ReleaseStatus, Serving
from herbx_protocol.status import DeviceStatus
from herbx_protocol.trays import ModelRef
from herbx_registry.rollout.health import Limits
from herbx_registry.rollout.steps import Wave
from herbx_store.schema.base import now
from herbx_store.schema.devices import devices
from tests.support.bundles import GREEN, RED, colour_bundle, colour_library
from tests.support.cloud import PASSPHRASE, admit
from tests.support.console import client, text_of
from tests.support.lot_uploads import Uploader
from tests.support.releases import add_version, approved
from tests.support.review import said, send_tray

SITES = ("Busan", "Daegu", "Incheon")


class Console:
    """Three stations that run v1, with v2 and v3 approved."""

    def __init__(self, cloud):
        self.cloud = cloud
        self.ids = {site: admit(cloud.store, site) for site in SITES}
        self.v = {n: approved(cloud.registry, colour_bundle(seed=n)) for n in (1, 2, 3)}
        self.http = client(build_console(cloud), "operator")
        self.start(1)
        for site in SITES:
            self.report(site, 1)

    def start(self, number, *waves):
        rollouts.start(self.cloud, self.v[number], waves, Limits(), "operator")

    def recall(self, number):
        self.cloud.registry.recall([self.v[number].sha256], "operator", "a drill", PASSPHRASE)

    def report(self, site, number, failures=(), warnings=(), why=None):
        ref = number and ModelRef(name="red", sha256=self.v[number].sha256, version=number)
        serving = [Serving(model=ref, backend="cpu", backend_phrase=why)] if ref else []
        status = DeviceStatus(
            agent_version="1",
            releases=ReleaseStatus(bundle_format=2, serving=serving, failures=failures),
            warnings=list(map(str, warnings)),
            warning_phrases=warnings,
        )
        record_statuses(self.cloud.store, {self.ids[site]: status.model_dump_json().encode()})

    def text(self, path):
        return " ".join(text_of(self.http.get(path)).split())

    def named(self, *sites):
        return ", ".join(f"{site} ({self.ids[site][:8]})" for site in sites)


@pytest.fixture
def console(cloud):
    return Console(cloud)


@pytest.mark.parametrize("how", ["recall", "roll out"])
def test_a_rollout_that_ends_in_passing_is_warned_of_and_recorded(console, how):
    console.start(2, Wave(sites=("Busan",)))
    api = f"/api/versions/{console.v[1 if how == 'recall' else 3].sha256}"
    if how == "recall":
        foreseen = console.http.get(f"{api}/recall").json()
        assert "The rollout of v2 ends" in console.text(f"/models/{console.v[1].sha256}")
        console.recall(1)
    else:
        foreseen = console.http.get(f"{api}/rollout?everywhere=true").json()
        assert f"1 station goes from v2 to v3: {console.named('Busan')}." in foreseen["said"]
        console.http.post(f"{api}/rollout", json={"everywhere": True})
    assert "The rollout of v2 ends unfinished." in foreseen["said"]
    ended, done = console.cloud.registry.ledger()[-2:]
    assert (ended.action, ended.version, done.action) == ("end rollout", 2, how)
    assert done.details["consequences"] == foreseen["consequences"]
    assert "The rollout of v2 ends unfinished." in console.text("/models/ledger")


def test_a_site_with_a_comma_can_be_a_wave(console):
    admit(console.cloud.store, "Daegu, Dock 2")
    asked = {"waves": "daegu, dock 2,Daegu, 50%,"}
    console.http.post(f"/api/versions/{console.v[2].sha256}/rollout", json=asked).raise_for_status()
    [shown] = console.http.get("/api/rollouts").json()
    assert shown["waves"] == ["Daegu, Dock 2", "Daegu", "50%", "100%"]


def test_a_rollback_says_who_moves_who_is_pinned_and_who_cannot_hear(console):
    console.start(2)
    rollouts.pin(console.cloud, console.v[2], console.ids["Daegu"], "operator")
    record_statuses(console.cloud.store, {console.ids["Incheon"]: b""})
    text = console.text("/models")
    assert f"2 stations go from v2 to v1: {console.named('Busan', 'Incheon')}." in text
    assert f"1 station keeps v2 by its version pin: {console.named('Daegu')}." in text
    assert "1 station that changes is offline" in text
    assert "1 version pin ends." in console.text(f"/models/{console.v[2].sha256}")


def test_a_rollback_names_the_herbs_that_can_no_longer_be_inspected(console):
    for bundle in (colour_library(herbs={"red": RED, "green": GREEN}), colour_library()):
        rollouts.start(console.cloud, approved(console.cloud.registry, bundle), [], Limits(), "a")
    assert "can no longer inspect yellow." in console.text("/models?name=herbs")


def test_a_recall_from_a_page_that_showed_other_consequences_is_refused(console):
    console.start(2)
    page = console.http.get(f"/models/{console.v[2].sha256}").text
    seen = {"if-match": re.search('data-revision="(.*?)"', page)[1]}
    console.recall(1)
    given = {"passphrase": PASSPHRASE, "reason": "a drill"}
    api = f"/api/versions/{console.v[2].sha256}/recall"
    assert console.http.post(api, json=given, headers=seen).status_code == 412


@pytest.mark.parametrize("waves", [(), (Wave(sites=("Busan",)),)])
def test_two_rollbacks_at_once_go_back_one_version(console, waves):
    def roll_back(number=None):
        try:
            move = rollouts.steering(console.cloud, "red", "roll back", number)
            rollouts.make(console.cloud, move, "operator")
        except RefusedError as error:
            return error.code

    console.start(2)
    console.start(3, *waves)
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(roll_back, [None] * 2)) == {None, "rollout-already-back"}
    assert console.cloud.registry.stable("red").number == 2
    assert (roll_back(2), console.cloud.registry.stable("red").number) == (None, 1)


def test_a_recall_that_stops_the_fleet_is_foretold_and_looks_like_an_outage(console):
    assert "Every station is online and reports no trouble." in console.text("/")
    foretold = f"will refuse this model's trays: {console.named(*SITES)}."
    assert foretold in console.text(f"/models/{console.v[1].sha256}")
    console.recall(1)
    for site in SITES:
        console.report(site, None)
    assert "<progress" not in console.http.get("/models").text
    assert "Stations with no version to run: 3 of 3" in console.text("/models")
    assert console.text("/").count("refuses every tray (no version is rolled out") == 3
    assert all("No version is stable" in console.text(path) for path in ("/", "/fleet"))


def test_each_station_in_trouble_is_named_with_its_cause_and_the_worst_come_first(console):
    console.start(2)
    console.recall(1)
    store, dark = console.cloud.store, phrase("photo-too-dark", level=3)
    record_statuses(store, {console.ids["Incheon"]: b""})
    console.report("Daegu", 2, warnings=[phrase("station-refuses-trays", cause=dark)])
    console.report("Busan", 2)
    with store.write() as connection:
        earlier = devices.update().values(seen_at=now() - timedelta(hours=1))
        connection.execute(earlier.filter_by(id=console.ids["Busan"]))
    for number in range(3):
        admit(store, f"New {number}")

    expected = [
        "Incheon Recalled model Offline It is offline, and may still judge with red v1",
        "lost its connection, and was last heard at",
        "Daegu Refuses trays This station is refusing every tray (the frame is too dark",
        "Busan Offline It fell silent without disconnecting",
        "New 1 Offline It has never connected",
    ]
    assert re.search(".*".join(map(re.escape, expected)), console.text("/"))
    assert "New 2" in console.text("/?stations=2")
    assert "Incheon : it is offline, and may still judge" in console.text("/models")
    assert "refusing every tray" in console.text(f"/fleet/{console.ids['Daegu']}")
    assert "Last heard" in console.text("/fleet")


def test_only_a_wave_that_proved_healthy_is_ticked_and_a_halted_version_says_so(console):
    console.start(2, Wave(sites=("Busan",)), Wave(sites=("Busan",)), Wave(sites=("Daegu",)))
    rollouts.steer(console.cloud, "red", "advance", "operator")
    [progress] = console.http.get("/api/rollouts").json()
    assert progress["wave_states"] == ["cut short", "skipped", "running", "waiting"]
    assert "wave good" not in console.http.get("/models").text
    assert "Busan · skipped" in console.text("/models")

    failure = Failure(name="red", sha256=console.v[2].sha256, attempt=2, cause="it crashed")
    console.report("Daegu", 1, [failure])
    rollouts.watch(console.cloud)
    assert re.search("red v2 synthetic : The last rollout halted.*it crashed", console.text("/"))
    console.start(3)
    assert "halted" not in console.text("/")
    assert "red v2 synthetic Halted" in console.text("/models")
    console.start(2)
    assert "Halted" not in console.text("/models")


def test_the_first_page_lists_failed_and_unreleased_lots_and_the_version_to_decide_on(console):
    station = Uploader(console.cloud)
    lots = [station.lot(at, reference=f"L-{at}") for at in range(4)]
    lots[0].add(20, 20).find(1, 20).close()
    lots[1].add(300)
    lots[2].add(300).close()
    lots[3].add(300).close().do(lot_events.Released(by="Another"))
    for lot in lots:
        station.upload(lot)
    Pool.declare(console.cloud.store, ["real", "fake"], "real")
    send_tray(console.cloud.store, station.id, 0, [said(0.6, "uncertain")] * 2)
    text = console.text("/")
    assert "real In the queue: 2" in text
    assert re.findall(r"L-\d \w+", text) == ["L-0 Fail", "L-2 Pass"]
    assert "red v3 synthetic It is approved, and not rolled out." in text
    add_version(console.cloud.registry, colour_bundle(seed=4))
    assert re.findall(r"red v\d synthetic It \w+", console.text("/")) == [
        "red v4 synthetic It awaits"
    ]


def test_the_fleet_shows_a_station_that_builds_an_engine(console):
    assert "Preparing the GPU" not in console.text("/fleet")
    console.report("Busan", 1, why=phrase("gpu-building", network="red"))
    assert console.text("/fleet").count("Preparing the GPU") == 1
    assert "builds an engine for red" in console.text(f"/fleet/{console.ids['Busan']}")
