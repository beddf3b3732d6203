import itertools
import json
import threading
from dataclasses import replace
from hashlib import sha256

import pytest
from fastapi import Response
from fastapi.responses import StreamingResponse

from herbx_base.errors import RefusedError, UnavailableError
from herbx_cloud.release import downloads, rollouts
from herbx_edge.updates.updater import Updater, UpdateSettings
from herbx_protocol.plan import (
    LATEST_ROUTE,
    METADATA_ROUTE,
    PLAN_TARGET,
    TARGETS_ROUTE,
)
from herbx_registry.rollout.steps import Wave
from herbx_vision.backends import engines
from tests.edge.updates.versions import (
    TRAY,
    V1,
    V2,
    V2_URL,
    V3,
    assert_refused,
    assert_still_serving_v1,
)
from tests.support.bundles import colour_bundle
from tests.support.cloud import PASSPHRASE
from tests.support.services import wait_for
from tests.vision.archives import repacked


def spoiled(bundle, members):
    content = repacked(bundle.content, members)
    return replace(bundle, content=content, sha256=sha256(content).hexdigest())


def test_station_switches_and_reports_what_it_really_runs(fleet, station):
    fleet.release(V2)
    assert station.models.status().serving[0].model.version == 1
    station.update_to(2)
    [serving] = station.models.status().serving
    assert (serving.model.sha256, serving.model.synthetic) == (V2.sha256, True)
    assert serving.backend == station.models.serving()["red"].model.backend


def test_inspections_sent_throughout_switches_all_succeed(fleet, station):
    served, done = [], threading.Event()

    def inspect():
        while not done.is_set():
            installed = station.models.serving()["red"]
            found = station.models.inspect(installed, TRAY).predictions
            served.append((installed.ref.version, len(found)))

    thread = threading.Thread(target=inspect)
    thread.start()
    try:
        for number, bundle in enumerate((V2, V3), 2):
            wait_for(lambda number=number: (number - 1, 4) in served)
            fleet.release(bundle)
            station.update_to(number)
        wait_for(lambda: (3, 4) in served)
        assert thread.is_alive()
    finally:
        done.set()
        thread.join()
    assert served == sorted(served)
    assert set(served) == {(1, 4), (2, 4), (3, 4)}


@pytest.mark.parametrize("told", [True, False])
def test_station_updates_when_told_and_when_its_timer_comes_round(fleet, station, told):
    updater = Updater(
        station.identity, station.models, UpdateSettings(poll_s=9999 if told else 0.1)
    )
    fleet.requests.clear()
    updater.start()
    wait_for(lambda: any(each.url.path == LATEST_ROUTE for each in fleet.requests))
    fleet.release(V2)
    if told:
        updater.poke()
    wait_for(lambda: station.version() == 2)
    updater.stop()


def test_release_takes_two_requests_and_known_approvals_are_not_sent_again(fleet, station):
    fleet.release(V2)
    fleet.requests.clear()
    station.update_to(2)
    station.updater.check()
    assert [each.url.path for each in fleet.requests] == [LATEST_ROUTE, V2_URL, LATEST_ROUTE]
    first, _, last = (fleet.http.get(str(each.url)) for each in list(fleet.requests))
    assert first.json()["files"].keys() - last.json()["files"].keys() == {"targets.json"}


def test_station_follows_a_cloud_that_serves_each_file_alone(fleet, station):
    fleet.answers[LATEST_ROUTE] = lambda request: Response(status_code=404)
    fleet.release(V2)
    fleet.requests.clear()
    station.update_to(2)
    assert METADATA_ROUTE + "timestamp.json" in [each.url.path for each in fleet.requests]


def test_large_files_come_by_themselves_and_in_pieces(fleet, station, monkeypatch):
    monkeypatch.setattr(downloads, "MOST_LATEST_BYTES", 600)
    monkeypatch.setattr(downloads, "_PIECE_BYTES", 300)
    fleet.release(V2)
    fleet.requests.clear()
    station.update_to(2)
    assert METADATA_ROUTE + "targets.json" in [each.url.path for each in fleet.requests]
    assert fleet.http.get(V2_URL, headers={"Range": "bytes=7-"}).content == V2.content[7:]


def test_changed_bundle_is_refused(fleet, station):
    fleet.release(V2)
    fleet.answers[V2_URL] = lambda request: Response(V2.content[:-1] + b"!")
    assert_refused(station, "not the file that was approved")
    fleet.answers.clear()
    station.update_to(2)


@pytest.mark.parametrize("status", [200, 404])
def test_new_station_in_a_wave_gets_the_stable_version_if_the_candidate_is_damaged(fleet, status):
    station = fleet.station()
    fleet.release(V1)
    fleet.release(V2, [Wave(share=1)])
    fleet.answers[V2_URL] = lambda request: Response(b"!", status)
    with pytest.raises(RefusedError, match=V2.sha256[:12]):
        station.updater.check()
    wait_for(lambda: station.version() == 1)


@pytest.mark.parametrize(
    "url", [V2_URL, LATEST_ROUTE, METADATA_ROUTE + "timestamp.json", TARGETS_ROUTE + PLAN_TARGET]
)
def test_endless_download_is_refused(fleet, station, url):
    fleet.release(V2)
    fleet.answers[url] = lambda request: StreamingResponse(itertools.repeat(bytes(4096)))
    assert_refused(station, "longer than")
    assert not list(station.folder.rglob("*.partial"))


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"../../escaped": b"x"}, "escaped"),
        ({"manifest.json": json.dumps({"format": 99})}, "format 99 is newer"),
        ({"weights.pb": colour_bundle(swapped=True).parts.weights}, "self-test failed"),
    ],
)
def test_approved_bundle_that_cannot_be_used_is_set_aside(fleet, station, members, cause):
    fleet.release(spoiled(V2, members))
    station.updater.check()
    [failure] = wait_for(lambda: station.models.status().failures)
    assert cause in failure.cause
    assert not list(fleet.home.rglob("escaped"))
    assert_still_serving_v1(station)


def test_download_resumes_where_it_was_cut(fleet, station):
    def cut_short():
        yield V2.content[:500]
        raise ConnectionResetError

    fleet.release(V2)
    length = {"Content-Length": str(len(V2.content))}
    fleet.answers[V2_URL] = lambda request: StreamingResponse(cut_short(), headers=length)
    with pytest.raises(UnavailableError):
        station.updater.check()
    fleet.answers.clear()
    station.restart()
    station.update_to(2)
    assert fleet.requests[-1].headers["range"] == "bytes=500-"
    assert fleet.http.get(V2_URL, headers={"Range": "bytes=500-"}).content == V2.content[500:]


def test_recall_overrides_pin_fallback_and_open_lot_at_once(fleet, station):
    first = fleet.registry.version("red", 1)
    station.open_lots.add(V1.sha256)
    fleet.release(V2)
    station.update_to(2)
    rollouts.pin(fleet.cloud, first, station.id, "operator")
    station.update_to(1)
    fleet.registry.recall([V1.sha256], "operator", "misses roasted fakes", PASSPHRASE)
    station.updater.check()
    assert station.version() != 1
    assert station.models.by_hash(V1.sha256) is None
    station.update_to(2)
    wait_for(lambda: not station.models.slots.path(V1.sha256).exists())

    fleet.registry.recall([V2.sha256], "operator", "the same", PASSPHRASE)
    station.updater.check()
    assert station.models.serving() == {}
    station.restart()
    assert station.models.serving() == {}


def test_open_lot_keeps_its_model_through_two_updates_and_a_restart(fleet, station):
    station.open_lots.add(V1.sha256)
    for number, bundle in enumerate((V2, V3), 2):
        fleet.release(bundle)
        station.update_to(number)
    station.restart()
    assert station.models.by_hash(V1.sha256).ref.version == 1
    station.open_lots.clear()
    station.models.wake()
    wait_for(lambda: not station.models.slots.path(V1.sha256).exists())
    assert station.models.slots.path(V2.sha256).exists()


@pytest.mark.parametrize(
    ("profile", "served", "kept"),
    [("orin", b"engine", True), ("orin", b"ENGINE", False), ("another-gpu", b"engine", False)],
)
def test_engine_is_fetched_only_if_it_matches(fleet, station, monkeypatch, profile, served, kept):
    monkeypatch.setattr(engines, "hardware_profile", lambda: profile)
    fleet.registry.attach_engine(fleet.release(V2), "orin", b"engine", "operator", PASSPHRASE)
    fleet.cloud.store.objects.put(f"engines/{sha256(b'engine').hexdigest()}", served)
    station.update_to(2)
    fetched = {path: path.read_bytes() for path in station.folder.glob("engines/*")}
    expected = engines.engine_path(station.folder, f"engines/{V2.sha256}", "orin")
    assert fetched == ({expected: b"engine"} if kept else {})
