"""What other tests under a lot's number mean for its Pass.

A station links two tests of one number if they share the supplier or the herb, so that retyping a
name escapes nothing. But only the same supplier's test is of the same goods.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select

from herbx_cloud.lots.reading import checked_lot, heard_of
from herbx_cloud.lots.suppliers import Suppliers
from herbx_protocol.lot_events import ClockKnown, Closed, Released, Retested, SignedEvent
from herbx_protocol.lots import LotRecord, Outcome, folded
from herbx_protocol.signatures import Trust
from herbx_store.objects import NotArrivedError
from herbx_store.schema.records import lots
from herbx_store.store import Store

ACCEPTED = ("pass", "no-finding")
_FIRST_OUTCOME = lots.c.record[("retest_of", "outcome")].as_string().label("first_outcome")


class Retest(NamedTuple):
    id: str
    reference: str
    supplier: str | None = None
    outcome: Outcome | None = None
    """Both are None until it has arrived."""


class OtherTests:
    def __init__(self, store: Store, reference: str, trust: Trust) -> None:
        self._store, self._trust = store, trust
        columns = lots.c["id", "supplier", "site", "outcome", "retest_of", "received_at"]
        query = select(*columns, _FIRST_OUTCOME).filter_by(reference_key=folded(reference))
        with store.read() as connection:
            self._supplier = Suppliers(connection).key
            self._rows = {row.id: row for row in connection.execute(query.order_by("received_at"))}

    def any_failed(self) -> bool:
        return any(row.outcome == "fail" for row in self._rows.values())

    def replacing(self, lot: LotRecord) -> Retest | None:
        """The latest retest of the same goods, or else another supplier's that did not pass."""
        retests = [each for each in self._retests(lot) if each.outcome != "void"]
        own = [each for each in retests if self._is_same(each.supplier or lot.supplier, lot)]
        return next(reversed(own or [e for e in retests if e.outcome not in ACCEPTED]), None)

    def unanswered_fail(self, lot: LotRecord) -> str | None:
        """The site of a Fail of the same goods that this lot's inspectors cannot have known of."""
        known, is_retest, seen, row = set(), False, {lot.id}, self._rows.get(lot.id)
        while row and row.retest_of and row.retest_of not in seen:
            seen.add(row.retest_of)
            if (
                row.first_outcome == "fail"
            ):  # Its station showed that Fail, and asked for two people.
                known.add(row.retest_of)
            row = self._rows.get(row.retest_of)
            is_retest |= row is not None and self._is_same(row.supplier, lot)
        is_by_two = is_retest and lot.retest_act and lot.retest_act.second
        for row in self._rows.values():
            if row.outcome != "fail" or row.id in {*known, lot.id}:
                continue
            # The signed time outlasts a restore, and the cloud's outlasts a clock that is ahead.
            if self._is_same(row.supplier, lot) and not (
                is_by_two
                and self._last_news(row.id) < min(lot.opened_at, self._rows[lot.id].received_at)
            ):
                return str(row.site)
        return None

    def _is_same(self, supplier: str, lot: LotRecord) -> bool:
        return self._supplier(supplier) == self._supplier(lot.supplier)

    def _retests(self, lot: LotRecord) -> Iterator[Retest]:
        """Each after the test that it repeats. Only one of the two need name the other."""
        waiting, seen = [lot], {lot.id}
        while waiting:
            first = waiting.pop(0)
            named = [row.id for row in self._rows.values() if row.retest_of == first.id]
            for id_ in (*named, *([first.retested_by.id] if first.retested_by else ())):
                if id_ in seen:
                    continue
                seen.add(id_)
                try:
                    waiting.append(
                        retest := checked_lot(self._store, id_, self._trust).found.record
                    )
                except NotArrivedError:
                    yield Retest(id_, lot.reference)
                else:
                    yield Retest(id_, retest.reference, retest.supplier, retest.decision.outcome)

    def _last_news(self, lot_id: str) -> datetime:
        """When the cloud last heard anything that could have changed that lot's result."""
        with self._store.read() as connection:
            heard = heard_of(connection, [lot_id])[lot_id]
        return max(
            each.received_at
            for each in heard
            if not isinstance(each.content, SignedEvent)
            or not isinstance(each.content.event.change, Closed | Released | Retested | ClockKnown)
        )
