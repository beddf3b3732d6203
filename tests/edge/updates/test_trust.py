import time
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import pytest
from fastapi import Response
from tuf.api.metadata import Metadata, TargetFile
from tuf.ngclient._internal import trusted_metadata_set

from herbx_base.errors import RefusedError
from herbx_cloud.release import rollouts
from herbx_edge.updates import news
from herbx_protocol.plan import (
    METADATA_ROUTE,
    PLAN_TARGET,
    TARGETS_ROUTE,
    ModelPlan,
    Plan,
    bundle_target,
)
from tests.edge.updates.versions import V1, V2, V2_URL, V3, assert_refused
from tests.support.bundles import colour_bundle
from tests.support.cloud import PASSPHRASE
from tests.support.releases import Fleet, add_version, approved


def serve(fleet, files):
    """Answer with these repository files instead of the cloud's own."""
    for name, content in files.items():
        route = TARGETS_ROUTE if "/" in name else METADATA_ROUTE
        fleet.answers[route + name] = lambda request, content=content: Response(content)


def plan_for(bundle):
    return Plan(serial=2**50, models=(ModelPlan(name="red", stable=bundle.sha256),))


def test_look_that_finds_no_news_rewrites_no_metadata(station):
    """It holds python-tuf to the private method that `Signed` overrides."""

    def inodes():
        files = (station.folder / "trust").rglob("*.json")
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}

    before = inodes()
    station.updater.check()
    assert inodes() == before != {}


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
