"""A station drops old images and lots that the cloud holds, and nothing that it alone has."""

import sqlite3
from datetime import timedelta

import pytest

from herbx_base.errors import RefusedError
from herbx_edge.inspection import retention
from herbx_edge.inspection.lot_index import Place
from herbx_edge.inspection.retention import Retention
from herbx_lots.report.evidence import Evidence
from herbx_protocol import lot_events as events
from herbx_protocol.receipts import Gap, Receipt, Receipts
from tests.edge.calls import LOT, ok
from tests.support import records
from tests.support.agents import SIGNED, jpeg
from tests.support.bundles import tray
from tests.support.lots import TWO, pieces
from tests.support.records import AT
from tests.support.services import wait_for


@pytest.fixture(autouse=True)
def none_is_too_new(monkeypatch):
    monkeypatch.setattr(retention, "NEWEST_KEPT", 0)


def a_day(store, outbox, day, station_day=None, but=(), refusal=None, lone=False):
    """The cloud answers on its `day`, and then the station looks for what it can drop.

    Unless it is `lone`, the station has had receipts on every day up to it.
    """
    if not lone:
        store.database.rows("UPDATE today SET day = max(day, ?)", day - 1)
    outbox.put_tray(*records.tray(day, crop_bytes=9, frame_bytes=0))
    answers = [Receipt(sha256=h, refusal=refusal) for h in outbox.unsent() if h not in but]
    outbox.settle(Receipts(at=AT + timedelta(days=day), receipts=answers))
    now = AT + timedelta(days=day if station_day is None else station_day)
    Retention(store, outbox, now.timestamp).step()


def closed_lot(bench, reference="L-1", frame=b"frame", crop_bytes=8, limit=0.05):
    lot = bench.open(reference, limit=limit)
    made, prints, photo = bench.tray(pieces(20, 0), lot=lot.id, sack=1)
    crops = [bench.rng.randbytes(crop_bytes) for _ in made.crops]
    made = Evidence(made.record, made.picture, crops, made.heatmaps)
    return bench.act(bench.book.add_tray(made, prints, frame, photo), events.Closed)


def has_images(bench, lot):
    return bool(bench.book.evidence(lot.id, 1).crops)


def test_images_go_only_when_both_clocks_say_that_they_are_old(bench):
    lot, station = closed_lot(bench), (bench.book.store, bench.outbox)
    for day, station_day in [(0, 0), (89, 89), (90, 740), (740, 89)]:
        a_day(*station, day, station_day)
        assert has_images(bench, lot)
    a_day(*station, 741, 91)
    bench.restart()
    assert (has_images(bench, lot), bench.book.lot(lot.id)) == (False, lot)
    assert bench.book.store.problem is None


def test_a_jump_of_a_clock_that_both_share_is_one_day(bench):
    lot = closed_lot(bench)
    for day in (0, 740, 741, 742):
        a_day(bench.book.store, bench.outbox, day, lone=True)
    assert has_images(bench, lot)


def test_days_with_receipts_are_counted(bench):
    bench.outbox.settings = bench.outbox.settings.model_copy(update={"keep_images_days": 3})
    lot, kept = closed_lot(bench), []
    for day in (0, 1, 4, 4, 5, 6):
        a_day(bench.book.store, bench.outbox, day, lone=True)
        kept.append(has_images(bench, lot))
    assert kept == [True] * 5 + [False]


def test_what_only_the_station_has_stays(bench):
    station = bench.book.store, bench.outbox
    refused = closed_lot(bench, "refused")
    a_day(*station, 0, refusal="no")
    unsent = closed_lot(bench, "unsent")
    frame = bench.outbox.unsent()[-1:]
    frameless, still_open = closed_lot(bench, "frameless", None), bench.add(bench.open("open"), 9)
    bench.check()
    for day in (1, 999, 1000, 1001):
        a_day(*station, day, but=frame)
    assert all(has_images(bench, lot) for lot in (refused, unsent, still_open))
    assert all(bench.book.checks.pieces(each) for each in bench.book.checks.trays())
    assert (has_images(bench, frameless), bench.book.picture(frameless.id, 1)) == (0, b"picture")


def test_what_a_damaged_outbox_has_left_of_a_tray_does_not_pass_for_all(bench):
    lot = closed_lot(bench, crop_bytes=30_000)
    with bench.outbox._db.transaction() as database:
        database.execute("DELETE FROM packets WHERE number = 12")
    bench.outbox.file.note(sqlite3.DatabaseError())
    for day in (0, 99):
        a_day(bench.book.store, bench.outbox, day)
    assert has_images(bench, lot)


def test_the_newest_trays_keep_their_images(bench, monkeypatch):
    monkeypatch.setattr(retention, "NEWEST_KEPT", 1)
    lots = closed_lot(bench), closed_lot(bench, "L-2")
    for day in (0, 99):
        a_day(bench.book.store, bench.outbox, day)
    assert [has_images(bench, lot) for lot in lots] == [False, True]


@pytest.mark.parametrize("era", [None, "after"])
def test_a_tray_that_a_restore_undid_is_sent_again_and_not_dropped(bench, era):
    lot, station = closed_lot(bench), (bench.book.store, bench.outbox)
    bench.outbox.reopen([], era and "before")
    for day in range(0, 34, 2):
        a_day(*station, day)
    bench.outbox.reopen([Gap(start=AT - timedelta(days=1), end=AT + timedelta(days=1))], era)
    a_day(*station, 91)
    assert has_images(bench, lot)
    assert ("crops", lot.trays[0].id) in {(p.header.kind, p.header.id) for p in bench.unsent()}


def test_the_room_of_old_images_is_used_again(bench):
    pages = []
    for month in range(12):
        closed_lot(bench, f"L-{month}", crop_bytes=30_000)
        a_day(bench.book.store, bench.outbox, 31 * month)
        pages.append(bench.book.store.database.value("PRAGMA page_count"))
    a_months_images = 20 * 30_000 / 4096
    assert pages[2] - pages[1] > a_months_images > 3 * (pages[-1] - pages[4])


def is_kept(bench, lot):
    return bench.book.store.index.has(lot.id)


def failed_lot(bench, reference):
    lot = bench.add(bench.open(reference, limit=0.02), 0, 20)
    tray_id = lot.trays[0].id
    bench.outbox.put_tray(*records.tray(id=tray_id))  # Its frame.
    return bench.act(bench.find(lot, 1, 20), events.Closed)


def test_an_old_lot_goes_only_when_the_cloud_has_said_again_that_it_holds_it(bench):
    lot, station = closed_lot(bench, limit=0.5), (bench.book.store, bench.outbox)
    for day in (*range(0, 34, 2), 365, 367):
        a_day(*station, day)
    asked = bench.outbox.unsent()
    assert [each.record for each in bench.unsent()] == bench.book.history(lot.id).events
    a_day(*station, 368, but=asked[:1])
    assert is_kept(bench, lot)
    a_day(*station, 369)
    bench.restart()
    for table in ("lots", "photos", "events", "trays", "crops", "ended", "receipted", "past"):
        assert not bench.book.store.database.rows(f"SELECT * FROM {table}")
    assert (bench.open("L-1").retest_of, bench.book.store.problem) == (None, None)


def test_a_restored_cloud_is_given_the_verdicts_again_before_their_lot_goes(bench):
    lot, station = closed_lot(bench), (bench.book.store, bench.outbox)
    bench.outbox.reopen([], "before")
    for day in (*range(0, 34, 2), 100):
        a_day(*station, day)
    sent = bench.book.store.trays.record(Place(lot.id, 1))
    bench.outbox.reopen([], "after")
    a_day(*station, 367)
    assert bench.unsent()[-1].record == sent
    a_day(*station, 368, but=bench.outbox.unsent()[-1:])
    assert is_kept(bench, lot)
    a_day(*station, 369)
    assert not is_kept(bench, lot)


def test_a_restored_cloud_is_soon_given_a_lot_whose_images_are_gone_and_only_once(bench):
    lot, station = failed_lot(bench, "F-1"), (bench.book.store, bench.outbox)
    bench.outbox.reopen([], "before")
    for day in (*range(0, 34, 2), 100):
        a_day(*station, day)
    assert not has_images(bench, lot)
    bench.outbox.reopen([], "after")
    a_day(*station, 101)
    assert {each.header.id for each in bench.unsent()} == {lot.id, lot.trays[0].id}
    for day in range(102, 136, 2):
        a_day(*station, day)
        assert not bench.outbox.unsent()
    assert (is_kept(bench, lot), bench.outbox.last_event(lot.id)) == (True, None)


def test_an_upgrade_sends_no_old_lot_again_until_there_is_a_restore(bench):
    lot, station = failed_lot(bench, "F-1"), (bench.book.store, bench.outbox)
    for day in (*range(0, 34, 2), 100):
        a_day(*station, day)
    bench.outbox.reopen([], "first")
    a_day(*station, 101)
    assert not bench.outbox.unsent()
    bench.outbox.reopen([Gap(start=AT, end=AT)], "second")
    a_day(*station, 102)
    assert {each.header.id for each in bench.unsent()} == {lot.id, lot.trays[0].id}


def test_a_running_station_looks_for_what_it_can_drop(start, monkeypatch):
    looks = []
    monkeypatch.setattr(Retention, "step", lambda *_: looks.append(True))
    start()
    wait_for(lambda: looks)


def test_a_failed_lots_number_demands_a_retest_for_good(bench):
    lot, station = failed_lot(bench, "F-1"), (bench.book.store, bench.outbox)
    for day in (0, 367, 368):
        a_day(*station, day)
    with pytest.raises(RefusedError, match="cloud"):
        bench.book.lot(lot.id)
    with pytest.raises(RefusedError, match="second"):
        bench.open("f-1", limit=0.02)
    retest = bench.add(bench.open("F-1", TWO, limit=None), 20)
    assert (retest.retest_of.id, retest.retest_of.outcome, retest.limit) == (lot.id, "fail", 0.02)
    bench.book.store.database.rows("DELETE FROM past")
    bench.restart()
    assert bench.book.store.problem.code == "lot-store-edited"


def test_a_lot_that_changes_begins_to_age_again_and_its_photo_stays_refused(bench):
    lot, station = closed_lot(bench, limit=0.5), (bench.book.store, bench.outbox)
    [photo] = bench.book.store.database.column("SELECT sha256 FROM photos")
    for day in (0, 300):
        a_day(*station, day)
    bench.act(lot, events.Released, {"by": "Lee", "reason": "Known"})
    for day in (367, 368, 369):
        a_day(*station, day)
    with pytest.raises(RefusedError, match="already counted"):
        bench.add(bench.open("L-2"), 20, photo=int(photo, 16))


def test_an_old_lot_opens_and_reports_and_says_where_its_pictures_are(pins, api):
    lot_id = ok(api.post("/lots", json=LOT))["id"]
    api.post(f"/lots/{lot_id}/trays", content=jpeg(tray(1, 12)))
    found = {"seeds": [{"tray": 1, "seed": n + 1} for n in range(13)], "finding": "counterfeit"}
    assert api.post(f"/lots/{lot_id}/amendments", json=found | SIGNED | {"reason": "r"}).is_success
    closed = api.post(f"/lots/{lot_id}/close", json=SIGNED).json()
    agent = api.app.state.agent
    agent.upkeep.worker.stop()
    for day in (0, 91):
        a_day(agent.station.lots.store, agent.station.outbox, day)
    assert api.get(f"/lots/{lot_id}").json() == closed
    for page in ("/lots/%s/report?format=html", "/screen/lots/%s", "/screen/lots/%s/seeds/1/1"):
        assert "They are in the cloud" in api.get(page % lot_id).text
    assert api.get(f"/lots/{lot_id}/report?format=csv").is_success
    assert len(api.get(f"/lots/{lot_id}/report?format=json").json()["trays"][0]["specimens"]) == 13
    assert api.get(f"/lots/{lot_id}/seeds/1/1").json()["code"] == "pictures-in-cloud"
    assert len(agent.station.lots.store.trays.fingerprint(Place(lot_id, 1))) == 13
