from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from herbx_base.errors import RefusedError
from herbx_cloud.fleet.drift.watch import new_baseline
from herbx_cloud.ingest.storing import ingest
from herbx_cloud.labelling.pool.export import export_pool
from herbx_cloud.labelling.pool.freezing import freeze, hold_out, lot_of, new_labels
from herbx_cloud.labelling.pool.importing import import_folder
from herbx_cloud.labelling.pool.labels import history, label_specimens, lot_label, record
from herbx_cloud.labelling.pool.listing import LotIndex, disputed, list_lots, list_specimens, status
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.labelling.pool.undoing import undo
from herbx_store.snapshots import Snapshot
from tests.cloud.labelling.standing import learned
from tests.support.cloud import admit
from tests.support.pools import class_folders, station_lot


def pure_lot(pool, reference, label, **options):
    lot, ids, withheld = station_lot(pool.store, reference, **options)
    record(pool, [lot_label(pool, lot, label, 1)], "lab")
    return lot, ids, withheld


@pytest.fixture
def trained(pool):
    for number in range(5):
        for label in pool.classes:
            pure_lot(pool, f"{label} {number}", label)
    return freeze(pool)


def test_a_prediction_is_never_a_label(pool):
    station_lot(pool.store, "L1")
    assert (status(pool).specimens, learned(pool)) == (4, {})
    with pytest.raises(RefusedError, match="no seed of 'real' to train on"):
        freeze(pool)


def test_specimens_belong_to_the_model_that_judged_them(pool):
    _, ids, _ = station_lot(pool.store, "L1", model="another")
    assert (list_lots(pool), list(list_specimens(pool))) == ([], [])
    with pytest.raises(RefusedError, match="has no specimen"):
        label_specimens(pool, ids, "real", "expert")


def test_a_pure_lot_labels_its_whole_seeds_and_a_mixed_one_none(pool):
    _, ids, _ = pure_lot(pool, "pure", "fake", reasons=(None, "uncertain", "cut-off"))
    mixed, _, _ = station_lot(pool.store, "mixed")
    record(pool, [lot_label(pool, mixed, "real", 0.999)], "lab")
    assert learned(pool) == dict.fromkeys(ids[:2], "fake")
    assert LotIndex(pool).find("MIXED").opinions[0].share == 0.999


@pytest.mark.parametrize("late", ["lot", "crops"])
def test_seeds_wait_for_what_has_not_arrived(pool, late):
    _, ids, withheld = pure_lot(pool, "L1", "real", withhold=late)
    assert status(pool).left_out == {"not-uploaded-yet": 4}
    ingest(pool.store, withheld)
    assert learned(pool) == dict.fromkeys(ids, "real")


def test_experts_who_disagree_are_shown_and_the_seed_left_out(pool):
    _, (seed, *_), _ = station_lot(pool.store, "L1")
    label_specimens(pool, [seed], "fake", "first")
    label_specimens(pool, [seed], "Real", "first")
    assert learned(pool) == {seed: "real"}
    label_specimens(pool, [seed], "fake", "second")
    (row,) = disputed(pool)
    assert {(o.author, o.label) for o in row.opinions} == {("first", "real"), ("second", "fake")}
    assert learned(pool) == {}

    undo(pool, "first")
    assert learned(pool) == {seed: "fake"}
    assert [(each.author, each.label, each.undone_by) for each in history(pool, seed)] == [
        ("first", "fake", None),
        ("first", "real", "first"),
        ("second", "fake", None),
    ]


def test_an_expert_beside_a_pure_lot(pool):
    _, ids, _ = pure_lot(pool, "L1", "real")
    for seed, label in zip(ids, ["Cannot tell", "not a seed", "fake"], strict=False):
        label_specimens(pool, [seed], label, "expert")
    states = [row.state for row in list_specimens(pool)]
    assert states == ["labelled", "not-a-seed", "disputed", "labelled"]
    assert learned(pool) == {ids[0]: "real", ids[3]: "real"}


def test_labs_that_disagree_label_nothing(pool):
    lot, _, _ = pure_lot(pool, "L1", "real")
    record(pool, [lot_label(pool, lot, "real", 0.9)], "second lab")
    assert (learned(pool), list_lots(pool)[0].state) == ({}, "disputed")


def test_lots_of_one_name_share_a_side_but_not_a_label(pool, trained):
    tested = next(lot_of(each) for each in trained.examples if each.split == "test")
    _, ids, _ = pure_lot(pool, tested.upper(), "real", site="Busan")
    assert {each.split for each in freeze(pool).examples if each.specimen in ids} == {"test"}
    with pytest.raises(RefusedError, match=r"several lots .* \(Seoul\), .* \(Busan\)"):
        LotIndex(pool).find(tested)


def test_only_random_or_fully_labelled_seeds_are_tested_on(pool, trained):
    _, ids, _ = station_lot(pool.store, "kept", reasons=(None, None, None, "cut-off"))
    hold_out(pool, ["kept"])
    label_specimens(pool, ids[:1], "fake", "expert")
    label_specimens(pool, ids[1:2], "real", "expert", random_pick=True)
    assert learned(pool).keys() & ids == {ids[1]}
    label_specimens(pool, ids[2:3], "cannot-tell", "expert")
    assert learned(pool).keys() & ids == set(ids[:2])


def test_chosen_seeds_are_trained_on_but_marked(pool, trained):
    _, ids, _ = station_lot(pool.store, "queue", trays=2)
    label_specimens(pool, ids[:4], "fake", "expert")
    found = [each for each in freeze(pool).examples if each.specimen in ids]
    assert [(each.split, each.unbiased) for each in found] == [("train", False)] * 4


def test_a_lot_is_held_out_only_before_it_is_learned_from(pool, trained):
    used = next(lot_of(each) for each in trained.examples if each.split == "train")
    _, ids, _ = pure_lot(pool, "new", "real")
    with pytest.raises(RefusedError, match=f"too late to hold out {used}:"):
        hold_out(pool, ["new", used])
    assert LotIndex(pool).find("new").split is None
    hold_out(pool, ["new"])
    assert {each.split for each in freeze(pool).examples if each.specimen in ids} == {"test"}


def test_a_snapshot_keeps_what_test_lots_were_seen_through(pool, trained):
    device = admit(pool.store)
    _, ids, _ = pure_lot(pool, "new", "real", device=device, source="camera")
    hold_out(pool, ["new"])
    examples = Snapshot.open(pool.store.objects, freeze(pool).sha256).examples
    through = {each.specimen: each.seen_through for each in examples if each.seen_through}
    assert through == dict.fromkeys(ids, f"{device}/camera")


def test_new_labels_are_counted_since_a_snapshot(pool, trained):
    assert new_labels(pool, trained.sha256) == 0
    pure_lot(pool, "new", "fake", trays=2)
    assert new_labels(pool, trained.sha256) == 8
    assert LotIndex(pool).find("new").split is None
    assert new_labels(pool, freeze(pool).sha256) == 0


def test_same_lot_tests_end_once_whole_lots_outgrow_them(pool, tmp_path):
    import_folder(pool.store, class_folders(tmp_path / "photos", count=4))
    assert freeze(pool).same_lot
    for label in pool.classes:
        pure_lot(pool, label, label, trays=2)
    hold_out(pool, pool.classes)
    snapshot = freeze(pool)
    assert not snapshot.same_lot
    assert Counter((each.split, each.site) for each in snapshot.examples) == {
        ("train", None): 32,
        ("test", "Seoul"): 16,
    }


def test_one_lot_of_each_class_from_a_new_camera_is_trained_on(pool, trained):
    """Whichever lots are due for the test, and whether the station is new or has a new baseline."""

    def sides_of(name, **station):
        ids = [
            id_ for each in pool.classes for id_ in pure_lot(pool, name + each, each, **station)[1]
        ]
        return {each.split for each in freeze(pool).examples if each.specimen in ids}

    assert [sides_of(f"new {number}") for number in range(6)] == [{"train"}] * 6
    device = admit(pool.store)
    assert [sides_of(name, device=device) for name in "ab"] == [{"train"}, {"test"}]
    new_baseline(pool.store, device, "operator")
    assert [sides_of(name, device=device) for name in "cd"] == [{"train"}, {"test"}]
    assert set(trained.examples) < set(freeze(pool).examples)


def test_a_small_class_is_all_trained_on_and_blocks_nothing(pool, trained):
    pool = Pool.declare(pool.store, ["rare", "held", "empty"], None, "real")
    for number in range(5):
        pure_lot(pool, f"rare {number}", "rare", reasons=[None])
    pure_lot(pool, "held", "held")
    hold_out(pool, ["held"])
    assert not freeze(pool).same_lot
    found = status(pool)
    assert found.labelled["rare"] == {"train": 5, "test": 0}
    assert (found.small, found.untrained) == (["rare"], ["empty", "held"])


def test_freezes_at_once_agree(pool, trained):
    for number in range(10):
        pure_lot(pool, f"more {number}", "real")
    with ThreadPoolExecutor(4) as threads:
        assert len({each.sha256 for each in threads.map(freeze, [pool] * 4)}) == 1


def test_a_lots_name_stays_one_folder_of_the_export(pool, tmp_path):
    for reference in ("../../2027/1", "가" * 200):
        pure_lot(pool, reference, "real")
    export_pool(pool, tmp_path / "out")
    assert len(list(tmp_path.rglob("*.jpg"))) == len(list(tmp_path.glob("out/real/*/*.jpg"))) == 8
    with pytest.raises(RefusedError, match="is not an empty folder"):
        export_pool(pool, tmp_path / "out")
