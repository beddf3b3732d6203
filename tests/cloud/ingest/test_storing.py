import random
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from hashlib import sha256

import pytest
from sqlalchemy import event, select
from sqlalchemy.exc import OperationalError

from herbx_base.errors import RefusedError, UnavailableError
from herbx_cloud.fleet import upload_quota
from herbx_cloud.fleet.devices import list_devices, list_set_aside, list_trays, stored_counts
from herbx_cloud.fleet.membership import revoke
from herbx_cloud.ingest.storing import Delivery, ingest
from herbx_protocol import packets
from herbx_store.objects import MissingObjectError
from herbx_store.packs import damaged_packs, read_crop, read_frame
from herbx_store.schema import records
from herbx_store.schema.base import now
from tests.cloud.databases import both_databases
from tests.support.cloud import admit
from tests.support.records import lot, lot_packet, packets_of, tray


def refusals(store, device, contents):
    answer = ingest(store, [Delivery(device, content) for content in contents])[device]
    by_hash = {receipt.sha256: receipt.refusal for receipt in answer.receipts}
    return [by_hash[sha256(content).hexdigest()] for content in contents]


@both_databases
def test_workers_store_each_record_once_in_any_order_and_however_often_it_comes(store):
    device, rng = admit(store), random.Random(0)
    trays = [tray(seed, specimens=30) for seed in range(6)]
    contents = [content for each in trays for content in packets_of(*each)]
    contents += [lot_packet(lot(revision)) for revision in range(4)]
    contents = rng.sample(contents * 3, 3 * len(contents))
    with ThreadPoolExecutor(3) as workers:
        batches = [contents[first::12] for first in range(12)]
        answers = workers.map(lambda batch: refusals(store, device, batch), batches)
        assert {refusal for answer in answers for refusal in answer} == {None}

    counts = {"lots": 1, "trays": 6, "specimens": 180, "crops": 180, "frames": 6, "set_aside": 0}
    assert stored_counts(store) == counts
    record, crops, frame = trays[2]
    assert [read_crop(store, record.id, position) for position in range(30)] == crops
    assert read_frame(store, record.id) == frame
    with store.read() as connection:
        assert connection.scalar(select(records.lots.c.record)) == lot(3).model_dump(mode="json")
        row = connection.execute(select(records.trays).filter_by(id=record.id)).one()
        seeds = select(records.specimens).filter_by(tray_id=record.id).order_by("position")
        shares = [seed.probabilities for seed in connection.execute(seeds)]
    assert (row.device_id, row.site, row.captured_at) == (device, "Incheon", record.captured_at)
    assert shares == [specimen.probabilities for specimen in record.specimens]


@both_databases
def test_bad_packets_are_set_aside_and_block_nobody(store):
    device, (record, crops, _) = admit(store), tray()
    refusals(store, device, packets_of(record, crops, None))
    overlapping = f'{{"kind":"crops","id":"{record.id}","first":1,"lengths":[1]}}\nx'.encode()
    bad = {
        b"": "malformed",
        bytes(200_000): "oversized",
        packets.tray_packets(tray(latency_ms=1)[0])[0]: "conflict",
        packets.tray_packets(tray(1, sequence=2**70)[0])[0]: "cannot be stored",
        packets.tray_packets(tray(2, captured_at="0001-01-01T00:00+09:00")[0])[
            0
        ]: "cannot be stored",
        overlapping: "conflict",
    }
    found = refusals(store, device, [*bad, *packets_of(*tray(3))])
    assert [refusal and refusal.partition(":")[0] for refusal in found] == [
        *bad.values(),
        *[None] * 4,
    ]
    assert {packet["reason"] for packet in list_set_aside(store)} == set(found) - {None}
    assert stored_counts(store)["trays"] == 2
    assert read_crop(store, record.id, 1) == crops[1]


@both_databases
def test_a_tray_that_comes_again_in_other_packets_is_stored_once(store, monkeypatch):
    device, (record, crops, _) = admit(store), tray(specimens=60)
    with monkeypatch.context() as first_release:
        first_release.setattr(packets, "_IMAGE_BYTES", 127_000)
        new, *large = packets_of(record, crops, None)
    old = new.partition(b"\n")[0] + b"\n"
    old += zlib.compress(record.model_dump_json(exclude_none=True).encode())
    assert (old != new, len(large)) == (True, 3)
    assert refusals(store, device, [old, large[1]]) == [None, None]
    for _ in range(2):
        assert set(refusals(store, device, [*packets_of(record, crops, None), large[2]])) == {None}
    assert [read_crop(store, record.id, position) for position in range(60)] == crops
    assert [stored_counts(store)[each] for each in ("trays", "specimens", "crops")] == [1, 60, 60]


@both_databases
def test_a_record_is_finished_by_its_own_site_alone(store):
    first, second, *_ = packets_of(*tray())
    assert refusals(store, admit(store), [first, lot_packet(lot())]) == [None, None]
    foreign = refusals(store, admit(store, "Busan"), [second, lot_packet(lot(9))])
    assert foreign == ["conflict: this record belongs to another site"] * 2
    assert refusals(store, admit(store), [first, second]) == [None, None]
    assert stored_counts(store)["set_aside"] == 1


@both_databases
def test_a_station_restored_from_a_backup_collides_with_nothing(store):
    device = admit(store)
    before = [lot_packet(lot(1)), *packets_of(*tray(1, sequence=7))]
    after = [lot_packet(lot(1, reference="L-2")), *packets_of(*tray(2, sequence=7))]
    assert set(refusals(store, device, before) + refusals(store, device, after)) == {None}
    with store.read() as connection:
        assert len(connection.execute(select(records.lot_revisions)).all()) == 2
    assert stored_counts(store)["trays"] == 2


@both_databases
def test_strangers_and_revoked_devices_get_no_receipt(store):
    revoked, [content, *_] = revoke(store, admit(store), ""), packets_of(*tray())
    assert ingest(store, [Delivery(revoked, content), Delivery("stranger", content)]) == {}
    assert set(stored_counts(store).values()) == {0}


@both_databases
def test_a_station_past_its_daily_limit_waits_alone_and_loses_nothing(store, monkeypatch):
    def answered(device, contents):
        return device in ingest(store, [Delivery(device, each) for each in contents], 400_000)

    today = now()
    monkeypatch.setattr(upload_quota, "now", lambda: today)
    busy, garbled, quiet = admit(store), admit(store), admit(store)
    sent = [answered(busy, packets_of(*tray(seed, frame_bytes=200_000))) for seed in (0, 0, 1, 2)]
    assert sent == [True, True, True, False]  # A repeat adds nothing.
    assert [answered(garbled, [b"%d" % n for n in range(100)]) for _ in "12"] == [True, False]
    assert answered(quiet, packets_of(*tray(3, frame_bytes=200_000)))
    today += timedelta(days=1)
    assert answered(busy, packets_of(*tray(2, frame_bytes=200_000)))
    assert stored_counts(store)["frames"] == 4
    assert 218_000 < list_devices(store, only=busy)[0].added_today_bytes < 230_000
    assert [each["sequence"] for each in list_trays(store, last=1)] == [2]


def test_records_that_inflate_are_not_all_held_at_once(store, monkeypatch):
    def padded(seed):
        line, _, body = packets.tray_packets(tray(seed)[0])[0].partition(b"\n")
        text = zlib.decompress(body)[:-1] + b',"later":"%s"}' % (b"x" * 500_000)
        return line + b"\n" + zlib.compress(text)

    monkeypatch.setattr("herbx_cloud.ingest.storing._AT_ONCE_BYTES", 1_000_000)
    device, contents = admit(store), list(map(padded, range(40)))
    tracemalloc.start()
    try:
        assert refusals(store, device, contents) == [None] * 40
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert list_devices(store)[0].added_today_bytes > 20_000_000


@both_databases
def test_a_failed_commit_gives_no_receipt_and_the_repeat_is_stored(store):
    device, contents = admit(store), packets_of(*tray())

    def fail(_connection):
        raise OperationalError("COMMIT", None, OSError("disk full"))

    event.listen(store.engine, "commit", fail, once=True)
    with pytest.raises(UnavailableError, match="disk full"):
        refusals(store, device, contents)
    assert set(stored_counts(store).values()) == {0}
    assert set(refusals(store, device, contents)) == {None}
    assert stored_counts(store)["frames"] == 1


def test_a_partial_frame_or_a_damaged_pack_is_never_served(store):
    record, crops, frame = tray()
    refusals(store, admit(store), packets_of(record, crops, frame)[:-1])
    with pytest.raises(MissingObjectError):
        read_frame(store, record.id)
    assert damaged_packs(store) == {}
    for key in list(store.objects.keys()):
        store.objects.put(key, b"?" + store.objects.get(key)[1:])
    with pytest.raises(RefusedError, match="damaged"):
        read_crop(store, record.id, 0)
    assert len(damaged_packs(store)) == 2
