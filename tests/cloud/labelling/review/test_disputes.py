import pytest

from herbx_base.errors import RefusedError
from herbx_cloud.console.app import build_console
from herbx_cloud.labelling.pool import labels
from herbx_cloud.labelling.pool.class_changes import change_class
from herbx_cloud.labelling.pool.freezing import draft, freeze
from herbx_cloud.labelling.pool.listing import list_lots
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.labelling.pool.undoing import redo, undo
from herbx_cloud.labelling.review.backlog import backlog, disputes_in
from herbx_cloud.labelling.review.disputes import disputed_lots, disputed_pieces, rule_on_pieces
from herbx_cloud.labelling.review.queue import answer, next_seeds
from tests.cloud.databases import both_databases
from tests.cloud.labelling.standing import learned, states
from tests.support.console import client
from tests.support.pools import station_lot


def pure(pool, lot_id, label, author="lab"):
    return labels.record(pool, [labels.lot_label(pool, lot_id, label, 1)], author)


@both_databases
def test_an_inspectors_finding_against_a_lab_is_disputed_and_asks_for_an_expert(cloud, station):
    lot = station.lot(limit=0.5).add(30, 1).find(1, [1, 2]).find(1, [3], "not-a-seed")
    station.upload(lot.find(1, [4], "authentic"))
    pool = Pool.declare(cloud.store, ["herb", "fake"], "herb", lot.record.model.name)
    ids = [f"{lot.trays[0][0].id}-{position}" for position in range(31)]
    pure(pool, lot.record.id, "herb")

    def asked():
        return {seed.id for seed in next_seeds(pool) if seed.why != "audit" or seed.id in ids[:5]}

    assert (learned(pool).keys(), asked()) == (set(ids[3:]), set(ids[:3]))
    queued = len(next_seeds(pool))  # The three are among them.
    assert backlog(pool, disputes_in(pool)) == (pool.name, queued, 3, queued)
    page = client(build_console(cloud), "viewer").get("/review/disagreements").text
    assert "<b>Not a seed</b> · Inspector Kim" in page

    station.upload(lot.find(1, [5]).find(1, [2], None))  # One comes late, and one is taken back.
    assert asked() == {ids[0], ids[2], ids[4]}
    for seed, label in zip(ids[:5:2], ["fake", "not-a-seed", "herb"], strict=True):
        answer(pool, [seed], label, "expert")
    assert states(pool)[:5] == ["disputed", "herb", "not-a-seed", "herb", "herb"]
    assert asked() == set()

    undo(pool, "expert")
    pure(pool, lot.record.id, "fake")  # Now it is the finding of "authentic" that contradicts.
    assert states(pool)[:5] == ["fake", "fake", "not-a-seed", "disputed", "fake"]
    change_class(pool, "merge", "fake", "herb", "operator")
    assert [piece.position for piece in disputed_pieces(Pool.open(cloud.store))] == [4]


def test_an_admin_settles_any_dispute_until_something_new_is_said(cloud, pool):
    lot, ids, _ = station_lot(cloud.store, "L-1", reasons=[None])
    app, said = build_console(cloud), {"specimens": ids, "label": "fake"}
    expert, admin = client(app, "expert"), client(app, "admin")
    pure(pool, lot, "real")
    labels.label_specimens(pool, ids, "real", "someone who has left")
    assert expert.post("/api/review/labels", json=said).json()["disputed"] == ids
    assert expert.post("/api/review/rulings", json=said).status_code == 403
    assert 'data-route="rulings"' in admin.get("/review/disagreements").text

    assert admin.post("/api/review/rulings", json=said).json()["disputed"] == []
    assert (learned(pool), disputed_pieces(pool)) == ({ids[0]: "fake"}, [])
    with pytest.raises(RefusedError, match="no dispute to settle"):
        rule_on_pieces(pool, ids, "real", "an admin with an old page")
    undo(pool, "admin")
    assert states(pool) == ["disputed"]
    redo(pool, "admin")
    assert states(pool) == ["fake"]
    pure(pool, lot, "real", "a second lab")
    assert states(pool) == ["disputed"]
    rule_on_pieces(pool, ids, "cannot-tell", "admin")
    assert states(pool) == ["cannot-tell"]


@pytest.mark.parametrize(
    ("results", "standing", "disputed"),
    [
        (["A real 93", "A fake 7"], 2, False),
        (["A real 93", "A fake 7", "A real 90"], 2, False),
        (["A real 95", "A fake 95"], 1, False),
        (["A real 100", "A fake 7"], 1, False),
        (["A real 95", "B fake 95"], 2, True),
        (["A real 95", "B real 80"], 2, True),
        (["A real 95", "B real 92", "B fake 8"], 3, False),
        (["A real 93", "B fake 7"], 2, False),
    ],
)
def test_a_result_can_be_a_mixture_and_labs_are_compared(pool, results, standing, disputed):
    lot, _, _ = station_lot(pool.store, "L-1", reasons=[None])
    for lab, label, percent in map(str.split, results):
        labels.record(pool, [labels.lot_label(pool, lot, label, int(percent) / 100, lab)], "clerk")
    assert (len(list_lots(pool)[0].opinions), learned(pool)) == (standing, {})
    assert disputed_lots(pool) == [lot] * disputed


def test_an_admin_settles_between_labs(cloud, pool):
    lot, ids, _ = station_lot(cloud.store, "L-1")
    app, url = build_console(cloud), f"/api/review/lots/{lot}"
    expert, admin = client(app, "expert"), client(app, "admin")
    for lab, label in (("A", "real"), ("B", "fake")):
        expert.post(url, json={"label": label, "percent": "95", "lab": lab})
    for path in ("/review/disagreements", "/review/lots", f"/review/lots/{lot}"):
        assert "Labs disagree" in admin.get(path).text
    ruling = {"label": "fake", "percent": "pure", "ruling": True}
    assert expert.post(url, json=ruling).status_code == 403
    assert admin.post(url, json=ruling, headers={"if-match": "older"}).status_code == 412
    admin.post(url, json=ruling)
    assert (learned(pool), disputed_lots(pool)) == (dict.fromkeys(ids, "fake"), [])


def test_every_label_from_the_queue_is_trained_or_tested_on(pool):
    """With audit seeds in the lots, and with more lots and a training between the sittings."""
    for number in range(8):
        pure(pool, station_lot(pool.store, f"P{number}", reasons=[None] * 6)[0], "real")
    tested = next(key for key, side in draft(pool).splits.lots.items() if side == "test")
    freeze(pool)
    given = set()
    for sitting in range(2):
        for name in (tested, *(f"L{sitting}{number}" for number in range(6))):
            station_lot(pool.store, name, reasons=["uncertain"] * 40)
        ids = [seed.id for seed in next_seeds(pool, 60)]
        answer(pool, ids, "real", "expert")
        given.update(ids)
        assert given <= {each.specimen for each in freeze(pool).examples}
    assert len(given) == 120
