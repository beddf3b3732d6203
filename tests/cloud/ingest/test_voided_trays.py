"""A voided tray may be another lot's, or a screenshot, so nothing is learned from it."""

import pytest

from herbx_base.errors import RefusedError
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.fleet.drift import watch
from herbx_cloud.labelling.pool import listing
from herbx_cloud.labelling.pool.export import export_pool
from herbx_cloud.labelling.pool.freezing import draft
from herbx_cloud.labelling.pool.importing import import_folder
from herbx_cloud.labelling.pool.labels import label_specimens
from herbx_cloud.labelling.pool.undoing import undo
from herbx_cloud.labelling.review.accuracy import field_accuracy
from herbx_cloud.labelling.review.queue import answer, count_waiting, next_seeds
from herbx_cloud.release import rollouts
from herbx_cloud.release.corrections import relabel
from herbx_lots.tally import tray_added
from herbx_protocol import lot_events as events
from herbx_protocol.plan import Comparison, ReleaseStatus
from herbx_protocol.status import DeviceStatus
from herbx_protocol.trays import Conditions
from tests.cloud.databases import both_databases
from tests.support import records
from tests.support.lot_uploads import events_of
from tests.support.lots import TWO
from tests.support.review import said, send_tray


def add(station, lot, seeds, **changes):
    """Returns the tray's id. Its event is not sent."""
    key = (lot.history.id, len(lot.record.trays))
    [first, *_] = send_tray(station.cloud.store, station.id, key, seeds, lot=key[0], **changes)
    sent = records.tray()[0].model_copy(update={"id": first[:32], "specimens": seeds})
    lot.do(tray_added(sent, []))
    return first[:32]


@both_databases
def test_it_leaves_the_queue_the_audit_sample_and_the_next_training(station, pool):
    def trays_of(ids):
        return {each[:32] for each in ids}

    def in_use():
        queued = trays_of(each.id for each in next_seeds(pool, 200))
        listed = trays_of(each.id for each in listing.list_specimens(pool))
        return [queued, listed, trays_of(each.specimen for each in draft(pool).snapshot.examples)]

    lot, seeds = station.lot(), [said(0.6, "uncertain")] * 60
    wrong, right = add(station, lot, seeds), add(station, lot, seeds)
    station.send(events_of(lot))
    audited = [each.id for each in next_seeds(pool, 200) if each.why == "audit"]
    answer(pool, audited, "real", "expert")
    assert in_use() == [{wrong, right}] * 3

    station.send(events_of(lot.void(1, **TWO)))
    assert in_use() == [{right}] * 3
    assert field_accuracy(pool).labelled == sum(each.startswith(right) for each in audited)
    undo(pool, "expert")
    assert count_waiting(pool) == listing.status(pool).specimens == 60
    station.send(events_of(lot.do(events.LotVoided(**TWO))))
    assert (in_use(), listing.list_lots(pool)) == ([set()] * 3, [])


def test_its_pieces_come_back_neither_from_an_export_nor_from_a_stale_page(station, pool, tmp_path):
    piece = f"{add(station, lot := station.lot(), [said()])}-0"
    station.send(events_of(lot))
    label_specimens(pool, [piece], "real", "expert")
    assert export_pool(pool, tmp_path / "out") == 1
    station.send(events_of(lot.void(1, **TWO)))

    done = import_folder(pool.store, tmp_path / "out", "real")
    assert (done.known_photos, done.new_photos, done.batch) == (1, 0, None)
    with pytest.raises(RefusedError) as refusal:
        relabel(pool, piece, "fake", "real", "expert")
    assert refusal.value.code == "relabel-stale"


def test_an_overrule_that_is_taken_back_no_longer_asks_for_an_expert(station, pool):
    def overruled():
        station.send(events_of(lot))
        return {int(each.id[33:]) for each in next_seeds(pool, 99) if each.why == "overruled"}

    judge = station.lot().history.events[0].event.change.judge
    named = judge.model_copy(update={"model": judge.model.model_copy(update={"name": "real"})})
    add(station, lot := station.lot(opened={"judge": named}), [said()] * 20)
    assert overruled() == set()
    lot.find(1, [1, 2, 4])
    assert overruled() == {0, 1, 3}
    lot.find(1, 2, None, **TWO)
    assert overruled() == {3}


def test_it_raises_no_drift_alert(cloud, station):
    lot = station.lot()
    for level in [200] * 10 + [150] * 3:
        seen = Conditions(tray_rgb=[level] * 3, backdrop=[level] * 48, referred=0)
        add(station, lot, [said()], conditions=seen)
        watch.step(cloud.store)
    assert watch.alerts(cloud.store) == {station.id: ["brightness"]}
    station.send(events_of(lot.void(11).void(12).void(13)))
    watch.step(cloud.store)
    assert watch.alerts(cloud.store) == {}


def test_its_lot_is_no_evidence_in_a_rollout(cloud, station):
    voided, whole = station.lot(1).add(30).add(30).void(1), station.lot(2).add(30)
    compared = [{"lot": each.history.id} for each in (voided, whole)]
    trial = Comparison(candidate="c" * 64, attempt=0, role="shadow", lots=compared)
    status = DeviceStatus(agent_version="1", releases=ReleaseStatus(comparisons=[trial]))
    record_statuses(cloud.store, {station.id: status.model_dump_json().encode()})
    station.upload(voided)
    station.upload(whole)
    [state] = rollouts.fleet(cloud)
    assert [each.lot for each in state.status.comparisons[0].lots] == [whole.history.id]
