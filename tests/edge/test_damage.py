"""A damaged or emptied file never stops inspection, and never goes unnoticed."""

import random
import shutil
import sqlite3
from contextlib import closing, suppress
from itertools import product

import pytest

from herbx_base.errors import UnavailableError
from herbx_edge import doctor
from herbx_edge.home import STORE_FILES
from herbx_edge.inspection.teaching import Teaching
from herbx_edge.inspection.upkeep import Upkeep
from herbx_edge.storage import store_file
from herbx_edge.uplink.outbox import Outbox
from herbx_protocol import lot_events as events
from herbx_protocol.receipts import Receipt, Receipts
from tests.edge.calls import open_lot
from tests.support import records
from tests.support.agents import jpeg
from tests.support.books import Bench
from tests.support.bundles import tray
from tests.support.services import wait_for

PAGE = 4096


def zero_page(path, number=0):
    with path.open("r+b") as file:
        file.seek(number * PAGE)
        file.write(bytes(PAGE))


def zero_page_holding(path, content):
    zero_page(path, path.read_bytes().index(content) // PAGE)


def empty(path):
    path.write_bytes(b"")


def remove(path):
    path.unlink()


def remove_folder(path):
    shutil.rmtree(path.parent)


def queued(outbox):
    return {digest for digest in outbox.unsent() if outbox.content(digest)}


def look_after(bench):
    with closing(Teaching(bench.folder / "teach", bench.outbox, lambda: bench.keys)) as teaching:
        upkeep = Upkeep(bench.book.store, teaching, bench.outbox)
        with suppress(UnavailableError):
            upkeep.step()
        upkeep.step()
        return [warning.code for warning in upkeep.warnings()]


@pytest.mark.parametrize(
    ("name", "spoil"),
    [*product(STORE_FILES, [zero_page, empty, remove]), *product(STORE_FILES[:2], [remove_folder])],
)
def test_a_station_serves_warns_keeps_the_file_and_recovers(home, pins, start, name, spoil):
    api, photo = start(), jpeg(tray(5, 1))
    lot = open_lot(api)
    before = api.post(f"{lot}/trays", content=photo).json()["lot"]
    agent = api.app.state.agent
    taught = agent.teaching.add(agent.frames.take(jpeg(tray(7, 0))), "red", "R-1")
    lots_own = {
        packet.sha256
        for record_id in (before["id"], before["trays"][0]["id"])
        for kind in ("lot", "tray", "crops")
        for packet in agent.station.outbox.held(record_id, kind)
    }
    every = queued(agent.station.outbox)
    start.stop()
    spoil(path := home / name)
    spoiled = path.read_bytes() if path.exists() else b""
    [finding] = (each for each in doctor.examine(home) if each.part == "files")
    assert (finding.state, f"{path} is damaged" in str(finding.detail)) == ("fault", True)

    api = start()
    agent = api.app.state.agent
    warning, *others = api.get("/status").json()["warnings"]
    assert ["only in the cloud" in each for each in others] == [True] * name.startswith("lots")
    assert f"{path.name} was {'damaged' if spoiled else 'emptied'}" in warning
    assert path.name in api.get("/").text
    assert (path.parent / "damaged-1" / path.name).read_bytes() == spoiled
    assert api.get(lot).json() == before
    assert api.get(f"{lot}/report?format=html").is_success
    assert api.get(f"{lot}/seeds/1/1").is_success
    assert api.post(f"{lot}/trays", content=photo).json()["code"] == "lot-tray-repeated"
    assert (agent.teaching.tray(taught.id), bool(agent.teaching.picture(taught.id))) == (taught, 1)
    only_there = name.startswith("outbox") and not spoiled
    wait_for(lambda: queued(agent.station.outbox) >= (lots_own if only_there else every), 15)
    assert queued(agent.station.outbox) <= every
    assert api.post("/trays", content=photo).is_success
    shutil.rmtree(path.parent / "damaged-1")
    assert api.get("/status").json()["warnings"] == others


@pytest.mark.parametrize("name", ["outbox/outbox.db", "lots/lots.sqlite"])
def test_the_tray_that_first_meets_the_damage_is_judged_and_counted_once(
    home, pins, start, name, monkeypatch
):
    monkeypatch.setattr(Upkeep, "step", lambda _: None)  # Or its scrub would be first.
    api = start()
    lot = open_lot(api)
    api.post(f"{lot}/trays", content=jpeg(tray(5, 0))).raise_for_status()
    start.stop()
    with closing(sqlite3.connect(home / name)) as database:
        roots = "SELECT rootpage FROM sqlite_master WHERE name IN ('crops', 'unsent_by_record')"
        [[page]] = database.execute(roots)
    zero_page(home / name, page - 1)
    api = start()
    assert not ((home / name).parent / "damaged-1").exists()
    answer = api.post(f"{lot}/trays", content=jpeg(tray(7, 0, seed=5)))
    assert len(answer.raise_for_status().json()["lot"]["trays"]) == 2
    assert ((home / name).parent / "damaged-1").exists()
    assert api.get(f"{lot}/report").is_success


def test_a_damaged_packet_is_set_aside_and_later_ones_go_on(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        bench.outbox.put_tray(*(first := records.tray(1, frame_bytes=20_000)))
        bench.outbox.put_tray(*records.tray(2, frame_bytes=20_000))
        every = queued(bench.outbox)
        bench.close()
        zero_page_holding(tmp_path / "outbox" / "outbox.db", first[2][9000:9016])
        bench.start()
        assert len(every - queued(bench.outbox)) == 1
        assert [(each.record_id, each.kind) for each in bench.outbox.damaged()] == [
            (first[0].id, "frame")
        ]
        assert look_after(bench) == ["store-was-damaged", "packets-damaged"]
        assert len(every - queued(bench.outbox)) == bench.outbox.backlog().set_aside == 1


def test_a_damaged_packet_of_a_lot_is_queued_again(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        bench.add(bench.open(), 20)
        every, backlog = queued(bench.outbox), bench.outbox.backlog()
        with closing(sqlite3.connect(tmp_path / "outbox" / "outbox.db")) as database, database:
            database.execute("UPDATE contents SET content = x'00'")
        assert not queued(bench.outbox)
        assert look_after(bench) == []
        assert (queued(bench.outbox), bench.outbox.backlog()) == (every, backlog)


@pytest.mark.parametrize("name", ["outbox/outbox.db", "lots/lots.sqlite"])
def test_no_zeroed_page_changes_a_result_or_keeps_a_packet_back(tmp_path, name):
    with closing(Bench(tmp_path / "whole")) as bench:
        failed = bench.act(bench.find(bench.add(bench.open(), 20, 20), 1, 20), events.Closed)
        lots, every = [bench.add(bench.open("L-2"), 30), failed], queued(bench.outbox)
    pages = range((tmp_path / "whole" / name).stat().st_size // PAGE)
    for page in random.Random(0).sample(pages, min(len(pages), 16)):
        folder = shutil.copytree(tmp_path / "whole", tmp_path / str(page))
        zero_page(folder / name, page)
        with closing(Bench(folder, bench.keys, seed=1)) as after:
            look_after(after)
            with suppress(UnavailableError):  # The request that meets the damage is repeated.
                after.book.search()
            assert after.book.search() == lots, page
            assert queued(after.outbox) == every, page
            after.add(lots[0], 10)


def test_lots_that_the_outbox_has_forgotten_outlast_a_zeroed_first_page(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        check, lot = bench.check(), bench.add(bench.open(), 20)
        bench.close()
        shutil.rmtree(tmp_path / "outbox")
        zero_page(tmp_path / "lots" / "lots.sqlite")
        bench.start()
        assert (bench.book.search(), bench.book.checks_for(lot)) == ([lot], [check])


def test_with_no_room_for_its_images_a_mended_file_still_has_every_result(tmp_path, monkeypatch):
    with closing(Bench(tmp_path)) as bench:
        lot = bench.add(bench.open(), 20, 20)
        failed = bench.act(bench.find(lot, 1, 20), events.Closed)
        bench.book.store.database.rows("UPDATE trays SET picture = zeroblob(999999)")
        bench.outbox.put_tray(*(loose := records.tray(crop_bytes=9, frame_bytes=999_999)))
        bench.close()
        connect = sqlite3.connect

        def on_a_small_disk(path, *more, **named):
            database = connect(path, *more, **named)
            if str(path).endswith("rebuilt"):
                database.execute("PRAGMA max_page_count = 100")
            return database

        monkeypatch.setattr(sqlite3, "connect", on_a_small_disk)
        zero_page(tmp_path / "outbox" / "outbox.db")
        bench.start()
        assert {e.header.kind for e in bench.unsent() if e.header.id == loose[0].id} == {
            "tray",
            "crops",
        }
        bench.close()
        remove_folder(tmp_path / "outbox" / "outbox.db")
        zero_page(tmp_path / "lots" / "lots.sqlite")
        bench.start()
        assert bench.book.search() == [failed]


def test_the_outbox_is_refilled_though_the_damaged_file_is_taken_away_first(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        bench.add(bench.open(), 20)
        empty(tmp_path / "outbox" / "outbox.db")
        assert not bench.outbox.unsent()
        shutil.rmtree(tmp_path / "outbox" / "damaged-1")
        assert look_after(bench) == []
        assert {each.header.kind for each in bench.unsent()} == {"lot", "tray", "crops"}
        assert not bench.outbox.file.recoveries_due()


def test_a_spoiled_crop_does_not_keep_its_trays_verdicts_from_the_cloud(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        bench.add(bench.open(), 20)
        bench.book.store.database.rows("UPDATE crops SET crop = x'00' WHERE seed = 1")
        empty(tmp_path / "outbox" / "outbox.db")
        look_after(bench)
        assert {each.header.kind for each in bench.unsent()} == {"lot", "tray"}


@pytest.mark.parametrize("spoil", [empty, remove_folder])
def test_a_file_that_is_emptied_under_a_running_station_is_made_again(tmp_path, spoil):
    with closing(Bench(tmp_path)) as bench:
        lot = bench.open()
        spoil(tmp_path / "lots" / "lots.sqlite")
        assert bench.book.search() == [lot]
        assert look_after(bench) == ["store-was-emptied"]


def test_a_mending_that_was_killed_is_taken_up(tmp_path, monkeypatch):
    with closing(Outbox(tmp_path)) as outbox:
        outbox.put_tray(*records.tray())
        every = queued(outbox)
    zero_page(tmp_path / "outbox.db")
    with pytest.raises(UnavailableError, match="is damaged"):
        Outbox(tmp_path, mends=False)
    for flushes in range(2):
        left = iter(range(flushes))
        with monkeypatch.context() as patch:
            patch.setattr(store_file, "fsync_dir", lambda _, left=left: next(left))
            with pytest.raises(StopIteration):
                Outbox(tmp_path)
    with closing(Outbox(tmp_path)) as outbox:
        assert queued(outbox) == every
    assert [each.name for each in tmp_path.iterdir() if each.is_dir()] == ["damaged-1"]


def test_open_lots_follow_the_models_even_if_the_first_try_meets_damage(start, monkeypatch, caplog):
    tries = []

    def follow_models(_):
        tries.append(True)
        if len(tries) == 1:
            raise UnavailableError("lot-store-failed", path="lots.sqlite", cause="malformed")

    monkeypatch.setattr("herbx_edge.agent._CATCH_UP_EVERY_S", 0.05)
    monkeypatch.setattr("herbx_edge.agent.Station.follow_models", follow_models)
    start()
    wait_for(lambda: len(tries) > 1)
    assert "Traceback" not in caplog.text


def receipt_all(outbox, era):
    outbox.reopen([], era)
    receipts = tuple(Receipt(sha256=digest) for digest in outbox.unsent())
    outbox.settle(Receipts(at=records.AT, receipts=receipts, era=era))


def test_a_mended_outbox_still_has_the_frames_that_a_restore_asks_for(tmp_path):
    with closing(Outbox(tmp_path)) as outbox:
        outbox.put_tray(*records.tray(frame_bytes=20_000))
        every = queued(outbox)
        receipt_all(outbox, "before")
    zero_page(tmp_path / "outbox.db")
    with closing(Outbox(tmp_path)) as outbox:
        outbox.reopen([], "restored")
        assert queued(outbox) == every


def test_what_only_the_lots_hold_is_sent_as_soon_as_a_restore_is_heard_of(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        lot = bench.add(bench.open(), 20)
        receipt_all(bench.outbox, "before")
        look_after(bench)
        empty(tmp_path / "outbox" / "outbox.db")
        bench.outbox.reopen([], "restored")
        look_after(bench)
        assert bench.outbox.held(lot.trays[0].id, "crops")
