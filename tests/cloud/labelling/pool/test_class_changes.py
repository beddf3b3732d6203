from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from herbx_base.errors import RefusedError
from herbx_cloud.labelling.pool.class_changes import change_class, undo_change
from herbx_cloud.labelling.pool.freezing import freeze, new_labels
from herbx_cloud.labelling.pool.importing import import_folder
from herbx_cloud.labelling.pool.labels import history, label_specimens, lot_label, record
from herbx_cloud.labelling.pool.listing import status
from herbx_cloud.labelling.pool.pools import Pool
from tests.support.pools import class_folders, station_lot


@pytest.fixture
def folder(store, tmp_path):
    folder = class_folders(tmp_path / "photos", photos=1, classes=("real", "a", "c"))
    import_folder(store, folder, "real")
    return folder


def change(store, kind, name, target=None):
    return change_class(Pool.open(store), kind, name, target, "operator")


def learned(store):
    return Counter(each.label for each in freeze(Pool.open(store)).examples)


def test_a_chain_of_changes_is_followed_and_undone(store, folder):
    before = freeze(Pool.open(store))
    rename, merge = change(store, "rename", "A", "b"), change(store, "merge", "b", "c")
    assert new_labels(Pool.open(store), before.sha256) == 0
    again = import_folder(store, folder)
    assert (again.batch, [each.code for each in again.notes]) == (None, ["pool-class-former"])
    class_folders(folder, photos=2, classes=["a"])
    pool = import_folder(store, folder).pool
    lot, ids, _ = station_lot(store, "L1")
    record(pool, [lot_label(pool, lot, "b", 1)], "lab")
    label_specimens(pool, ids, "a", "expert")
    assert learned(store) == {"real": 1, "c": 7}
    assert [each.label for each in history(pool, ids[0])] == ["b", "a"]

    with pytest.raises(RefusedError, match=f"undo change {merge.id} first"):
        undo_change(pool, rename.id, "other")
    undo_change(pool, merge.id, "other")
    assert learned(store) == {"real": 1, "b": 6, "c": 1}
    assert [undo_change(pool, rename.id, by).undone_by for by in ("one", "two")] == ["one", "one"]
    assert learned(store) == {"real": 1, "a": 6, "c": 1}


def test_a_dropped_class_stays_out_until_it_is_added(store, folder):
    change(store, "drop", "a")
    done = import_folder(store, folder)
    assert "'a' has been dropped" in done.warnings()[0]
    assert (learned(store), status(done.pool).left_out) == (
        {"real": 1, "c": 1},
        {"class-dropped": 1},
    )
    with pytest.raises(RefusedError, match="has been dropped"):
        done.pool.label_named("a")
    change(store, "add", "A")
    assert learned(store)["a"] == 1


def test_a_class_that_an_import_added_can_be_undone(store, folder, tmp_path):
    later = class_folders(tmp_path / "later", photos=1, classes=["slip"])
    pool = import_folder(store, later, name="real").pool
    (added,) = pool.names.changes
    assert (added.author, "slip" in learned(store)) == (f"folder {later}", True)
    undo_change(pool, added.id, "operator")
    assert "slip" not in learned(store)


def test_a_renamed_authentic_class_keeps_its_pool_under_both_names(store, folder):
    change(store, "rename", "real", "true")
    import_folder(store, folder, "real")
    (folder / "real").rename(folder / "true")
    done = import_folder(store, folder, "true")
    assert (done.batch, done.pool.name, len(Pool.every(store))) == (None, "real", 1)
    assert freeze(done.pool).authentic == "true"


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        (("drop", "real"), "class-authentic-dropped"),
        (("merge", "real", "c"), "class-authentic-merged"),
        (("drop", "a"), "class-name-former"),
        (("add", "a"), "class-name-former"),
        (("rename", "a", "z"), "class-name-former"),
        (("rename", "c", "a"), "class-name-taken"),
        (("rename", "c", "Real"), "class-name-taken"),
        (("rename", "c", "not a seed"), "pool-class-reserved"),
        (("merge", "c", "d"), "pool-class-dropped"),
        (("merge", "c", "z"), "pool-class-unknown"),
        (("merge", "c"), "class-target-missing"),
    ],
)
def test_a_mistaken_or_stale_change_is_refused(store, asked, code):
    Pool.declare(store, ["real", *"acd"], "real")
    change(store, "merge", "a", "c")
    change(store, "drop", "d")
    with pytest.raises(RefusedError) as refused:
        change(store, *asked)
    assert (refused.value.code, len(Pool.open(store).names.changes)) == (code, 2)


def test_a_change_made_at_once_is_recorded_once(store, pool):
    with ThreadPoolExecutor(4) as threads:
        done = list(threads.map(lambda _: change(store, "rename", "fake", "Fake"), range(4)))
    assert (done.count(None), Pool.open(store).classes) == (3, ("Fake", "real"))


NAMES = st.sampled_from("abcAde")
STEPS = st.tuples(st.sampled_from(["add", "rename", "merge", "drop", "undo"]), NAMES, NAMES)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(STEPS, max_size=12))
def test_any_changes_are_safe_twice_and_can_all_be_undone(store, steps):
    pool = Pool.declare(store, "abc", None, f"library {len(Pool.every(store))}")
    for kind, name, target in steps:
        try:
            if kind != "undo":
                change_class(pool, kind, name, target, "one")
            elif changes := pool.names.changes:
                undo_change(pool, changes[ord(name) % len(changes)].id, "one")
        except RefusedError:
            continue
        assert kind == "undo" or change_class(pool, kind, name, target, "one") is None
        pool = Pool.open(store, pool.name)
        assert pool.classes
        assert set(map(pool.names.today, "abc")) <= {*pool.classes, *pool.names.dropped}
    for each in reversed(pool.names.changes):
        undo_change(pool, each.id, "one")
    assert Pool.open(store, pool.name).classes == tuple("abc")
