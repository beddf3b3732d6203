import itertools
import json
import threading
import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from hashlib import sha256
from types import SimpleNamespace

import pytest
from fastapi import Response
from fastapi.responses import StreamingResponse
from tuf.api.metadata import Metadata, TargetFile
from tuf.ngclient._internal import trusted_metadata_set

from herbx_base.errors import HerbxError, RefusedError, UnavailableError
from herbx_cloud.release import downloads, rollouts
from herbx_edge.updates import news
from herbx_edge.updates.updater import Updater, UpdateSettings
from herbx_protocol.plan import (
    LATEST_ROUTE,
    METADATA_ROUTE,
    PLAN_TARGET,
    TARGETS_ROUTE,
    ModelPlan,
    Plan,
    bundle_target,
)
from herbx_registry.rollout.steps import Wave
from herbx_vision.backends import engines
from tests.support.bundles import colour_bundle, tray
from tests.support.cloud import PASSPHRASE
from tests.support.releases import Fleet, add_version, approved
from tests.support.services import wait_for
from tests.vision.archives import repacked

V1, V2, V3 = (colour_bundle(seed=seed) for seed in (1, 2, 3))
V2_URL = TARGETS_ROUTE + bundle_target(V2.sha256)
TRAY = tray(3, 1)


@pytest.fixture
def station(fleet):
    """Serving version 1."""
    station = fleet.station()
    fleet.release(V1)
    station.update_to(1)
    return station


def serve(fleet, files):
    """Answer with these repository files instead of the cloud's own."""
    for name, content in files.items():
        route = TARGETS_ROUTE if "/" in name else METADATA_ROUTE
        fleet.answers[route + name] = lambda request, content=content: Response(content)


def plan_for(bundle):
    return Plan(serial=2**50, models=(ModelPlan(name="red", stable=bundle.sha256),))


def assert_still_serving_v1(station):
    for _ in ("now", "after a restart"):
        assert station.version() == 1
        verdicts = sorted(each.verdict for each in station.inspect(TRAY).predictions)
        assert verdicts == ["authentic"] * 3 + ["counterfeit"]
        station.restart()


def assert_refused(station, cause):
    with pytest.raises(HerbxError, match=cause):
        station.updater.check()
    assert not station.models.slots.path(V2.sha256).exists()
    assert_still_serving_v1(station)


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


def test_look_that_finds_no_news_rewrites_no_metadata(station):
    """It holds python-tuf to the private method that `Signed` overrides."""

    def inodes():
        files = (station.folder / "trust").rglob("*.json")
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}

    before = inodes()
    station.updater.check()
    assert inodes() == before != {}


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


def test_unapproved_bundle_is_refused_even_in_a_signed_plan(fleet, station):
    add_version(fleet.registry, V2)
    assert fleet.http.get(V2_URL).status_code == 404
    repository = fleet.registry.published().repository
    repository.publish(plan_for(V2))
    serve(fleet, repository.files | {bundle_target(V2.sha256): V2.content})
    assert_refused(station, "not approved")


@pytest.mark.parametrize(
    ("role", "cause"), [("targets", "targets was signed by 0/1 keys"), ("plan", "not approved")]
)
def test_bundle_signed_by_the_online_key_alone_is_refused(fleet, station, role, cause):
    repository = fleet.registry.published().repository
    target = TargetFile.from_data(bundle_target(V2.sha256), V2.content)
    target.unrecognized_fields["custom"] = {"name": "red", "sha256": V2.sha256, "version": 2}

    def add_target():
        metadata = Metadata.from_bytes(repository.files[f"{role}.json"])
        metadata.signed.targets[target.path] = target
        metadata.signed.version += role == "targets"
        metadata.sign(repository.signer("online"))
        repository.files[f"{role}.json"] = metadata.to_bytes()

    add_target()
    repository.publish(plan_for(V2))
    if role == "plan":
        add_target()
    serve(fleet, repository.files | {target.path: V2.content})
    assert_refused(station, cause)


def test_plan_cannot_pass_one_herbs_model_off_as_anothers(fleet, station):
    other = colour_bundle("other herb")
    approved(fleet.registry, other)
    repository = fleet.registry.published().repository
    repository.publish(plan_for(other))
    serve(fleet, repository.files)
    assert_refused(station, "not approved")


@pytest.mark.parametrize("only", [None, PLAN_TARGET, "plan.json"])
def test_replayed_plan_is_refused(fleet, station, only):
    fleet.release(V2)
    recorded = fleet.registry.published().stored
    rollouts.steer(fleet.cloud, "red", "roll back", "operator")
    if only is None:
        station.updater.check()
        station.restart()
    serve(fleet, {only: recorded[only]} if only else recorded)
    assert_refused(station, "must be >=|does not verify|longer than")


def test_expired_metadata_is_refused(fleet, station):
    fleet.registry.clock = lambda: datetime.now(timezone.utc) - timedelta(days=8)
    fleet.release(V2)
    assert_refused(station, "expired")


def test_old_news_under_an_old_date_is_shown_as_stale_by_a_new_station(fleet, monkeypatch):
    then = datetime.now(timezone.utc) - timedelta(days=30)
    fleet.registry.clock = lambda: then
    fleet.release(V1)
    monkeypatch.setattr("herbx_edge.updates.trust.parsedate_to_datetime", lambda _: then)
    (station := fleet.station()).updater.check()
    assert "30 days old" in str(station.models.news.warning())
    assert station.models.status().news_signed_at == then.replace(microsecond=0)


def test_news_that_a_station_has_outlived_is_refused_whatever_the_date(fleet, station, monkeypatch):
    assert station.models.news.warning() is None
    later = SimpleNamespace(monotonic=lambda: time.monotonic() + 8 * 86_400)
    monkeypatch.setattr(news, "time", later)
    for _ in ("now", "after a restart"):
        with pytest.raises(RefusedError, match="has expired"):
            station.updater.check()
        assert "8 days old" in str(station.models.news.warning())
        station.restart()
    fleet.release(V2)
    station.update_to(2)
    assert station.models.news.warning() is None


def test_another_fleets_key_is_refused(fleet, station, tmp_path):
    with Fleet(tmp_path / "other") as other:
        other.release(V2)
        station.identity.http = other.http
        assert_refused(station, "signed by 0/1 keys")
        other.registry.rotate("root", "operator", PASSPHRASE, PASSPHRASE)
        assert_refused(station, "root was signed by 0/1 keys")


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


@pytest.mark.parametrize("year", [1970, 2099])
def test_wrong_clock_neither_strands_a_station_nor_admits_expired_metadata(
    fleet, station, monkeypatch, year
):
    wrong = SimpleNamespace(now=lambda zone: datetime(year, 1, 1, tzinfo=zone))
    monkeypatch.setattr(
        trusted_metadata_set, "datetime", SimpleNamespace(datetime=wrong, timezone=timezone)
    )
    fleet.release(V2)
    station.update_to(2)
    fleet.registry.clock = lambda: datetime.now(timezone.utc) - timedelta(days=8)
    fleet.release(V3)
    with pytest.raises(RefusedError, match="expired"):
        station.updater.check()


def test_station_follows_rotated_keys_and_refuses_the_old_ones(fleet, station):
    stolen = fleet.registry.published().repository
    stolen.publish(plan_for(V1))
    for role in ("online", "approval", "root"):
        fleet.registry.rotate(role, "operator", PASSPHRASE, PASSPHRASE)
    fleet.release(V2)
    station.update_to(2)
    assert len(list(fleet.cloud.folder.glob("keys/release/*"))) == 3
    serve(fleet, stolen.files)
    with pytest.raises(RefusedError, match="signed by 0/1 keys"):
        station.updater.check()
    assert station.version() == 2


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
