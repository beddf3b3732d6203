from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from herbx_cloud.labelling.pool.splits import Source, Splits, assign, photo_groups

NOTHING = Splits({}, {})


def lots(label, count, site=""):
    return [
        Source(id_ := f"{site}{label}{lot}.{n}", id_, f"{site}{label}{lot}", site, True, {label: 9})
        for lot in range(count)
        for n in range(5)
    ]


def held_out(sources, decided):
    tests = (each for each in sources if decided.sources[each.id] == "test")
    return Counter((each.site, *each.unbiased) for each in tests)


def test_a_fifth_of_each_class_at_each_site_is_test():
    sources = lots("a", 20, "x") + lots("b", 5, "x") + lots("a", 5, "y") + lots("b", 10, "y")
    expected = {("x", "a"): 20, ("x", "b"): 5, ("y", "a"): 5, ("y", "b"): 10}
    assert held_out(sources, assign(sources, NOTHING)) == expected


def test_lots_that_come_one_by_one_still_give_a_fifth():
    decided = NOTHING
    for count in range(4, 31):
        decided = assign(lots("a", count), decided)
    assert Counter(decided.lots.values()) == {"train": 24, "test": 6}


@pytest.mark.parametrize(("count", "split_by_photo"), [(1, True), (3, True), (4, False)])
def test_too_few_lots_are_split_by_photo(count, split_by_photo):
    decided = assign(sources := lots("a", count), NOTHING)
    assert (set(decided.lots.values()) == {"by-photo"}) == split_by_photo
    assert held_out(sources, decided) == {("", "a"): count if split_by_photo else 5}


def test_a_few_loose_photos_beside_enough_lots_are_all_trained_on():
    loose = [Source(f"loose{n}", f"loose{n}", None, "", True, {"a": 1}) for n in range(20)]
    decided = assign(lots("a", 5) + loose, NOTHING)
    assert {decided.sources[each.id] for each in loose} == {"train"}


def photos(label, count, pieces):
    return [
        Source(f"{label}{n}", f"{label}{n}", None, "", True, {label: pieces}) for n in range(count)
    ]


@pytest.mark.parametrize(("count", "pieces"), [(1, 5), (2, 3), (5, 1), (19, 1)])
def test_a_few_fakes_are_not_spent_on_a_test(count, pieces):
    sources = photos("a", 50, 1) + photos("b", count, pieces)
    assert held_out(sources, assign(sources, NOTHING)) == {("", "a"): 10}


def test_a_rare_class_in_every_lot_does_not_cost_the_others_their_test():
    sources = lots("a", 5)
    sources[::5] = [each._replace(unbiased={"a": 9, "b": 1}) for each in sources[::5]]
    assert Counter(assign(sources, NOTHING).lots.values()) == {"train": 4, "test": 1}


def test_one_imported_photo_of_a_class_is_trained_on_and_the_test_catches_up():
    decided = assign(photos("a", 5, 9), NOTHING)
    for count in range(6, 16):
        decided = assign(photos("a", count, 9), decided)
    assert Counter(decided.sources.values()) == {"train": 14, "test": 1}
    assert Counter(assign(photos("a", 20, 9), decided).sources.values()) == {"train": 16, "test": 4}


PHOTOS = st.lists(
    st.tuples(
        st.sampled_from([None, *"klmnopqrs"]),
        st.sampled_from("xy"),
        st.dictionaries(st.sampled_from("ab"), st.integers(1, 50)),
        st.none() | st.integers(0, 40),
    ),
    min_size=8,
    max_size=40,
)


@given(PHOTOS, st.randoms(use_true_random=False))
def test_nothing_changes_sides_or_straddles_as_a_pool_grows(photos, random):
    earlier = Splits({}, {})
    for size in range(2, len(photos) + 3, 3):
        ties = [(str(n), str(photo[3])) for n, photo in enumerate(photos[:size])]
        groups = photo_groups([one for one, _ in ties], ties)
        sources = [
            Source(str(n), groups[str(n)], lot, site, True, seeds)
            for n, (lot, site, seeds, _) in enumerate(photos[:size])
        ]
        decided = assign(sources, earlier)
        assert decided == assign(random.sample(sources, len(sources)), earlier)
        for old, new in zip(earlier, decided, strict=True):
            assert all(old.setdefault(key, split) == split for key, split in new.items())
        assert assign(sources, earlier) == decided

        learned = {each.photo_group for each in sources if earlier.sources.get(each.id) == "train"}
        sides = defaultdict(set)
        for each in sources:
            if side := decided.sources.get(each.id):
                assert side == "train" or each.photo_group not in learned
                if each.lot and decided.lots[each.lot] != "by-photo":
                    sides[each.lot].add(side)
        assert all(side == {decided.lots[lot]} for lot, side in sides.items())
