from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from herbx_store.snapshots import Example
from herbx_trainer.library import folds


def pieces(rows):
    return [
        Example(str(at), label, "train", f"lot {lot}", f"{lot}/{photo}", site, True, None, None)
        for at, (label, lot, photo, site) in enumerate(rows)
    ]


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3), st.integers(0, 2)), max_size=60)
)
def test_leaving_out_any_fold_leaves_every_class_something(rows):
    counts = Counter(label for label, _, _ in rows)
    examples = pieces((*row, None) for row in rows if counts[row[0]] >= 3)
    dealt = set(zip((each.label for each in examples), folds.deal(examples, 0), strict=True))
    assert all(count >= 2 for count in Counter(label for label, _ in dealt).values())


def test_a_lot_stays_in_one_fold_even_if_it_is_mixed():
    examples = pieces(
        (label, lot, n % 2, None) for label in "ab" for lot in range(8) for n in range(5)
    )
    dealt = set(zip((each.group for each in examples), folds.deal(examples, 0), strict=True))
    assert (len(dealt), len({fold for _, fold in dealt})) == (8, folds.FOLDS)


def test_a_large_pool_is_sampled_steadily_and_keeps_a_new_camera():
    rows = [("a", n // 50, n, "old") for n in range(20_000)] + [("a", -1, 0, "new")] * 30
    before = folds.bounded(pieces(rows), 0)
    after = folds.bounded(pieces(rows + [("a", -2, 0, "old")] * 100), 0)
    assert len(before) == 2000
    assert sum(each.site == "new" for each in before) >= 25
    assert len(set(before) & set(after)) > 1950
