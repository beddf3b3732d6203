"""Whether a lot's number was used before, and what that means for a new lot."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from pydantic import Field

from herbx_base.errors import RefusedError
from herbx_edge.inspection.lot_store import LotStore
from herbx_edge.inspection.past_lots import PastLot
from herbx_lots.history import TamperedError
from herbx_protocol.lot_events import Formality
from herbx_protocol.lots import Judge, Limit, LotLink, LotRecord, Typed
from herbx_protocol.message import Message


class Delivery(Message):
    """What is typed to open a lot."""

    reference: Typed
    supplier: Typed
    claim: Typed
    sacks: int = Field(ge=1, le=100_000)
    limit: Limit | None = None
    """It may be left out if the herb has a specification, or this is a retest."""


class EarlierTest(NamedTuple):
    link: LotLink
    """Without an outcome if the lot is damaged."""
    limit: float | None


def earlier_tests(store: LotStore, delivery: Delivery, judge: Judge) -> list[EarlierTest]:
    """The one to link to comes first: the latest, but a void one only if all are void.

    Otherwise one person could void a retest, and then open the number freely.
    """
    found = []
    for lot_id, lot in [*_kept(store, delivery.reference), *_past(store, delivery.reference)]:
        if lot is None:
            found.append(EarlierTest(LotLink(id=lot_id, reference=delivery.reference), None))
        elif lot.is_same_goods(delivery.supplier, delivery.claim, judge):
            found.append(EarlierTest(lot.link, lot.limit))
    return sorted(found, key=lambda each: each.link.outcome == "void")


def require_still_void(store: LotStore, lot: LotRecord) -> None:
    """One person may retest a void lot, which may since have turned out to have failed."""
    while (first := lot.retest_of) and first.outcome == "void":
        if not store.index.has(first.id):
            past = dict(_past(store, first.reference)).get(first.id)
            if past and past.link.outcome == "void":
                return
            raise RefusedError("lot-first-test-failed", lot=first.reference)
        if not (lot := store.lot(first.id)).voided:
            raise RefusedError("lot-first-test-failed", lot=lot.reference)


def require_no_later_failure(store: LotStore, lot: LotRecord, now: datetime) -> None:
    """A retest answers only for what its earlier tests had shown when it was opened."""
    kept = {each.id: each for each in store.listed(store.index.with_reference(lot.reference))}
    link = lot.retest_of
    while link and (first := kept.pop(link.id, None)):
        if first.decision.outcome == "fail" and link.outcome != "fail":
            steps = (
                e for e in store.history(first.id).steps() if not isinstance(e.change, Formality)
            )
            # Its own link needs no clock. An older one does not say what was known by then.
            if link is lot.retest_of or any(lot.opened_at < each.at <= now for each in steps):
                raise RefusedError("lot-first-test-failed", lot=lot.reference)
        link = first.retest_of


def require_no_missed_failure(store: LotStore, lot: LotRecord) -> None:
    """A lot may have been opened while the station had lost the failed test of its goods.

    It stands only if it is what that test would have allowed: by two people, and no looser.
    """
    if lot.retested_by or not lot.signed:
        return
    by_two = lot.retest_of and lot.retest_of.outcome != "void"
    kept = map(PastLot.of, store.listed(store.index.with_reference(lot.reference)))
    for other in filter(None, [*kept, *dict(_past(store, lot.reference)).values()]):
        failed = other.link.outcome == "fail" and other.link.id != lot.id
        allowed = by_two and lot.limit <= (other.limit or lot.limit)
        if failed and not allowed and other.is_same_goods(lot.supplier, lot.claim, lot):
            raise RefusedError("lot-number-had-failed", lot=lot.reference)


def _kept(store: LotStore, reference: str) -> Iterator[tuple[str, PastLot | None]]:
    """None for a lot that is damaged from its first event on."""
    for lot_id in store.index.with_reference(reference):
        try:
            lot = store.lot(lot_id)
        except TamperedError:
            if opening := store.opening(lot_id):
                unknown = LotLink(id=lot_id, reference=opening.reference)
                yield lot_id, PastLot.of(opening).model_copy(update={"link": unknown})
            else:
                yield lot_id, None
        else:
            if lot.is_open:
                raise RefusedError("lot-already-open", lot=reference)
            yield lot_id, PastLot.of(lot)


def _past(store: LotStore, reference: str) -> Iterator[tuple[str, PastLot | None]]:
    for lot_id, text in store.index.past(reference):
        try:
            yield lot_id, PastLot.model_validate_json(text)
        except ValueError:
            yield lot_id, None
