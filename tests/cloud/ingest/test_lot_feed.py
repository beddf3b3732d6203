import tarfile
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import update

from herbx_cloud import backup
from herbx_cloud.cloud import Cloud
from herbx_cloud.console.app import build_console
from herbx_cloud.ingest.lot_rows import catch_up
from herbx_cloud.ingest.recalled_lots import RecalledLots
from herbx_cloud.lots import feed, search
from herbx_store.restores import lift_hold
from herbx_store.schema.base import now
from herbx_store.schema.records import lots
from tests.cloud.databases import both_databases
from tests.support.console import client
from tests.support.lots import JUDGE, TWO
from tests.support.records import MODEL
from tests.support.releases import PASSPHRASE


@both_databases
def test_each_change_is_read_once_and_amendments_are_marked(cloud, station):
    station.upload(lot := station.lot().add(20, 20))
    station.upload(lot.find(1, 20))
    station.upload(lot)  # Sent again.
    station.upload(lot.void(1, **TWO))
    station.upload(lot.add(20, 0))
    http, answer, read = client(build_console(cloud), "viewer"), {"cursor": "0", "more": True}, []
    while answer["more"]:
        answer = http.get(f"/api/lots/changes?limit=3&cursor={answer['cursor']}").json()
        read += answer["changes"]
    assert [each["amended"] for each in read] == [False, True, True, False]
    assert [each["lot"]["outcome"] == "fail" for each in read] == [True, True, False, False]
    assert [len(each["new_findings"]) for each in read] == [0, 20, 0, 0]
    assert [len(each["new_reversals"]) for each in read] == [0, 0, 1, 0]
    last = feed.read(cloud.store, answer["cursor"])
    assert (last.changes, last.cursor, last.rewound) == ([], answer["cursor"], False)
    assert http.get("/api/lots/changes?cursor=17").status_code in (400, 422)


@pytest.mark.parametrize("cloud", ["postgresql"], indirect=True)
def test_a_change_that_commits_late_is_not_passed_over(cloud, station):
    slow, quick = station.lot(1), station.lot(2)
    with cloud.store.write() as connection:
        feed.record(connection, [(slow.history.record, "Incheon", now())])
        station.upload(quick)
        first = feed.read(cloud.store)
    second = feed.read(cloud.store, first.cursor)
    read = [[each.lot.id for each in answer.changes] for answer in (first, second)]
    assert read == [[quick.history.id], [slow.history.id]]


@both_databases
def test_a_recall_reaches_each_lot_of_its_model_once(cloud, station):
    recalls, other = RecalledLots(cloud.store), MODEL.model_copy(update={"sha256": "b" * 64})
    station.upload(closed := station.lot(1).add(160).close())
    station.upload(station.lot(2, opened={"judge": JUDGE.model_copy(update={"model": other})}))
    recalls.step()
    before = feed.read(cloud.store)
    assert not any(each.lot.model_recalled for each in before.changes)
    cloud.registry.recall([MODEL.sha256], "operator", "misses roasted ones", PASSPHRASE)
    station.upload(late := station.lot(3).add(160).close())  # From a station that was offline.
    for each in (recalls, recalls, RecalledLots(cloud.store)):
        each.step()
    told = feed.read(cloud.store, before.cursor).changes
    assert [each.lot.id for each in told] == [late.record.id, closed.record.id]
    assert all(each.lot.model_recalled and each.amended for each in told)
    assert told[1].lot.model_copy(update={"model_recalled": False}) == before.changes[0].lot


@pytest.mark.parametrize("cloud", ["postgresql"], indirect=True)
def test_a_recall_reaches_a_lot_that_was_arriving_meanwhile(cloud, station, monkeypatch):
    recalls, record = RecalledLots(cloud.store), feed.record

    def recalled_before_the_commit(*given):
        changes = record(*given)
        cloud.registry.recall([MODEL.sha256], "operator", "misses roasted ones", PASSPHRASE)
        recalls.step()
        return changes

    monkeypatch.setattr(feed, "record", recalled_before_the_commit)
    station.upload(station.lot())
    feed.give_positions(cloud.store)
    recalls.step()
    assert [each.lot.model_recalled for each in feed.read(cloud.store).changes] == [False, True]


def test_a_cursor_that_a_restore_undid_misses_nothing(cloud, station, tmp_path):
    station.upload(station.lot(1))
    early = feed.read(cloud.store).cursor
    backup.back_up(cloud, tmp_path / "backup")
    station.upload(lost := station.lot(2))
    before = feed.read(cloud.store, early)
    backup.restore(tmp_path / "backup", tmp_path / "new")
    station.cloud = restored = Cloud.open(tmp_path / "new")
    with restored.store.write() as connection:
        lift_hold(connection)
    station.upload(new := station.lot(3))  # It takes the lost change's position.
    station.upload(lost)
    after = feed.read(restored.store, before.cursor)
    assert after.rewound
    assert [each.lot.id for each in after.changes] == [new.history.id, lost.history.id]
    assert after.changes[1].id == before.changes[0].id
    assert feed.read(restored.store, early) == after.model_copy(update={"rewound": False})
    assert not feed.read(restored.store, after.cursor).rewound


def test_lots_of_the_first_release_are_in_the_feed(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "formats" / "v1" / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    catch_up(store := Cloud.open(tmp_path / "home").store)
    stored = sorted(each.record.id for each in search.search(store, search.Search()).lots)
    assert sorted(each.lot.id for each in feed.read(store).changes) == stored != []


def test_since_finds_an_old_lot_whose_result_changed(cloud, station):
    station.upload(lot := station.lot().add(20, 20))
    station.upload(lot.find(1, 20))
    with cloud.store.write() as connection:
        connection.execute(update(lots).values(received_at=now() - timedelta(days=30)))
    week_ago = now().date() - timedelta(days=7)
    assert search.search(cloud.store, search.Search(since=week_ago)).total == 1
    assert search.search(cloud.store, search.Search(since=week_ago, until=week_ago)).total == 0
