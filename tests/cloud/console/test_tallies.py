"""A slow figure is kept, and is never shown as current when it is not."""

import threading

import pytest

from herbx_cloud.console import tallies, teach_pages
from herbx_cloud.console.app import build_console
from herbx_cloud.labelling.pool import labels
from herbx_cloud.labelling.pool.class_changes import change_class
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.labelling.pool.revision import revision_of
from herbx_cloud.labelling.pool.undoing import redo, undo
from tests.cloud.databases import both_databases
from tests.support.console import client, text_of
from tests.support.pools import station_lot
from tests.support.services import wait_for

MARK = "being counted again"


@pytest.fixture
def all_slow(monkeypatch):
    monkeypatch.setattr(tallies, "SLOW_S", 0)
    monkeypatch.setattr(tallies, "_LIFE_IN_COSTS", 10**9)


def test_a_quick_figure_is_counted_every_time():
    kept = tallies.Tallies()
    assert [kept.get("", 1, count) for count in (int, str)] == [(0, False), ("", False)]


def test_a_slow_figure_delays_no_page_and_does_not_outlive_its_time(all_slow):
    now, go = [0], threading.Event()
    kept = tallies.Tallies(lambda: now[0])
    assert kept.get("", 1, lambda: "old") == kept.get("", 1, pytest.fail) == ("old", False)
    assert kept.get("", 2, lambda: go.wait() and "new") == ("old", True)
    assert kept.get("", 2, pytest.fail) == ("old", True)
    go.set()
    wait_for(lambda: kept.get("", 2, pytest.fail) == ("new", False))
    now[0] = 10**12
    wait_for(lambda: kept.get("", 2, lambda: "missed") == ("missed", False))


def test_pages_count_once_and_say_when_labels_have_changed_since(cloud, monkeypatch, all_slow):
    surveys, survey = [], teach_pages.survey
    monkeypatch.setattr(teach_pages, "survey", lambda pool: surveys.append(1) or survey(pool))
    pool = Pool.declare(cloud.store, ["red", "green"], None, "herbs")
    _, ids, _ = station_lot(cloud.store, "L-1", reasons=[None] * 3, model="herbs")
    labels.label_specimens(pool, ids, "red", "one")
    http = client(build_console(cloud), "viewer")

    def pages():
        return [text_of(http.get(path)) for path in ("/teach", "/")]

    for teach, first in (pages(), pages()):
        assert "3 pieces" in teach
        assert "Disputed" not in first
        assert MARK not in teach + first
    assert len(surveys) == 1
    labels.label_specimens(pool, ids[:1], "green", "other")
    assert all(MARK in each for each in pages())
    wait_for(lambda: MARK not in "".join(pages()))
    teach, first = pages()
    assert "2 pieces" in teach
    assert "Disputed: 1" in first
    labels.label_specimens(pool, ids[1:], "green", "other")
    assert "Disputed seeds: 3." in text_of(http.get("/review/disagreements"))  # It waits.


@both_databases
def test_the_revision_follows_labels_classes_and_findings_but_not_other_uploads(cloud, station):
    station.upload(lot := station.lot(limit=0.5).add(5, 1))
    pool = Pool.declare(cloud.store, ["herb", "fake"], "herb", lot.record.model.name)

    def changes(act):
        before = revision_of(Pool.open(cloud.store))
        act()
        return revision_of(Pool.open(cloud.store)) != before

    result = labels.lot_label(pool, lot.record.id, "herb", 1)
    assert changes(lambda: labels.record(pool, [result], "lab"))
    assert changes(lambda: undo(pool, "lab"))
    assert changes(lambda: redo(pool, "lab"))
    assert changes(lambda: station.upload(lot.find(1, [1])))
    assert changes(lambda: change_class(pool, "drop", "fake", None, "operator"))
    assert not changes(lambda: station.upload(station.lot(1, reference="Another").add(5)))
