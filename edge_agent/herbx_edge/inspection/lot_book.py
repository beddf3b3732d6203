"""What may be done to a station's lots. Each change is a signed event; `herbx_lots` has the rules.

Whenever the station is killed, whatever a lot counts is in the outbox or goes there at the next
start: a tray is queued before it is counted, and a lot stays due until its events are queued.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path

from cryptography import x509

from herbx_base.errors import RefusedError, UnavailableError
from herbx_edge.inspection import news
from herbx_edge.inspection.checks import CHECKS
from herbx_edge.inspection.clock import Clock
from herbx_edge.inspection.database import Keys
from herbx_edge.inspection.lot_index import Place
from herbx_edge.inspection.lot_reader import LotReader
from herbx_edge.inspection.lot_store import LotStore
from herbx_edge.inspection.recovery import refill_lots
from herbx_edge.inspection.repeats import Repeats
from herbx_edge.inspection.rescoring import rescored
from herbx_edge.inspection.retests import (
    Delivery,
    earlier_tests,
    require_no_later_failure,
    require_no_missed_failure,
    require_still_void,
)
from herbx_edge.storage.store_file import DamageMetError
from herbx_edge.uplink.outbox import Outbox
from herbx_lots.history import History, TamperedError
from herbx_lots.measurement import check_of
from herbx_lots.repeats import Fingerprint
from herbx_lots.report.evidence import Evidence
from herbx_lots.specifications import limit_for
from herbx_lots.state import NotFoundError
from herbx_lots.tally import tray_added
from herbx_protocol import lot_events as events
from herbx_protocol.lots import (
    Act,
    Judge,
    LotDetails,
    LotLink,
    LotRecord,
    Specification,
    StationCheck,
)
from herbx_protocol.verdicts import Prediction
from herbx_vision.arrays import Floats

Deed = (
    events.Found
    | events.Weighed
    | events.TrayVoided
    | events.SackCorrected
    | events.Closed
    | events.LotVoided
    | events.Released
)
_TIME_NOTED_EVERY = timedelta(minutes=10)


class LotBook(LotReader):
    """Thread-safe. A refused change leaves everything as it was. The caller verifies PINs."""

    def __init__(
        self,
        folder: Path,
        outbox: Outbox,
        keys: Keys,
        clock: Clock | None = None,
        certified: Mapping[str, str] | None = None,
        of_test_lots: Callable[[Judge], Sequence[StationCheck]] = lambda _: (),
    ) -> None:
        """`of_test_lots` gives what a judge's test lots have measured of this station's sources."""
        refill = partial(refill_lots, outbox=outbox)
        store = LotStore(folder / "lots.sqlite", keys, outbox.last_event, certified or {}, refill)
        super().__init__(store, clock or Clock())
        self.checks, self._outbox = store.checks, outbox
        self._of_test_lots = of_test_lots
        self._repeats = Repeats(self.store)
        self._queued: dict[str, int] = {}
        """How many of a lot's events are in the outbox, until the next transaction notes it."""
        signer, trust = keys()
        if holder := trust.holder(x509.load_pem_x509_certificate(signer.certificate.encode())):
            self.clock.verified = holder.issued_at.astimezone(timezone.utc)
        with suppress(UnavailableError):  # An agent must start on a full disk, to drain it.
            if noted := self._db.sealed("time"):
                self.clock.verified = max(self.clock.verified, datetime.fromisoformat(noted))
        self._time_noted = self.clock.verified
        with suppress(UnavailableError):
            self.catch_up()

    def checks_for(self, judge: Judge, earlier: Collection[str | None] = ()) -> list[StationCheck]:
        """All that measures a source for this judge. Lots and the API learn of checks only here."""
        tested = self._of_test_lots(judge)
        return self.checks.of(judge, earlier) + [
            each
            for each in tested
            if each.source in earlier or self.checks.is_in_use(each.source or "", judge)
        ]

    def open(
        self, delivery: Delivery, act: Act, judge: Judge, specification: Specification | None = None
    ) -> LotRecord:
        """A number that was used before makes it a retest."""
        with self._changing():
            earlier = earlier_tests(self.store, delivery, judge)
            fixed = specification.limit if specification else None
            limit = limit_for(delivery.limit, fixed, *(each.limit for each in earlier))
            first = earlier[0].link if earlier else None
            opened = events.Opened(
                details=LotDetails(**dict(delivery) | {"inspector": act.by, "limit": limit}),
                judge=judge,
                specification=specification,
                retest_of=first,
                act=act if first else None,
            )
            history = History.open(opened, self.clock.read()[0], self._db.keys()[0])
            self.store.put(history, 0)
            if first and first.outcome and self._index.has(first.id):
                link = LotLink(id=history.id, reference=delivery.reference)
                self._append(first.id, events.Retested(**dict(act), retest=link))
            return self._append(history.id, *self._news_of_checks(history))

    def add_tray(
        self,
        tray: Evidence,
        prints: Fingerprint,
        frame: bytes | None,
        photo_sha256: str | None = None,
        replaces: int | None = None,
    ) -> LotRecord:
        """Queue a tray for upload and count it in its lot. An id is only ever counted once."""
        record = tray.record
        with self._changing():
            lot = self.lot(record.lot or "")
            if any(each.id == record.id for each in lot.trays):
                return lot
            self._admit(tray, lot, replaces)
            namesakes = self._index.with_reference(lot.reference) if lot.retest_of else [lot.id]
            self._repeats.refuse(lot.id, namesakes, prints, photo_sha256, ())
            lot = self._append(lot.id, tray_added(record, tray.crops, photo_sha256, replaces))
            self.store.trays.put(place := Place(lot.id, len(lot.trays)), tray, prints)
            self._repeats.add(place, prints)
            self._outbox.put_tray(record, tray.crops, frame)
            return lot

    def act(self, lot_id: str, deed: Deed, revision: int | None = None) -> LotRecord:
        """`revision` is the one that the person saw. What is sent twice is recorded once."""
        with self._changing():
            history = self.history(lot_id)
            if news.is_recorded(deed, history):
                return history.record
            if revision not in (None, history.record.revision):
                raise RefusedError("lot-changed", lot=history.record.reference)
            if isinstance(deed, events.Released):
                require_still_void(self.store, history.record)
                require_no_later_failure(self.store, history.record, self.clock.read()[0].at)
                require_no_missed_failure(self.store, history.record)
            if isinstance(deed, events.TrayVoided | events.LotVoided):
                self._repeats.forget()
            return self._append(lot_id, deed)

    def rejudge(
        self,
        lot_id: str,
        judge: Judge,
        backend: str,
        classify: Callable[[Evidence], tuple[Sequence[Prediction], Floats]],
    ) -> LotRecord:
        """Move an open lot to another model, which judges every stored piece. Findings stand."""
        with self._changing():
            lot = self.lot(lot_id)
            if lot.model.sha256 == judge.model.sha256 or not lot.is_open:  # Another was first.
                return lot
            changes: list[events.Change] = []
            for number in range(1, len(lot.trays) + 1):
                verdicts, heatmaps = classify(self.evidence(lot_id, number))
                self.store.trays.put_heatmaps(Place(lot_id, number), heatmaps)
                changes += rescored(number, verdicts)
            checks = tuple(self.checks_for(judge, sources_of(lot)))
            changes.append(events.JudgedAgain(judge=judge, backend=backend, checks=checks))
            return self._append(lot_id, *changes)

    def add_check_tray(
        self,
        judge: Judge,
        truth: str,
        tray: Evidence,
        prints: Fingerprint,
        photo_sha256: str | None = None,
        by_others: Mapping[str, Sequence[Prediction]] | None = None,
    ) -> StationCheck:
        """Count a tray of known pieces. `by_others` are open lots' versions' verdicts, by hash."""
        verdicts = {**(by_others or {}), judge.model.sha256: tray.record.specimens}
        source, at = tray.record.source or "", self.clock.best()
        with self._changing():
            unrelated = self.checks.unrelated(judge, source)
            self._repeats.refuse(CHECKS, [CHECKS], prints, photo_sha256, unrelated)
            place = self.checks.add(judge, truth, tray, prints, photo_sha256, verdicts, at)
            self._repeats.add(place, prints)
            self._spread_checks()
            scored = (each for each in self.checks.of(judge) if each.source == source)
            return next(scored, None) or check_of(judge, source, {}, at)

    def sign_checks(self, judge: Judge, act: Act, seen: datetime | None = None) -> None:
        with self._changing():
            self.checks.sign(judge, act, self.clock.best(), seen)
            self._spread_checks()

    def take_back_check_tray(self, judge: Judge) -> None:
        with self._changing():
            self.checks.take_back(judge)
            self._repeats.forget()
            self._spread_checks()

    def restart_checks(self, only: Judge | None = None) -> None:
        """Of one model and claim, or all, as after a change of lamp."""
        with self._changing():
            self.checks.restart(only)
            self._spread_checks()

    def spread_checks(self) -> None:
        """Tell open lots of the checks that have been scored for their versions since."""
        with self._changing():
            self._spread_checks()

    def catch_up(self) -> None:
        """Record what has been learned of other histories and of the time, and queue it all."""
        with self._db.held():
            forks, known = self._outbox.forks(), self.clock.read()[1]
            with self._db.transaction():
                for lot_id, failed in forks:
                    with suppress(NotFoundError, TamperedError):
                        self._append(lot_id, *news.of_fork(self.history(lot_id), failed))
                for lot_id in self._index.doubted_in(known.boot) if known else ():
                    with suppress(TamperedError):
                        self._append(lot_id)
                if abs((verified := self.clock.verified) - self._time_noted) > _TIME_NOTED_EVERY:
                    self._db.seal("time", verified.isoformat())
                    self._time_noted = verified
                self._note_queued()
            self._outbox.drop_forks(forks)
            self._queue()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._db.held():
            if self._outbox.forks():
                self.catch_up()
            with self._db.transaction():
                yield
                self._note_queued()
            with suppress(DamageMetError):  # The change is made, and its lot stays due.
                self._queue()

    def _queue(self) -> None:
        """A kill before `_note_queued` has them queued again, which the outbox ignores."""
        for lot_id, queued in self._index.due():
            with suppress(TamperedError):
                self._outbox.put_events((every := self.history(lot_id).events)[queued:])
                self._queued[lot_id] = len(every)

    def _note_queued(self) -> None:
        while self._queued:
            lot_id, queued = self._queued.popitem()
            with suppress(NotFoundError, TamperedError):
                due = queued < len(self.history(lot_id).events)
                self._index.update(lot_id, queued=queued, due=int(due))

    def _append(self, lot_id: str, *changes: events.Change) -> LotRecord:
        """And date the lot's doubted events, if the time is known by now."""
        history, signer = self.history(lot_id).copy(), self._db.keys()[0]
        (when, known), since = self.clock.read(), len(history.events)
        for change in changes:
            history.append(change, when, signer)
        if known and known.boot in history.doubted_boots:
            history.append(known, when, signer)
        if len(history.events) > since:
            self.store.put(history, since)
        return history.record

    def _admit(self, tray: Evidence, lot: LotRecord, replaces: int | None) -> None:
        record = tray.record
        if not lot.is_open:
            if lot.voided:
                raise RefusedError("lot-void", lot=lot.reference)
            raise RefusedError("lot-closed", lot=lot.reference)
        if lot.decision.outcome == "inconclusive":
            if lot.forked:
                raise RefusedError("lot-has-other-history", lot=lot.reference)
            raise RefusedError("lot-at-cap", lot=lot.reference)
        if (record.model.sha256, record.model.claim) != (lot.model.sha256, lot.model.claim):
            sha256 = lot.model.sha256[:12]
            raise RefusedError("lot-has-other-model", lot=lot.reference, sha256=sha256)
        if record.sack is None or record.sack > lot.sacks:
            raise RefusedError("lot-sack-needed", sacks=lot.sacks)
        if replaces and not self.history(lot.id).tray(replaces).listed.voided:
            raise RefusedError("lot-retake-of-counted", tray=replaces)
        for number, other in enumerate(lot.trays, 1) if replaces else ():
            if other.replaces == replaces and not other.voided:
                raise RefusedError("tray-was-retaken", tray=replaces, later=number)

    def _spread_checks(self) -> None:
        for lot in self.open_lots():
            self._append(lot.id, *self._news_of_checks(self.history(lot.id)))

    def _news_of_checks(self, history: History) -> Iterator[events.Checked]:
        return news.of_checks(history, self.checks_for(lot := history.record, sources_of(lot)))


def sources_of(lot: LotRecord) -> set[str | None]:
    return {tray.source for tray in lot.trays}
