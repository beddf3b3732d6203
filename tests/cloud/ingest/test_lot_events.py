import json
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from sqlalchemy import delete, func, select, update

from herbx_base.errors import RefusedError
from herbx_cloud import backup
from herbx_cloud.cloud import Cloud
from herbx_cloud.ingest.lot_rows import catch_up
from herbx_cloud.lots import search
from herbx_cloud.lots.reading import checked_lot
from herbx_cloud.lots.report import report
from herbx_lots.history import History, Moment, TamperedError
from herbx_lots.state import LotState
from herbx_protocol import lot_events as events
from herbx_protocol.lots import LotDetails, Weights
from herbx_protocol.packets import event_packet
from herbx_protocol.signatures import Signer
from herbx_store.schema.records import (
    crops,
    lot_events,
    lot_revisions,
    lots,
    packets,
    specimens,
    trays,
)
from tests.cloud.databases import both_databases
from tests.support import records
from tests.support.lot_uploads import Uploader, clone, events_of, listed_lot, trays_of
from tests.support.lots import JUDGE, KIM, TWO, Lot, fleet
from tests.support.records import AT, lot_packet


def opened(cloud, lot_id):
    """The lot as its page has it, which is also how lists have it."""
    checked = checked_lot(cloud.store, lot_id, cloud.authority.trust)
    assert checked.stored == listed_lot(cloud.store, lot_id)
    return checked.stored.record


def failed(lot):
    return lot.add(20, 20).find(len(lot.trays), 20).close()


def unsigned(revision, outcome, **changes):
    lot = records.lot(revision, **changes)
    decision = lot.decision.model_copy(update={"outcome": outcome})
    return lot.model_copy(update={"decision": decision})


def wander(lot, rng, steps):
    """Anything that people might do to it."""
    for _ in range(steps):
        tray, weights = rng.randint(1, len(lot.trays) + 1), Weights(sample_g=90, picked_g=1)
        finding = rng.choice(["authentic", "counterfeit", None])
        with suppress(RefusedError):
            match rng.choices("abcdefg", [8, 6, 4, 1, 1, 0.5, 0.3])[0]:
                case "a":
                    lot.add(30, rng.choice([0, 0, 2, 15]))
                case "b":
                    lot.find(tray, rng.randint(1, 15), finding, **TWO)
                case "c":
                    lot.void(tray, **TWO)
                case "d":
                    lot.do(events.Weighed(weights=weights, **KIM))
                case "e":
                    lot.do(events.ClockKnown(boot="one", booted_at=AT))
                case "f":
                    lot.close()
                case "g":
                    lot.do(events.LotVoided(**TWO))
    return lot


@both_databases
def test_events_in_any_order_and_however_often_give_the_stations_record(cloud, station):
    for seed in range(8):
        rng = random.Random(seed)
        lot = wander(station.lot(seed), rng, 14)
        sent = events_of(lot)
        for packet in trays_of(lot) + rng.choices(sent, k=seed % 3):
            sent.insert(rng.randint(0, len(sent)), packet)
        if seed % 4 == 3:
            rng.shuffle(sent)
        batches = [sent[first : first + 3] for first in range(0, len(sent), 3)]
        with ThreadPoolExecutor(1 + 2 * (seed % 2)) as workers:
            receipts = [each for batch in workers.map(station.send, batches) for each in batch]
        assert {(each.refusal, each.other_history) for each in receipts} == {(None, None)}
        assert opened(cloud, lot.history.id) == lot.record
        with cloud.store.read() as connection:
            flags = select(trays.c.id, trays.c.voided).filter_by(lot_id=lot.history.id)
            due = {each.id: bool(each.voided or lot.record.voided) for each in lot.record.trays}
            assert dict(connection.execute(flags).all()) == due


def test_whatever_copies_of_a_station_send_a_fail_holds(cloud, station):
    outcomes = set()
    for seed in range(12):
        rng = random.Random(seed)
        first = station.lot(seed).add(30)
        copies = [wander(clone(first, 100 * seed + n + 50).add(30), rng, 5) for n in range(3)]
        sent = [each for lot in copies for each in events_of(lot)]
        if seed % 2:
            rng.shuffle(sent)
        for start in range(0, len(sent), 5):
            station.send(sent[start : start + 5])
        held = opened(cloud, first.history.id)
        holding = [each for each in copies if each.outcome == "fail"] or copies
        holder = min(holding, key=lambda each: sent.index(events_of(each)[3]))
        assert held == holder.record.model_copy(update={"forked": True})
        outcomes.add(held.decision.outcome)
    assert {"fail", "more", "void"} <= outcomes


def test_an_event_is_worked_out_once_however_long_its_lot_is(cloud, station, monkeypatch):
    lot, applied, apply = station.lot(), [], LotState.apply
    for _ in range(20):
        lot.add(10)
    monkeypatch.setattr(LotState, "apply", lambda *given: applied.append(apply(*given)))
    for packet in events_of(lot):
        station.send([packet])
    assert len(applied) == len(lot.history.events) - 1


@both_databases
def test_a_restored_station_cannot_turn_a_fail_into_a_pass(cloud, station):
    for seed, fail_first in enumerate((True, False)):
        lot = station.lot(seed).add(30)
        restored = clone(lot, seed + 50).add(300).close()
        assert (failed(lot).outcome, restored.outcome) == ("fail", "pass")
        for each in (lot, restored) if fail_first else (restored, lot):
            station.upload(each)
        assert opened(cloud, lot.history.id) == lot.record.model_copy(update={"forked": True})
        assert [station.upload(each).other_history for each in (lot, restored)] == [None, "failed"]

        station.upload(restored.do(events.Diverged(failed=True)))
        assert (restored.outcome, opened(cloud, lot.history.id).head) == ("fail", lot.record.head)


def test_of_two_histories_that_have_not_failed_the_first_heard_holds(cloud, station):
    lot = station.lot().add(30)
    later = clone(lot).add(300).close()
    told = [station.upload(each).other_history for each in (lot.close(), later)]
    assert (told, later.outcome) == ([None, "unfailed"], "pass")
    assert opened(cloud, lot.history.id).decision.outcome == "inconclusive"


def test_an_event_needs_the_signature_of_a_station_at_the_senders_site(cloud, station):
    station.upload(lot := failed(station.lot()))
    elsewhere, undoing = Uploader(cloud, "Busan"), clone(lot).void(1, **TWO).history.events[-1]
    wrong = {
        "signed by nobody": None,
        "another fleet": fleet()[0],
        "the cloud itself": cloud.authority.signer(),
        "another key": Signer(station.signer.certificate, elsewhere.signer.key),
        "another site": elsewhere.signer,
    }
    for why, signer in wrong.items():
        signed = lot.history.copy().append(undoing.event.change, Moment(AT), signer)
        assert station.send([event_packet(signed)])[0].refusal, why
    assert "another site" in elsewhere.send([event_packet(signed)])[0].refusal
    assert "another site" in elsewhere.send([event_packet(undoing)])[0].refusal
    assert opened(cloud, lot.history.id) == lot.record

    cloud.authority.rotate()
    enrolled_again = Uploader(cloud)
    assert enrolled_again.send([event_packet(undoing)])[0].refusal is None
    assert opened(cloud, lot.history.id).reversals


def test_a_signed_event_that_the_rules_refuse_changes_nothing(cloud, station):
    station.upload(lot := failed(station.lot()))
    undoing = clone(lot).void(1, **TWO).history.events[-1]
    text = undoing.text.replace('"second":"Lee"', '"second":null')
    signature = station.signer.sign("lot event", text.encode())
    alone = events.SignedEvent(text=text, certificate=undoing.certificate, signature=signature)
    station.send([event_packet(alone)])
    assert opened(cloud, lot.history.id) == lot.record
    assert checked_lot(cloud.store, lot.history.id, cloud.authority.trust).found.disallowed == 1


@pytest.mark.parametrize("outcome", ["pass", "fail"])
def test_an_unsigned_upload_never_replaces_a_signed_lot(cloud, station, outcome):
    station.upload(lot := station.lot().add(30).close())
    station.send([lot_packet(unsigned(99, outcome, id=lot.history.id))])
    assert opened(cloud, lot.history.id) == lot.record.model_copy(update={"forked": True})


def test_a_record_of_format_1_cannot_say_that_it_is_signed(cloud, station):
    station.send([lot_packet(lot := unsigned(1, "pass", signed=True, head="a" * 64))])
    held = opened(cloud, lot.id)
    assert (held.decision.outcome, held.signed, held.head) == ("pass", False, None)


def test_a_lot_of_format_1_goes_on_as_events_once_its_station_is_upgraded(cloud, station):
    old = unsigned(2, "more")
    first = events.Opened(details=LotDetails(**dict(old)), judge=JUDGE, carried=True)
    lot = station.lot()
    lot.history = History.open(first, Moment(AT), station.signer, old.id)
    station.send([lot_packet(old), *events_of(lot)])
    assert opened(cloud, old.id) == old

    lot.do(events.Carried(revision=2, decision=old.decision, unaided=old.unaided))
    station.upload(lot.add(30))
    station.send([lot_packet(unsigned(1, "more"))])  # Late, from the same outbox.
    assert opened(cloud, old.id) == lot.record
    assert (lot.record.signed, lot.record.forked) == (False, False)


def test_the_lots_of_the_first_release_keep_their_records_and_are_unsigned(tmp_path):
    fixture = Path(__file__).parents[2] / "formats" / "v1" / "stored.tar.xz"
    with tarfile.open(fixture) as archive:
        archive.extractall(tmp_path, filter="data")
    cloud = Cloud.open(tmp_path / "home")
    before = [each.record for each in search.search(cloud.store, search.Search()).lots]
    catch_up(cloud.store)
    assert [opened(cloud, lot.id) for lot in before] == before
    assert {(lot.signed, lot.forked) for lot in before} == {(False, False)}


@both_databases
def test_a_fail_that_the_first_release_let_a_restored_station_replace_is_shown(cloud, station):
    closed = {"closed_at": AT, "closed_by": "Kim"}
    fail, passed = unsigned(3, "fail", **closed), unsigned(9, "pass", **closed)
    station.send([lot_packet(fail), lot_packet(passed)])
    with cloud.store.write() as connection:  # As that release left it.
        row = {"record": passed.model_dump(mode="json"), "outcome": "pass", "forked": False}
        connection.execute(update(lots).values(**row, reference_key=None))
        connection.execute(update(lot_revisions).values(heard=0, device_id=None))
    due = fail.model_copy(update={"forked": True})
    assert checked_lot(cloud.store, fail.id, cloud.authority.trust).stored.record == due
    catch_up(cloud.store)
    assert opened(cloud, fail.id) == due


@both_databases
def test_a_changed_or_removed_row_is_detected(cloud, station):
    def of(table, lot):
        if "tray_id" in table.c:
            return table.c.tray_id == lot.trays[0][0].id
        return next(iter(table.primary_key)) == lot.history.id

    def passing(lot):
        return json.loads(lot.record.model_dump_json().replace('"fail"', '"pass"'))

    last = lot_events.c.text.contains('"closed"')
    renamed = func.replace(lot_events.c.text, "Kim", "Lee")
    edits = [
        lambda lot: [update(lot_events).where(last).values(text=renamed)],
        lambda lot: [update(lot_events).where(last).values(text="{")],
        lambda lot: [delete(lot_events).where(last)],
        lambda lot: [delete(lot_events).where(lot_events.c.heard == 3)],
        lambda lot: [delete(lot_events)],
        lambda lot: [
            delete(packets).where(packets.c.sha256.in_(select(lot_events.c.sha256).where(last))),
            delete(lot_events).where(last),
        ],
        lambda lot: [update(lots).values(outcome="pass")],
        lambda lot: [update(lots).values(share=0)],
        lambda lot: [update(lots).values(outcome="pass", record=passing(lot), reference_key=None)],
        lambda lot: [update(lots).values(site="Busan")],
        lambda lot: [delete(lots)],
        lambda lot: [update(specimens).values(verdict="authentic")],
        lambda lot: [update(specimens).values(predicted="herb")],
        lambda lot: [delete(specimens).filter_by(position=3)],
        lambda lot: [delete(crops)],
    ]
    for seed, edit in enumerate(edits):
        station.upload(lot := failed(station.lot(seed)))
        assert report(cloud, lot.history.id, pictures=False).lot == lot.record
        with cloud.store.write() as connection:
            for statement in edit(lot):
                connection.execute(statement.where(of(statement.table, lot)))
        with pytest.raises(TamperedError):
            report(cloud, lot.history.id, pictures=False)


def test_a_crop_that_is_not_the_one_signed_for_is_detected(cloud, station):
    station.upload(lot := failed(station.lot()))
    with cloud.store.write() as connection:
        other = connection.execute(select(crops).filter_by(position=30)).one()._asdict()
        connection.execute(update(crops).filter_by(position=0).values(other | {"position": 0}))
    with pytest.raises(TamperedError, match="tray 1"):
        report(cloud, lot.history.id, pictures=False)


def test_a_backup_holds_the_events_and_which_history_came_first(cloud, station, tmp_path):
    lot = station.lot().add(30)
    later = clone(lot).add(300)
    station.upload(lot.close())
    station.upload(later)
    cloud.certify_server()
    backup.back_up(cloud, tmp_path / "backups")
    backup.restore(tmp_path / "backups", tmp_path / "new")
    due = lot.record.model_copy(update={"forked": True})
    assert report(Cloud.open(tmp_path / "new"), due.id, pictures=False).lot == due


def test_lots_that_share_a_photo_or_a_number_name_each_other(cloud, station):
    def photographed(sender, seed, **details):
        added = Lot(seed=seed).add(30).history.events[-1].event.change
        lot = sender.lot(seed, **details).do(added.model_copy(update={"photo_sha256": "f" * 64}))
        sender.upload(lot)
        return lot

    def repeats(lot):
        return {(each.of, each.id) for each in listed_lot(cloud.store, lot.history.id).repeats}

    elsewhere = Uploader(cloud, "Busan")
    first = photographed(station, 1)
    second = photographed(elsewhere, 2, reference="L-2", supplier="Another")
    assert repeats(first) == {("photo", second.history.id)}
    assert repeats(second) == {("photo", first.history.id)}
    station.upload(first.void(1))
    assert repeats(first) == repeats(second) == set()

    link = {"id": first.history.id, "reference": "L-1", "outcome": "more"}
    station.upload(retest := station.lot(3, opened={"retest_of": link, "act": TWO}))
    assert repeats(retest) == set()
    elsewhere.upload(unlinked := elsewhere.lot(4, reference=" l-1"))
    assert repeats(first) == repeats(retest) == {("number", unlinked.history.id)}
