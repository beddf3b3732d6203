"""What other tests under a lot's number mean for its Pass.

A station links two tests of one number if they share the supplier or the herb, so that retyping a
name escapes nothing. But only a test that shares both is known to be of the same goods.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import select

from herbx_cloud.lots.reading import checked_lot
from herbx_cloud.lots.suppliers import Suppliers
from herbx_lots.history import TamperedError
from herbx_lots.wording import limit_text
from herbx_protocol.lot_events import Formality, SignedEvent
from herbx_protocol.lots import ACCEPTED, LotRecord, Outcome, folded
from herbx_protocol.signatures import Trust
from herbx_store.objects import NotArrivedError
from herbx_store.schema.records import lots
from herbx_store.store import Store

_COLUMNS = (
    *lots.c["id", "supplier", "claim", "herb_key", "site", "outcome", "retest_of", "received_at"],
    lots.c.record["limit"].as_float().label("limit"),
    lots.c.record[("retest_of", "outcome")].as_string().label("first_outcome"),
)


class Retest(NamedTuple):
    id: str
    reference: str
    record: LotRecord | None = None
    """None if it has not arrived, or is damaged."""

    @property
    def outcome(self) -> Outcome | None:
        return self.record.decision.outcome if self.record else None


class Fail(NamedTuple):
    site: str
    limit: str
    """As text."""


class OtherTests:
    def __init__(self, store: Store, reference: str, trust: Trust) -> None:
        self._store, self._trust = store, trust
        query = select(*_COLUMNS).where(lots.c.reference_key == folded(reference))
        with store.read() as connection:
            self._supplier = Suppliers(connection).key
            self._rows = {row.id: row for row in connection.execute(query.order_by("received_at"))}

    def any_failed(self) -> bool:
        return any(row.outcome == "fail" for row in self._rows.values())

    def replacing(self, lot: LotRecord) -> Retest | None:
        """The latest retest of the same goods, or else one of other goods that did not pass."""
        retests = [each for each in self._retests(lot) if each.outcome != "void"]
        own = [each for each in retests if not each.record or self._is_same_goods(each.id, lot.id)]
        return next(reversed(own or [e for e in retests if e.outcome not in ACCEPTED]), None)

    def unanswered_fail(self, lot: LotRecord) -> Fail | None:
        """The one with the tightest limit, of its supplier's and of the tests that it repeats."""
        shown: dict[str, Outcome | None] = {}  # Each earlier test's result, when it was retested.
        row = self._rows.get(lot.id)
        while row and row.retest_of and row.retest_of not in shown:
            shown[row.retest_of] = row.first_outcome
            row = self._rows.get(row.retest_of)
        is_retest = any(self._is_same_goods(each, lot.id) for each in shown)
        is_by_two = is_retest and lot.retest_act and lot.retest_act.second
        failed = (row for row in self._rows.values() if row.outcome == "fail")
        for row in sorted(failed, key=lambda each: each.limit):
            if row.id == lot.id or shown.get(row.id) == "fail":
                continue
            counts = row.id in shown or self._supplier(row.supplier) == self._supplier(lot.supplier)
            if counts and not (
                is_by_two and lot.limit <= row.limit and self._came_first(row.id, lot)
            ):
                return Fail(row.site, limit_text(row.limit))
        return None

    def _is_same_goods(self, *lot_ids: str) -> bool:
        rows = [self._rows[each] for each in lot_ids if each in self._rows]
        goods = {(self._supplier(row.supplier), row.herb_key, folded(row.claim)) for row in rows}
        return len(rows) == len(lot_ids) and len(goods) == 1

    def _retests(self, lot: LotRecord) -> Iterator[Retest]:
        """Each after the test that it repeats. Only one of the two need name the other."""
        waiting, seen = [lot], {lot.id}
        while waiting:
            first = waiting.pop(0)
            named = [row.id for row in self._rows.values() if row.retest_of == first.id]
            for id_ in (*named, *([first.retested_by.id] if first.retested_by else ())):
                if id_ not in seen:
                    seen.add(id_)
                    record = None
                    with suppress(NotArrivedError, TamperedError):
                        record = checked_lot(self._store, id_, self._trust).found.record
                        waiting.append(record)
                    yield Retest(id_, lot.reference, record)

    def _came_first(self, failed_id: str, lot: LotRecord) -> bool:
        """Whether all that could have made it fail had arrived when `lot` was opened."""
        try:
            branches = checked_lot(self._store, failed_id, self._trust).found.branches
        except TamperedError:
            return False
        # The signed time outlasts a restore, and the cloud's outlasts a clock that is ahead.
        opened_at = min(lot.opened_at, self._rows[lot.id].received_at)
        return all(
            each.received_at < opened_at
            or (
                isinstance(each.content, SignedEvent)
                and isinstance(each.content.event.change, Formality)
            )
            for branch in branches
            for each in branch.heard
        )
