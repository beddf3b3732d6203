import pytest

from herbx_cloud.fleet.drift import watch
from herbx_cloud.labelling.pool.undoing import undo
from herbx_cloud.labelling.review.accuracy import field_accuracy
from herbx_cloud.labelling.review.browsing import station_lots
from herbx_cloud.labelling.review.disputes import disputed_pieces
from herbx_cloud.labelling.review.queue import answer, count_waiting, next_seeds
from herbx_protocol.trays import Conditions
from tests.support.cloud import admit
from tests.support.review import said, send_tray


@pytest.mark.parametrize("cloud", ["postgresql"], indirect=True)
def test_review_and_drift_work_on_postgres(store, pool):
    device = admit(store)
    for number, level in enumerate([200] * 10 + [150] * 3):
        seen = Conditions(tray_rgb=[level] * 3, backdrop=[level] * 48, referred=0)
        send_tray(store, device, number, [said(0.6, "uncertain")] * 20, conditions=seen)
        watch.step(store)
    assert watch.alerts(store) == {device: ["brightness"]}

    ids = [seed.id for seed in next_seeds(pool, 20)]
    answer(pool, ids, "real", "one")
    answer(pool, ids[:1], "fake", "two")
    assert [f"{each.tray_id}-{each.position}" for each in disputed_pieces(pool)] == ids[:1]
    assert (count_waiting(pool), field_accuracy(pool).labelled) == (240, 4)
    undo(pool, "one")
    assert (count_waiting(pool), station_lots(pool, 5, "%")) == (259, [])
