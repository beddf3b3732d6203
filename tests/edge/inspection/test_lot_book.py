"""What a station lets people do to its lots, and what it sends of them."""

from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest

from herbx_base.errors import RefusedError
from herbx_edge.uplink.outbox import Outbox
from herbx_lots import history
from herbx_lots.history import History
from herbx_protocol import lot_events as events
from herbx_protocol.lots import Act, Specification
from herbx_protocol.receipts import Receipt, Receipts
from tests.support.books import Bench
from tests.support.lots import JUDGE, TWO, pieces
from tests.support.records import AT

SUCCESSOR = JUDGE.model_copy(
    update={"model": JUDGE.model.model_copy(update={"sha256": "b" * 64, "version": 2})}
)


def refusal(do, /, *given, **named):
    with pytest.raises(RefusedError) as raised:
        do(*given, **named)
    return raised.value.code


def failed(bench, **details):
    lot = bench.find(bench.add(bench.open(**details), 20, 20), 1, 20)
    assert lot.decision.outcome == "fail"
    return lot


def as_sent(bench, lot):
    sent = [each.record for each in bench.unsent() if each.header.id == lot.id]
    return History(sent, bench.keys[1])


def test_a_lot_passes_once_its_sacks_are_sampled_through_a_checked_camera(bench):
    lot = bench.add(bench.open(sacks=2), 150)
    assert (lot.decision.outcome, lot.decision.more_sacks) == ("more", 1)
    bench.restart()
    assert bench.add(lot, 150, sack=2).decision.outcome == "no-finding"
    assert bench.check().done
    lot = bench.book.lot(lot.id)
    assert (lot.decision.outcome, lot.decision.tally.seeds, lot.signed) == ("pass", 300, True)
    assert as_sent(bench, lot).record == lot


def test_a_refused_tray_changes_nothing(bench):
    lot = bench.add(bench.open(sacks=3), 12, photo=1)
    queued = bench.outbox.unsent()
    assert refusal(bench.add, lot, 12, photo=1) == "lot-tray-repeated"
    assert refusal(bench.add, lot, 12, sack=None) == "lot-sack-needed"
    assert refusal(bench.add, lot, 12, sack=4) == "lot-sack-needed"
    assert refusal(bench.add, lot, 0) == "tray-has-no-seed"
    assert refusal(bench.add, lot, 12, judge=SUCCESSOR) == "lot-has-other-model"
    assert refusal(bench.add, lot, 12, replaces=1) == "lot-retake-of-counted"
    assert bench.add(lot, 12, photo=1, id=lot.trays[0].id) == lot
    assert (bench.book.lot(lot.id), bench.outbox.unsent()) == (lot, queued)


def test_a_number_that_is_opened_again_is_a_linked_retest_at_no_looser_limit(bench):
    first = failed(bench, limit=0.02)
    assert refusal(bench.open, "l-1") == "lot-already-open"
    bench.act(first, events.Closed)
    assert refusal(bench.open, act=TWO, limit=0.5) == "limit-looser"
    assert refusal(bench.open, limit=None) == "second-person-needed"
    assert refusal(bench.open, act=TWO | {"reason": None}, limit=None) == "reason-needed"
    retest = bench.open(act=TWO, limit=None, supplier="Acme Ltd")
    assert (retest.limit, retest.retest_act.second) == (0.02, "Lee")
    assert (retest.retest_of.id, retest.retest_of.outcome) == (first.id, "fail")
    first = bench.book.lot(first.id)
    assert (first.retested_by.id, first.decision.outcome) == (retest.id, "fail")
    bench.act(retest, events.LotVoided)  # One person may, and it frees them of nothing.
    assert refusal(bench.open, limit=None) == "second-person-needed"


def test_a_lot_that_was_opened_by_mistake_is_voided_and_opened_afresh(bench):
    assert bench.act(bench.open(limit=0.005), events.LotVoided).decision.outcome == "void"
    assert bench.open(limit=0.05).limit == 0.05


def test_a_specification_gives_the_limit_which_can_only_be_tightened(bench):
    herb = Specification(herb="herb", limit=0.02)
    assert refusal(bench.open, limit=None) == "limit-needed"
    assert refusal(bench.open, specification=herb) == "limit-looser"
    assert bench.open(specification=herb, limit=None).limit == 0.02
    assert bench.open("L-2", specification=herb, limit=0.01).limit == 0.01


def test_a_photo_counts_in_one_lot_until_that_tray_or_lot_is_voided(bench):
    first = bench.add(bench.add(bench.open(), 30, photo=1), 30, photo=2)
    other = bench.open("L-2", supplier="Other")
    for _ in range(51):  # More than the trays that are compared by their looks.
        bench.add(other, 3)
    bench.restart()
    assert refusal(bench.add, other, 30, photo=1) == "tray-in-other-lot"
    bench.act(first, events.TrayVoided, tray=1)
    bench.add(other, 30, photo=1)
    assert refusal(bench.add, other, 30, photo=2) == "tray-in-other-lot"
    bench.act(first, events.LotVoided)
    assert len(bench.add(other, 30, photo=2).trays) == 53


def test_a_photo_of_a_check_counts_in_no_lot_but_may_check_another_claim(bench):
    bench.book.add_check_tray(JUDGE, "herb", *bench.tray(pieces(30), photo=1))
    assert refusal(bench.add, bench.open(), 30, photo=1) == "tray-in-check"
    again = bench.tray(pieces(30), photo=1)
    assert refusal(bench.book.add_check_tray, JUDGE, "fake", *again) == "check-tray-repeated"
    other = JUDGE.model_copy(update={"herb": "fake", "look_alikes": ("herb",)})
    assert bench.book.add_check_tray(other, "herb", *again).counts.of_counterfeit.total == 30


def test_a_mistaken_tray_is_voided_and_a_sack_number_corrected(bench):
    lot = bench.add(bench.add(bench.open(sacks=2), 20), 0, 29)
    assert lot.decision.outcome == "fail"
    assert refusal(bench.act, lot, events.TrayVoided, tray=2) == "second-person-needed"
    lot = bench.act(lot, events.TrayVoided, TWO, tray=2)
    assert (lot.decision.outcome, lot.with_voided.outcome) == ("more", "fail")
    assert bench.act(lot, events.SackCorrected, tray=1, sack=2).trays[0].sack == 2


def test_an_act_on_a_stale_revision_is_refused_and_one_sent_twice_is_recorded_once(bench):
    seen = bench.add(bench.open(), 300)
    lot = bench.add(seen, 10, 3)
    assert refusal(bench.act, lot, events.Closed, revision=seen.revision) == "lot-changed"
    assert bench.book.lot(lot.id).is_open
    lot = bench.find(lot, 2, 3)
    assert bench.find(lot, 2, 3) == lot
    assert bench.book.models_in_use() == {JUDGE.model.sha256}
    assert bench.act(lot, events.Closed, revision=lot.revision).closed_by == "Kim"
    assert (bench.book.models_in_use(), refusal(bench.add, lot, 9)) == (set(), "lot-closed")


def test_a_check_measures_only_its_own_source_and_set_up(bench):
    bench.check("camera")
    own = bench.add(bench.open(), 300)
    other = bench.add(bench.open("L-2"), 300, camera="phone")
    assert (own.decision.outcome, other.decision.outcome) == ("pass", "no-finding")
    assert (other.check, other.unmeasured_sources) == (None, ("phone",))
    bench.book.restart_checks()
    assert bench.book.lot(own.id) == own  # That check still describes its trays.
    assert bench.add(own, 10).decision.outcome == "no-finding"
    assert bench.check("camera", missed=75).source == "camera #2"
    assert bench.book.lot(own.id).decision.outcome == "more"


def test_a_check_tray_that_is_taken_back_leaves_open_lots_unmeasured(bench):
    bench.check()
    lot = bench.add(bench.open(), 300)
    bench.book.take_back_check_tray(JUDGE)
    assert bench.book.lot(lot.id).decision.outcome == "no-finding"


def test_a_report_says_who_vouched_for_the_check_as_it_now_is(bench):
    def show(truth, *counts):
        return bench.book.add_check_tray(JUDGE, truth, *bench.tray(pieces(*counts)))

    def page():
        return bench.book.report(lot.id, "Seoul").render("html").decode()

    lot, lee = bench.add(bench.open(), 300), Act(by="Lee")
    show("herb", 100)
    assert refusal(bench.book.sign_checks, JUDGE, lee) == "check-unfinished"
    seen = show("fake", 0, 100)
    assert bench.book.lot(lot.id).decision.outcome == "pass"
    bench.wait(1)
    show("fake", 0, 20)
    assert refusal(bench.book.sign_checks, JUDGE, lee, seen.at) == "check-changed"
    assert "Nobody has vouched" in page()
    for _ in range(2):
        bench.book.sign_checks(JUDGE, lee)
    assert "Lee vouched" in page()
    show("fake", 20)
    assert "Nobody has vouched" in page()
    bench.book.take_back_check_tray(JUDGE)  # What is left is what Lee signed.
    assert ("Lee vouched" in page(), "from the check: 1." in page()) == (True, True)
    bench.book.take_back_check_tray(JUDGE)
    assert "Nobody has vouched" in page()


def test_the_new_verdicts_after_a_recall_are_sent_with_the_lot(bench):
    lot = bench.add(bench.open(), 40)
    lot = bench.rejudge(lot, SUCCESSOR, lambda said: pieces(0, len(said)))
    assert (lot.decision.outcome, lot.earlier_models) == ("fail", (JUDGE.model,))
    assert bench.book.models_in_use() == {SUCCESSOR.model.sha256}
    assert bench.rejudge(lot, SUCCESSOR, None) == lot
    sent, [tray] = as_sent(bench, lot), [e.record for e in bench.unsent() if e.header.total]
    assert (sent.record, sent.current(1, tray, None)) == (
        lot,
        bench.book.evidence(lot.id, 1).record,
    )
    assert {each.verdict for each in sent.current(1, tray, None).specimens} == {"counterfeit"}


@pytest.mark.parametrize("told_by", ["cloud", "own clock"])
def test_a_clock_at_1970_is_marked_and_corrected_once_the_time_is_known(bench, told_by):
    true, bench.now = bench.now, datetime(1970, 1, 1, tzinfo=timezone.utc)
    lot = bench.act(bench.add(bench.open(), 10), events.Closed)
    assert (lot.clock_doubted, lot.opened_at.year) == (True, 1970)
    bench.wait(600)
    bench.restart()
    if told_by == "cloud":
        bench.book.clock.hear(true + timedelta(seconds=600))
    else:
        bench.now = true + timedelta(seconds=600)
    bench.book.catch_up()
    lot = bench.book.lot(lot.id)
    assert (lot.clock_doubted, lot.opened_at, lot.closed_at) == (False, true, true)
    assert as_sent(bench, lot).record == lot


def test_times_from_an_earlier_boot_stay_marked(bench):
    true, bench.now = bench.now, datetime(1970, 1, 1, tzinfo=timezone.utc)
    lot = bench.open()
    bench.now, bench.uptime = true, events.Uptime(boot="second", seconds=5)
    bench.restart()
    assert bench.add(lot, 10).clock_doubted


@pytest.mark.parametrize(("other", "outcome"), [("failed", "fail"), ("unfailed", "inconclusive")])
def test_word_of_another_history_is_recorded_once_even_across_a_restart(bench, other, outcome):
    def answer():
        told = {"record_id": lot.id, "other_history": other}
        receipts = [Receipt(sha256=each, **told) for each in bench.outbox.unsent()]
        bench.outbox.settle(Receipts(at=AT, receipts=receipts))

    lot = bench.add(bench.open(), 300)
    answer()
    bench.restart()
    lot = bench.book.lot(lot.id)
    assert (lot.forked, lot.decision.outcome) == (True, outcome)
    assert [each.record.event.change.kind for each in bench.unsent()] == ["diverged"]
    answer()
    bench.book.catch_up()
    assert (bench.book.lot(lot.id), bench.unsent()) == (lot, [])


def test_a_retest_by_one_person_is_not_released_once_its_void_first_test_has_failed(bench):
    bench.check()
    first = bench.act(bench.open(), events.LotVoided)
    retest = bench.act(bench.add(bench.open(), 300), events.Closed)
    told = Receipt(sha256=bench.outbox.unsent()[0], record_id=first.id, other_history="failed")
    bench.outbox.settle(Receipts(at=AT, receipts=[told]))
    bench.book.catch_up()
    assert refusal(bench.act, retest, events.Released, {"by": "Lee"}) == "lot-first-test-failed"
    again = bench.act(bench.add(bench.open(act=TWO), 300), events.Closed)
    assert bench.act(again, events.Released, {"by": "Lee"}).released


@pytest.mark.parametrize(("retests", "clock_s"), [(1, 60), (1, -60), (2, 60)])
def test_a_retest_is_not_released_once_a_pass_that_it_repeats_has_failed(bench, retests, clock_s):
    def passed(**details):
        return bench.act(bench.add(bench.open(**details), 300), events.Closed)

    bench.check()
    first, *_, retest = [passed(), *(passed(act=TWO, supplier="Acme Ltd") for _ in range(retests))]
    bench.now += timedelta(seconds=clock_s)
    bench.act(first, events.Weighed, weights={"sample_g": 9, "picked_g": 4, "limit": 0.02})
    with pytest.raises(RefusedError, match="turned out to have failed"):
        bench.act(retest, events.Released, {"by": "Lee"})
    assert bench.act(passed(act=TWO), events.Released, {"by": "Lee"}).released


class KilledError(BaseException):
    pass


class DyingOutbox(Outbox):
    die_at = None

    def _put(self, record_id, parts):
        kind = next(iter(parts))
        if self.die_at == f"before {kind}":
            raise KilledError
        super()._put(record_id, parts)
        if self.die_at == f"after {kind}":
            raise KilledError


@pytest.mark.parametrize("moment", ["before tray", "after tray", "before lot", "after lot"])
def test_whatever_is_counted_is_queued_once_after_a_kill(tmp_path, moment):
    with closing(Bench(tmp_path, outbox=DyingOutbox)) as bench:
        lot = bench.open()
        bench.book.catch_up()
        bench.outbox.die_at = moment
        with pytest.raises(KilledError):
            bench.add(lot, 12, photo=1, id="c" * 32)
        bench.restart()
        assert len(bench.book.lot(lot.id).trays) == moment.endswith("lot")
        assert as_sent(bench, lot).record == bench.book.lot(lot.id)
        lot = bench.add(lot, 12, photo=1, id="c" * 32)  # As the inbox offers it again.
        assert (len(lot.trays), as_sent(bench, lot).record) == (1, lot)
        assert [each.header.kind for each in bench.unsent()] == ["lot", "lot", "tray", "crops"]


def test_adding_a_tray_verifies_and_replays_no_earlier_event(bench, monkeypatch):
    lots = [bench.add(bench.open(reference), 10, photo=n) for n, reference in enumerate("AB")]
    monkeypatch.delattr(history.History, "_replay")
    for lot in lots * 2:
        bench.add(lot, 10)
        assert refusal(bench.add, lot, 10, sack=2) == "lot-sack-needed"


def test_search_puts_an_exact_reference_first_and_takes_no_number_for_an_id(bench):
    *_, lot = [bench.open(reference) for reference in ("7", "17", "70%")]
    assert [each.reference for each in bench.book.search("7")] == ["7", "70%", "17"]
    assert [each.reference for each in bench.book.search()] == ["70%", "17", "7"]
    assert bench.book.search(lot.id[:7]) == bench.book.search(lot.id[9:20]) == []
    assert bench.book.search("%") == bench.book.named(lot.id[:8].upper()) == [lot]
