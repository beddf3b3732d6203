"""The cloud expires only the frames that it is told to, and deletes only what nothing names."""

import json
from datetime import timedelta

import pytest
from sqlalchemy import update
from typer.testing import CliRunner

from herbx.cli.main import app
from herbx_base.errors import UnavailableError
from herbx_cloud import backup, retention
from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.devices import list_trays
from herbx_cloud.ingest import storing
from herbx_cloud.lots.report import report
from herbx_cloud.retention import tidy
from herbx_protocol.packets import frame_packets
from herbx_protocol.verdicts import Box
from herbx_store import packs, sweeping
from herbx_store.schema.base import now
from herbx_store.schema.pool import labels
from herbx_store.schema.records import trays
from herbx_store.snapshots import Example, Snapshot
from herbx_store.store import Store
from tests.cloud.databases import both_stacks
from tests.support.cloud import PASSPHRASE, serving
from tests.support.records import packets_of, tray
from tests.support.services import wait_for


@pytest.fixture
def on_day(monkeypatch):
    """Sets the cloud's clock, in days from now."""
    start = now()

    def set_clock(day):
        for module in (storing, retention, sweeping):
            monkeypatch.setattr(module, "now", lambda: start + timedelta(days=day))

    set_clock(0)
    return set_clock


@pytest.fixture
def send_on(station, on_day):
    def send(days, first=0):
        """A loose tray on each day. Returns their ids."""
        sent = [tray(first + n, crop_bytes=9, frame_bytes=99) for n in range(len(days))]
        for day, each in zip(days, sent, strict=True):
            on_day(day)
            station.send(packets_of(*each))
        return [record.id for record, *_ in sent]

    return send


def expired(cloud):
    return {each["id"] for each in list_trays(cloud.store) if each["frame_expired"]}


def stored(store):
    return {*store.objects.keys("packs/")}


def sweep_on(store, on_day, days):
    for day in days:
        on_day(day)
        swept = sweeping.sweep(store)
    return swept


@both_stacks
def test_old_frames_expire_only_by_the_setting_and_stay_expired_when_resent(cloud, send_on, on_day):
    ids, before = send_on(range(5)), stored(cloud.store)
    on_day(4.1)
    assert tidy(cloud.store, None) == (0, 0, 0, 0)
    assert tidy(cloud.store, 3, dry_run=True) == (2, 198, 0, 0)
    assert (expired(cloud), stored(cloud.store)) == (set(), before)
    assert tidy(cloud.store, 3) == (2, 198, 2, 0)
    send_on([5])
    assert (expired(cloud), len(stored(cloud.store))) == ({*ids[:2]}, len(before) - 2)
    with pytest.raises(packs.ExpiredError):
        packs.read_frame(cloud.store, ids[0])
    assert packs.read_crop(cloud.store, ids[0], 0)
    assert packs.damaged_packs(cloud.store) == {}


@pytest.mark.parametrize("days", [(0, 1, 740), (0, 740, 1), (0, 1, 2, 3, 4, -740, 4)])
def test_a_wrong_clock_expires_nothing_early(cloud, send_on, on_day, days):
    ids = send_on(days)
    for day in (days[-1], 741):
        on_day(day)
        tidy(cloud.store, 3)
    assert expired(cloud) == ({*ids[:2]} if len(days) > 3 else set())


@both_stacks
def test_frames_stay_for_labels_and_for_lots_that_are_open_or_failed(
    cloud, station, send_on, on_day
):
    lots = [station.lot(seed, reference=f"L-{seed}").add(20, 0) for seed in range(4)]
    passed, tested, failed, _ = lots
    failed.add(0, 20).find(2, 20)
    for lot in (passed, tested, failed):
        lot.close()
    for lot in lots:
        station.upload(lot)
        for record, _ in lot.trays:
            station.send(frame_packets(record.id, record.id.encode()))
    labelled, *_ = send_on((0, 1), first=100)
    with cloud.store.write() as connection:
        connection.execute(update(trays).where(trays.c.lot_id.is_not(None)).values(sequence=0))
        for scope, target in ("photo", labelled), ("lot", tested.history.id):
            label = {"scope": scope, "target": target, "label": "fake", "random_pick": False}
            connection.execute(labels.insert().values(batch_id=1, **label))
    on_day(9)
    tidy(cloud.store, 1)
    assert expired(cloud) == {passed.trays[0][0].id}
    assert b"Its photo has expired" in report(cloud, passed.history.id).render("html")


def test_a_pack_stays_while_any_frame_in_it_does(cloud, station, send_on, on_day):
    together = tray(0), tray(50)
    station.send([packet for each in together for packet in packets_of(*each)])
    send_on([1], first=1)
    on_day(9)
    assert tidy(cloud.store, 1) == (1, 50_000, 0, 0)
    assert packs.read_frame(cloud.store, together[1][0].id) == together[1][2]


@both_stacks
def test_an_orphan_goes_after_a_week_of_sweeps_unless_a_snapshot_names_it(cloud, send_on, on_day):
    store = cloud.store
    send_on([0])
    [place] = packs.store_pack(store, [b"in a snapshot"])
    example = Example("id", "a", "train", "g", "g", None, True, Box(0, 0, 1, 1), place)
    Snapshot("name", ("a",), "a", False, False, [example], store.objects).save()
    store.objects.put("packs/ab/notes.txt", b"someone's")
    named = stored(store)
    packs.store_pack(store, [b"orphan"])
    assert sweep_on(store, on_day, [0, 0, 740, 1, 2, 3, 4, 5]) == (0, 1)
    assert (sweep_on(store, on_day, [6]), stored(store)) == ((1, 0), named)


def test_a_store_that_lists_in_another_order_loses_nothing(cloud, send_on, on_day, monkeypatch):
    send_on(range(3))
    keys = cloud.store.objects.keys
    monkeypatch.setattr(cloud.store.objects, "keys", lambda at: sorted(keys(at), reverse=True))
    assert sweeping.unnamed(cloud.store) == []


def test_the_service_tidies_daily_by_the_setting(cloud, send_on, on_day, monkeypatch):
    cloud.settings = cloud.settings.model_copy(update={"keep_frames_days": 1})
    ids = send_on(range(2))
    on_day(9)
    monkeypatch.setattr(retention, "_FIRST_AFTER_S", 0)
    with serving(cloud):
        wait_for(lambda: expired(cloud) == {ids[0]})


def test_what_a_killed_write_left_is_collected(cloud, send_on, on_day):
    send_on([0])
    left = (cloud.folder / "objects" / min(stored(cloud.store))).with_name(".0123.pending")
    left.touch()
    assert (sweep_on(cloud.store, on_day, range(8)), left.exists()) == ((1, 0), False)


def test_two_databases_on_one_store_do_not_take_each_others_images(
    cloud, send_on, on_day, tmp_path
):
    other = Store(Store.in_folder(tmp_path / "other").engine.url, cloud.store.objects)
    send_on([0])
    for day in range(9):
        assert [sweep_on(each, on_day, [day]).deleted for each in (other, cloud.store)] == [0, 0]


@both_stacks
@pytest.mark.parametrize("moment", ["before the commit", "after the rows are read"])
def test_an_orphan_that_is_sent_again_as_it_is_swept_is_not_lost(cloud, station, on_day, moment):
    record, _, frame = sent = tray(specimens=0, frame_bytes=99)
    packs.store_pack(cloud.store, [frame])
    sweep_on(cloud.store, on_day, range(7))
    on_day(7)

    def then(work, next_work):
        return lambda *given: (work(*given), next_work())[0]

    def send():
        station.send(packets_of(*sent))

    with pytest.MonkeyPatch.context() as patch:
        if moment == "before the commit":
            objects, put = cloud.store.objects, cloud.store.objects.put

            def put_and_sweep(key, content):
                put(key, content)
                if key.startswith("packs/"):
                    assert sweeping.sweep(cloud.store).deleted == 1

            patch.setattr(objects, "put", put_and_sweep)
            with pytest.raises(UnavailableError, match="tidying"):
                send()
        else:
            patch.setattr(sweeping, "unnamed", then(sweeping.unnamed, send))
            assert sweeping.sweep(cloud.store).deleted == 0
    send()
    sweep_on(cloud.store, on_day, range(8, 17))
    assert packs.read_frame(cloud.store, record.id) == frame


def test_a_sweep_that_is_killed_is_finished_by_the_next(cloud, send_on, on_day, monkeypatch):
    send_on(range(3))
    on_day(9)
    with monkeypatch.context() as patch:
        patch.setattr(cloud.store.objects, "delete", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tidy(cloud.store, 1)
    assert (tidy(cloud.store, 1), packs.damaged_packs(cloud.store)) == ((0, 0, 2, 0), {})


def test_a_backup_is_whole_though_frames_expire_while_it_runs(
    cloud, send_on, on_day, tmp_path, monkeypatch
):
    cloud.registry.make_keys(PASSPHRASE)
    ids = send_on([0])
    earlier = backup.back_up(cloud, tmp_path / "backups")
    ids += send_on([1, 2], first=1)
    on_day(9)
    listed, once = cloud.store.objects.keys, [lambda: tidy(cloud.store, 1)]

    def keys_and_then_expiry(prefix=""):
        found = [*listed(prefix)]
        if not prefix and once:
            once.pop()()
        return iter(found)

    monkeypatch.setattr(cloud.store.objects, "keys", keys_and_then_expiry)
    later = backup.back_up(cloud, tmp_path / "backups")
    for dated, gone in (earlier, set()), (later, {*ids[:2]}):
        backup.restore(dated, home := tmp_path / dated.name)
        restored = Cloud.open(home)
        assert (expired(restored), packs.damaged_packs(restored.store)) == (gone, {})
    assert stored(restored.store) == stored(cloud.store)
    with pytest.raises(UnavailableError, match="on hold"):
        tidy(restored.store, 1)


def test_the_command_tries_a_setting_only_in_a_dry_run(cloud, send_on, on_day):
    def herbx(*words):
        return CliRunner().invoke(app, ["cloud", "tidy", *words])

    send_on(range(3))
    on_day(9)
    tried = json.loads(herbx("--dry-run", "--keep-frames-days", "1", "--json").stdout)
    assert (tried["expired_frames"], tried["expired_bytes"]) == (2, 198)
    assert "kept for good" in herbx().stdout
    assert herbx("--keep-frames-days", "1").exit_code == 2
    assert expired(cloud) == set()
