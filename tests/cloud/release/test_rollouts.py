import sqlite3
import threading
import uuid
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import update

from herbx_base.errors import RefusedError, UnavailableError
from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet import membership
from herbx_cloud.fleet.attention import conditions
from herbx_cloud.fleet.devices import list_devices
from herbx_cloud.release import distribution, rollouts
from herbx_cloud.release.progress import progress as progress_of
from herbx_protocol.manifest import Thresholds
from herbx_registry.registry import Registry
from herbx_registry.rollout.health import Limits
from herbx_registry.rollout.steps import Wave
from herbx_store.schema.base import now
from herbx_store.schema.devices import restores
from herbx_store.schema.records import lots, trays
from tests.support.bundles import colour_bundle, tray
from tests.support.cloud import PASSPHRASE
from tests.support.releases import add_version, approved
from tests.support.services import wait_for

V1, V2, V3 = (colour_bundle(seed=seed) for seed in (1, 2, 3))
WAVES = [Wave(sites=("Busan",)), Wave(share=1)]
LIMITS = {"min_trays": 3, "min_lots": 3, "slowdown": 1000}


@pytest.fixture
def stations(fleet):
    stations = [fleet.station("Busan"), fleet.station("Incheon")]
    fleet.release(V1)
    for station in stations:
        station.update_to(1)
    return stations


def judge_lots(station, frame_rgb, count=3):
    def compared():
        return len(station.models.status().comparisons[0].lots)

    for sha256 in station.models.wanted():
        wait_for(lambda sha256=sha256: station.models.by_hash(sha256))
    before = compared()
    for _ in range(count):
        station.inspect(frame_rgb, uuid.uuid4().hex)
    wait_for(lambda: compared() == before + count)
    station.report()


def step(fleet):
    distribution.ReleaseLoop(fleet.cloud).step()
    return progress_of(fleet.cloud)[0]


def test_model_that_is_bad_only_on_field_photos_is_rolled_back_at_the_canary(fleet, stations):
    canary, other = stations
    thresholds = Thresholds(temperature=1, authentic=0.9, counterfeit=0.9, distance=0.14)
    brittle = colour_bundle(seed=2, thresholds=thresholds)
    studio = tray(6, 2)
    field = studio.copy()
    field[..., 2] = studio[..., 2].clip(0, 215) + 40  # A bluer lamp.

    fleet.release(brittle, WAVES, **LIMITS)
    canary.update_to(2)
    at_home = canary.models.serving()["red"].model.inspect(studio)
    assert "refer" not in {each.verdict for each in at_home.predictions}
    other.updater.check()
    assert list(other.models.wanted()) == [V1.sha256]
    judge_lots(canary, field)

    progress = step(fleet)
    assert (progress.stable, progress.candidate) == (1, None)
    assert "referrals jumped in 3 of 3 lots" in str(progress.halted)
    entry = fleet.registry.ledger()[-1]
    assert (entry.actor, entry.action, entry.version) == ("herbx", "halt and roll back", 2)
    for late, cause in ((None, "halted and rolled back by itself"), (2, "not the one being")):
        move = rollouts.steering(fleet.cloud, "red", "roll back", late)
        with pytest.raises(RefusedError, match=cause):
            rollouts.make(fleet.cloud, move, "operator")
    canary.update_to(1)
    assert not other.models.slots.path(brittle.sha256).exists()


def test_a_revoked_station_can_be_unpinned_but_not_pinned(fleet, stations):
    device, version = rollouts.fleet(fleet.cloud)[0].id, fleet.registry.version("red")
    rollouts.pin(fleet.cloud, version, device[:8], "operator")
    assert fleet.registry.published().track("red").pins == {device: V1.sha256}
    membership.revoke(fleet.cloud.store, device, "stolen")
    rollouts.unpin(fleet.cloud, "red", device, "operator")
    assert fleet.registry.published().track("red").pins == {}
    with pytest.raises(RefusedError, match="has been revoked"):
        rollouts.pin(fleet.cloud, version, device, "operator")


def test_good_model_goes_from_shadow_to_stable_even_through_odd_lots(fleet, stations):
    canary, other = stations
    odd = tray(1, 0, yellows=7)
    fleet.release(V2, [Wave(sites=("Busan",), shadow=True), *WAVES], **LIMITS)
    canary.update_to(1)
    assert step(fleet).wave == 1
    judge_lots(canary, odd)
    assert (canary.version(), step(fleet).wave) == (1, 2)
    with pytest.raises(RefusedError, match="now at wave 2"):
        rollouts.make(fleet.cloud, rollouts.steering(fleet.cloud, "red", "advance", wave=1), "me")
    assert step(fleet).wave == 2
    canary.update_to(2)
    judge_lots(canary, odd)
    assert step(fleet).wave == 3
    assert step(fleet).wave == 3
    other.update_to(2)
    judge_lots(other, odd)
    assert (step(fleet).stable, step(fleet).candidate) == (2, None)


def test_rollout_is_refused_unless_approved_and_readable(fleet, stations):
    with pytest.raises(RefusedError, match="not approved"):
        rollouts.start(fleet.cloud, add_version(fleet.registry, V2), [], Limits(), "operator")
    newer = approved(fleet.registry, V3)
    newer = newer.model_copy(update={"manifest": newer.manifest.model_copy(update={"format": 3})})
    with pytest.raises(RefusedError, match=r"2 stations.*cannot read bundle format 3"):
        rollouts.start(fleet.cloud, newer, [], Limits(), "operator")
    assert step(fleet).stable == 1


def test_loop_announces_each_release_once_and_signs_again_before_expiry(fleet):
    loop = distribution.ReleaseLoop(fleet.cloud)
    assert [loop.step(), loop.step()] == [True, False]
    fleet.release(V1)
    assert [loop.step(), loop.step()] == [True, False]

    station = fleet.station()
    fleet.registry.clock = lambda: now() - timedelta(days=8)
    fleet.release(V2)
    with pytest.raises(RefusedError, match="expired"):
        station.updater.check()
    fleet.registry.clock = now
    [key] = fleet.home.rglob("online-*.pem")
    moved = key.rename(fleet.home / "key")
    with pytest.raises(RefusedError, match="needs the online key"):
        loop.step()
    moved.rename(key)
    assert loop.step()
    station.update_to(2)


def test_loop_waits_for_keys_and_mirrors_each_change_after_announcing_it(tmp_path, monkeypatch):
    cloud, mirrored = Cloud.open(tmp_path), threading.Event()
    monkeypatch.setattr(Registry, "mirror", lambda self: mirrored.set())
    monkeypatch.setattr(distribution, "MIRROR_AFTER_S", 0)
    loop = distribution.ReleaseLoop(cloud)
    assert not loop.step()
    approved(cloud.registry, V1)
    assert (loop.step(), mirrored.is_set()) == (True, False)
    loop.step()
    loop.close()
    assert mirrored.is_set()


def test_restore_publishes_nothing_until_recalls_are_back_and_then_updates_flow(fleet, stations):
    told, offline = stations
    fleet.release(V2)
    for station in stations:
        station.update_to(2)
    with (
        closing(sqlite3.connect(fleet.cloud.folder / "herbx.db")) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        live.backup(backup)
        fleet.registry.recall([V2.sha256], "operator", "misses roasted fakes", PASSPHRASE)
        told.update_to(1)
        backup.backup(live)
    with fleet.cloud.store.write() as connection:
        connection.execute(restores.insert().values(restored_at=now(), backed_up_at=now()))

    assert not distribution.ReleaseLoop(fleet.cloud).step()
    with pytest.raises(UnavailableError, match="503"):
        offline.updater.check()
    with pytest.raises(RefusedError, match="on hold"):
        rollouts.steer(fleet.cloud, "red", "roll back", "operator")

    told.report()
    assert distribution.forgotten_recalls(fleet.cloud) == {V2.sha256}
    [worst, *_] = conditions(fleet.cloud, list_devices(fleet.cloud.store))
    assert "red v2 (synthetic) was recalled, but this cloud does not" in str(worst.troubles[0].said)
    distribution.resume(fleet.cloud, "operator", PASSPHRASE)
    assert not any(e.is_grave for e in conditions(fleet.cloud, [worst.device]))
    with fleet.cloud.store.write() as connection:
        connection.execute(update(restores).values(resumed_at=now()))
    offline.update_to(1)
    fleet.release(V3)
    for station in stations:
        station.update_to(3)


def test_recall_lists_the_lots_that_the_version_judged(fleet):
    first, second = approved(fleet.registry, V1), approved(fleet.registry, V2)
    shared = {"site": "Busan", "model_name": "red", "received_at": now()}
    lot = shared | {
        "revision": 1,
        "device_id": "d",
        "claim": "red",
        "supplier": "",
        "outcome": "pass",
        "record": {},
    }
    with fleet.cloud.store.write() as connection:
        for name, version in {"closed": first, "judged again": second, "other": second}.items():
            row = lot | {"id": name, "reference": name, "model_sha256": version.sha256}
            connection.execute(lots.insert(), row)
        row = {"id": "t", "lot_id": "judged again", "model_sha256": V1.sha256, "specimen_count": 1}
        connection.execute(trays.insert(), shared | row)
    found = rollouts.lots_judged_by(fleet.cloud, first)
    assert {each.reference for each in found} == {"closed", "judged again"}


def test_a_new_plan_is_announced_while_watching_the_rollouts_fails(fleet, monkeypatch):
    fleet.release(V1)
    loop = distribution.ReleaseLoop(fleet.cloud)
    assert loop.step()
    monkeypatch.setattr(loop, "_watch", lambda: 1 / 0)
    fleet.registry.recall([V1.sha256], "operator", "a drill", PASSPHRASE)
    assert loop.step()
    with pytest.raises(ZeroDivisionError):
        loop.step()
