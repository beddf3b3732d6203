"""An edit of the station's file is found, and costs no other lot."""

import gc
import shutil
import sqlite3
import weakref
from contextlib import closing

import pytest

from herbx_base.errors import NewerFormatError, RefusedError
from herbx_edge.inspection.lot_store import FORMAT
from herbx_lots.history import TamperedError
from herbx_protocol import lot_events as events


def edit(bench, statement, lot=None):
    path = bench.folder / "lots" / "lots.sqlite"
    with closing(sqlite3.connect(path)) as database, database:
        assert database.execute(statement, {"lot": lot and lot.id}).rowcount


@pytest.fixture
def failed(bench):
    lot = bench.find(bench.add(bench.open(limit=0.02), 20, 20, photo=1), 1, 20)
    return bench.act(lot, events.Closed)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE events SET text = replace(text, 'counterfeit', 'authentic') WHERE lot = :lot",
        "UPDATE events SET text = replace(text, '0.02', '0.5'), signature = NULL WHERE lot = :lot",
        "UPDATE events SET text = x'ff00' WHERE lot = :lot AND number = 2",
        "DELETE FROM events WHERE lot = :lot AND number = 2",
        "DELETE FROM events WHERE lot = :lot AND number > 1",
        "DELETE FROM events WHERE lot = :lot",
        "UPDATE notes SET text = replace(text, 'fail', 'pass') WHERE name = 'lot/' || :lot",
        "DELETE FROM notes WHERE name = 'lot/' || :lot",
    ],
)
def test_an_edited_lot_gives_no_result_and_the_others_go_on(bench, failed, statement, restart):
    other = bench.open("L-2")
    edit(bench, statement, failed)
    if restart:
        bench.restart()
    for read in (lambda: bench.book.lot(failed.id), lambda: bench.book.search("L-1")):
        with pytest.raises(TamperedError):
            read()
    assert bench.book.store.altered(10) == [failed.id]
    assert failed.id[:8] in str(bench.book.store.problem)
    assert [bench.add(other, 10)] == bench.book.search()
    with pytest.raises(RefusedError, match="second person"):
        bench.open(limit=0.02)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE trays SET record = replace(record, 'counterfeit', 'authentic')",
        "UPDATE trays SET picture = x'00'",
        "UPDATE crops SET crop = x'00' WHERE seed = 3",
        "DELETE FROM trays",
    ],
)
def test_an_edited_tray_gives_no_report(bench, failed, statement):
    assert bench.book.report(failed.id, "shed").lot == failed
    edit(bench, statement)
    with pytest.raises(TamperedError):
        bench.book.report(failed.id, "shed")


@pytest.mark.parametrize(
    "statement", ["DELETE FROM lots", "UPDATE lots SET reference = 'x'", "DELETE FROM photos"]
)
def test_an_edited_index_hides_neither_a_first_test_nor_a_counted_photo(bench, failed, statement):
    edit(bench, statement)
    with pytest.raises(RefusedError, match="second person"):
        bench.open(limit=0.02)
    with pytest.raises(RefusedError, match="already counted"):
        bench.add(bench.open("L-2"), 20, 20, photo=1)
    assert bench.book.store.problem.code == "lot-store-edited"


def test_an_edited_check_measures_nothing(bench):
    bench.check(missed=90)
    edit(bench, "UPDATE notes SET text = replace(text, ':90', ':0') WHERE name = 'checks'")
    assert bench.add(bench.open(), 300).decision.outcome == "no-finding"


def test_an_older_copy_of_the_file_is_found_by_the_outbox(bench):
    lot, path = bench.open(), bench.folder / "lots" / "lots.sqlite"
    bench.restart()
    older = shutil.copy(path, bench.folder)
    bench.add(lot, 0, 30)
    bench.close()
    shutil.copy(older, path)
    bench.start()
    with pytest.raises(TamperedError):
        bench.book.lot(lot.id)


def test_a_newer_store_is_refused_untouched(bench):
    bench.close()
    with closing(sqlite3.connect(path := bench.folder / "lots" / "lots.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    content = path.read_bytes()
    with pytest.raises(NewerFormatError, match="upgrade Herb-X"):
        bench.start()
    assert (path.read_bytes(), list(path.parent.glob("[!.]*"))) == (content, [path])


def test_ended_lots_leave_memory_and_open_ones_stay(bench):
    store = bench.book.store
    still_open = weakref.ref(store.history(bench.open("open").id))
    lots = [bench.act(bench.add(bench.open(f"L-{n}"), 20), events.Closed) for n in range(10)]
    ended = [weakref.ref(store.history(each.id)) for each in lots]
    gc.collect()
    assert still_open() is not None
    assert [each() is not None for each in ended] == [False] * 6 + [True] * 4
    assert [store.lot(each.id) for each in lots] == lots
