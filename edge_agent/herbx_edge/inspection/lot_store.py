"""Where a station keeps its lots. What it gives comes from verified events, or a signed note.

Each lot's note names its last event, so that removing the last ones shows. The outbox is a second
witness. The rules are in `lot_book`.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from herbx_base.errors import NewerFormatError, RefusedError
from herbx_base.phrases import Phrase, phrase, some_of
from herbx_edge.inspection import lost_lots, lot_index, tray_store
from herbx_edge.inspection.carrying_over import retold
from herbx_edge.inspection.checks import CHECKS, Checks
from herbx_edge.inspection.database import Database, Keys, as_text
from herbx_edge.inspection.lot_index import SHORT_ID, LotIndex, Place
from herbx_edge.inspection.past_lots import PastLot, is_worth_remembering
from herbx_edge.inspection.tray_store import TrayStore
from herbx_lots.history import History, TamperedError, signer_of
from herbx_lots.state import NotFoundError
from herbx_protocol.lot_events import SignedEvent
from herbx_protocol.lots import LotRecord, StationCheck
from herbx_protocol.message import Message

FORMAT = 2
_KEPT_HISTORIES, _KEPT_ENDED = 64, 4
"""In memory. A long lot's takes megabytes, and one that has ended is seldom read again."""
_SCHEMA = f"""
{lot_index.SCHEMA};
CREATE TABLE events (
    lot TEXT, number INTEGER, text TEXT, certificate TEXT, signature TEXT,
    PRIMARY KEY (lot, number));
CREATE TABLE notes (name TEXT PRIMARY KEY, text TEXT, certificate TEXT, signature TEXT);
PRAGMA user_version = {FORMAT}
"""
_LATER_SCHEMA = f"{tray_store.RETENTION_SCHEMA}; {lost_lots.SCHEMA}"
_log = logging.getLogger(__name__)


class _Summary(Message):
    head: str
    record: LotRecord | None
    """Of a lot that has ended, so that a list need not replay it."""


class LotStore:
    """Thread-safe. `last_queued` gives the latest event of a lot that the outbox still holds.

    An event that bears a key of `certified` as its certificate is read as bearing the value.
    `refill` is called in a transaction when the file has been made again after damage.
    """

    def __init__(
        self,
        path: Path,
        keys: Keys,
        last_queued: Callable[[str], SignedEvent | None],
        certified: Mapping[str, str],
        refill: Callable[["LotStore"], None],
    ) -> None:
        self._certified, self._refill = certified, refill
        schema = f"{tray_store.SCHEMA}; {_SCHEMA}; {_LATER_SCHEMA}"
        self.database = self._db = Database(
            path, FORMAT, schema, keys, self._examine, tray_store.TABLES
        )
        self.index, self.trays = LotIndex(self._db), TrayStore(self._db)
        self.checks = Checks(self._db, self.index, self.trays)
        self.lost = lost_lots.LostLots(self._db, self.index)
        self.spoiled: set[str] = set()
        """Lots of which a tray was found altered, until they are listed to be fetched again."""
        self._last_queued = last_queued
        self._histories: dict[str, tuple[int, History]] = {}
        self._damaged: dict[str, tuple[int, Phrase]] = {}
        """With the generation in which each was found so, and why."""
        self._edited = False

    def close(self) -> None:
        self._db.close()

    @property
    def problem(self) -> Phrase | None:
        """What has been found altered since the agent started."""
        if damaged := sorted(lot_id[:SHORT_ID] for lot_id in [*self._damaged]):
            return phrase("lots-damaged", ids=some_of(damaged, 5))
        return phrase("lot-store-edited") if self._edited else None

    def damaged_ids(self) -> set[str]:
        return {*self._damaged}

    def history(self, lot_id: str) -> History:
        """Shared, so change only a copy. Raises `NotFoundError` or `TamperedError`."""
        with self._db.held():
            generation, history = self._histories.get(lot_id, (None, None))
            if history is None or generation != self._db.generation:
                if not self.index.has(lot_id):
                    if self.index.is_past(lot_id):
                        raise NotFoundError("lot-only-in-cloud")
                    raise NotFoundError("lot-id-unknown", id=lot_id)
                history = self._read(lot_id)
            return self._keep(history)

    def lot(self, lot_id: str) -> LotRecord:
        return self.history(lot_id).record

    def altered(self, limit: int) -> list[str]:
        """Of the newest lots. Others can be used between any two."""
        found = []
        for lot_id in self.index.holding("", limit):
            try:
                with self._db.held():
                    self._read(lot_id)
            except TamperedError:
                found.append(lot_id)
        return found

    def listed(self, lot_ids: Iterable[str]) -> list[LotRecord]:
        """Damaged lots are left out, and `problem` names them."""
        lots = []
        with self._db.held():
            for lot_id in lot_ids:
                with suppress(TamperedError):
                    lots.append(self._summarised(lot_id) or self.lot(lot_id))
        return lots

    def put(self, history: History, since: int) -> None:
        """Store the events after the first `since`, inside a transaction."""
        for number, each in enumerate(history.events[since:], since + 1):
            row = history.id, number, each.text, each.certificate, each.signature
            self._db.rows("INSERT INTO events VALUES (?, ?, ?, ?, ?)", *row)
        self._summarise(history)
        self.index.put(history, since)
        self._keep(history)

    def forget(self, lot: LotRecord) -> None:
        """In a transaction, and only of a lot that the cloud holds whole."""
        self.lost.note_gone(lot.id, self.lost.count(lot.id))
        for number in range(1, len(lot.trays) + 1):
            self.trays.drop(Place(lot.id, number))
        for table in ("events", "ended", "receipted"):
            self._db.rows(f"DELETE FROM {table} WHERE lot = ?", lot.id)
        self._db.rows("DELETE FROM notes WHERE name = ?", f"lot/{lot.id}")
        self.index.forget(lot.id, PastLot.of(lot) if is_worth_remembering(lot) else None)
        self._histories.pop(lot.id, None)

    def restore(self, lot_id: str, queued: Sequence[SignedEvent]) -> History:
        """Fill in a lot from the outbox's events, in a transaction. Raises `TamperedError`."""
        with suppress(NotFoundError, TamperedError):
            return self.history(lot_id)
        self._damaged.pop(lot_id, None)
        self._db.rows("INSERT OR IGNORE INTO lots (id) VALUES (?)", lot_id)
        for each in queued:
            row = lot_id, each.event.number, each.text, each.certificate, each.signature
            self._db.rows("REPLACE INTO events VALUES (?, ?, ?, ?, ?)", *row)
        if self._summary(lot_id) is None:  # A note that is left still says where the lot ends.
            with suppress(TamperedError):
                self._summarise(History(self._events(lot_id), self._db.keys()[1]))
        return self.history(lot_id)

    def signed_events(self, lot_id: str) -> dict[int, SignedEvent]:
        """Those that are still as a station signed them, and in their own rows, by number."""
        found, trust = {}, self._db.keys()[1]
        with self._db.held():
            numbers = self._db.column("SELECT number FROM events WHERE lot = ? ORDER BY 1", lot_id)
            for number, signed in zip(numbers, self._events(lot_id), strict=False):
                with suppress(RefusedError):
                    signer_of(signed, trust)
                    if (signed.id, signed.event.number) == (lot_id, number):
                        found[number] = signed
        return found

    def complete(self, history: History, in_cloud: int) -> bool:
        """Add the events that are missing or altered, in a transaction. Whether anything changed.

        The first `in_cloud` need not be sent. A note that is left still says where the lot ends.
        """
        lot_id, summary = history.id, self._summary(history.id)
        held, hashes = self.signed_events(lot_id), [each.sha256 for each in history.events]
        missing = [each for each in history.events if each.event.number not in held]
        for each in missing:
            key, row = (lot_id, each.event.number), (each.text, each.certificate, each.signature)
            self._db.rows(
                "INSERT INTO altered SELECT * FROM events WHERE (lot, number) = (?, ?)", *key
            )
            self._db.rows("REPLACE INTO events VALUES (?, ?, ?, ?, ?)", *key, *row)
        if is_behind := summary is None or summary.head in hashes[:-1]:
            self._summarise(history)
        if not (missing or is_behind):
            return False
        self._histories.pop(lot_id, None)
        self._damaged.pop(lot_id, None)
        self.index.name(lot_id, history.record)
        with suppress(TamperedError):
            self._read(lot_id)
            self.index.drop_photos(lot_id)
            self.index.put(history, 0)
            self.index.update(lot_id, queued=in_cloud, due=int(in_cloud < len(hashes)))
        return True

    def opening(self, lot_id: str) -> LotRecord | None:
        """A damaged lot as it was opened, if that much is whole."""
        with suppress(TamperedError):
            return History(self._events(lot_id, "LIMIT 1"), self._db.keys()[1]).record
        return None

    def uncertified(self) -> list[str]:
        """The lots from before the station was enrolled, oldest first, until `certify`."""
        query = "SELECT lot FROM events WHERE number = 1 AND certificate = ? ORDER BY rowid"
        return [str(lot_id) for own in self._certified for lot_id in self._db.column(query, own)]

    def certify(self, lot_id: str) -> None:
        for own, fleets in self._certified.items():
            change = "UPDATE events SET certificate = ? WHERE lot = ? AND certificate = ?"
            self._db.rows(change, fleets, lot_id, own)

    def _keep(self, history: History) -> History:
        self._histories.pop(history.id, None)
        self._histories[history.id] = self._db.generation, history
        if len(self._histories) > _KEPT_HISTORIES:
            del self._histories[next(iter(self._histories))]
        ended = [lot for lot, (_, each) in self._histories.items() if not each.record.is_open]
        for lot_id in ended[:-_KEPT_ENDED]:
            del self._histories[lot_id]
        return history

    def _events(self, lot_id: str, clause: str = "") -> list[SignedEvent]:
        columns = as_text("text", "certificate", "signature")
        query = f"SELECT {columns} FROM events WHERE lot = ? ORDER BY number {clause}"
        rows = self._db.signed_rows(query, lot_id)
        return [
            SignedEvent(text=text, certificate=self._certified.get(by, by), signature=signature)
            for text, by, signature in rows
        ]

    def _summarise(self, history: History) -> None:
        lot = history.record
        summary = _Summary(head=history.events[-1].sha256, record=None if lot.is_open else lot)
        self._db.seal(f"lot/{lot.id}", summary.model_dump_json())

    def _summary(self, lot_id: str) -> _Summary | None:
        text = self._db.sealed(f"lot/{lot_id}")
        return None if text is None else _Summary.model_validate_json(text)

    def _read(self, lot_id: str) -> History:
        generation, cause = self._damaged.get(lot_id, (None, None))
        if cause and generation == self._db.generation:
            raise TamperedError(cause)
        try:
            history = self._verified(lot_id)
        except TamperedError as error:
            self._damaged[lot_id] = self._db.generation, error.phrase
            raise
        self._damaged.pop(lot_id, None)
        return history

    def _verified(self, lot_id: str) -> History:
        history = History(self._events(lot_id), self._db.keys()[1])
        summary, queued = self._summary(lot_id), self._last_queued(lot_id)
        hashes = [each.sha256 for each in history.events]
        ends = history.id == lot_id and summary and summary.head == hashes[-1]
        if not ends or (queued and queued.sha256 not in hashes):
            raise TamperedError("lot-end-altered", number=len(hashes))
        return history

    def _summarised(self, lot_id: str) -> LotRecord | None:
        if lot_id in self._histories or lot_id in self._damaged:
            return None
        if (summary := self._summary(lot_id)) is None or summary.record is None:
            return None
        last, queued = self._events(lot_id, "DESC LIMIT 1"), self._last_queued(lot_id)
        witnessed = {each.sha256 for each in (*last, queued) if each}
        return summary.record if last and witnessed == {summary.head} else None

    def _examine(self, was_damaged: bool) -> None:
        if (found := self._db.value("PRAGMA user_version")) == 1:
            self._carry_over()
        elif not found:
            self._create(f"{tray_store.SCHEMA}; {_SCHEMA}", {})
        for statement in _LATER_SCHEMA.split(";"):
            self._db.rows(statement)
        if was_damaged:
            self.lost.note_damage()
            self._refill(self)
        self._edited |= not self.checks.are_whole() and not was_damaged
        if not self.index.is_whole():
            _log.error("the index of lots was altered, and is made again from their events")
            self._edited |= not was_damaged
            self._index_again()
            self.lost.note_damage()  # Only the cloud knows which old lots had failed.

    def _create(self, schema: str, old_checks: dict[str, StationCheck]) -> None:
        for statement in schema.split(";"):
            self._db.rows(statement)
        self.index.seal_as_it_is()
        self.checks.begin(old_checks)

    def _index_again(self) -> None:
        """Every lot is then due from its first event, since that mark may be what was edited."""
        named = "SELECT substr(name, 5) FROM notes WHERE name GLOB 'lot/*'"
        opened = "SELECT lot FROM events WHERE number = 1 ORDER BY rowid"
        lot_ids = dict.fromkeys(map(str, self._db.column(opened) + self._db.column(named)))
        lot_ids |= dict.fromkeys(map(str, self._db.column("SELECT DISTINCT lot FROM events")))
        self._db.rows("DELETE FROM lots WHERE id IS NULL OR id IN (SELECT lot FROM events)")
        self._db.rows("UPDATE lots SET open_model = NULL, doubted_boots = NULL, due = 0")
        self.index.seal_as_it_is()
        self.index.drop_photos(CHECKS)
        for tray in self.checks.trays():
            self.index.add_photo(tray.place, tray.photo_sha256)
        for lot_id in lot_ids:
            self.index.update(lot_id, queued=0)
            try:
                history = self.history(lot_id)
            except TamperedError:
                if opening := self.opening(lot_id):
                    self.index.name(lot_id, opening)
            else:
                self.index.drop_photos(lot_id)
                self.index.put(history, 0)

    def _carry_over(self) -> None:
        """From format 1, in one transaction. An unreadable lot's row stays, in `uncarried`."""
        old_checks = {}
        for key, text in self._db.rows("SELECT model, record FROM checks ORDER BY rowid"):
            with suppress(ValueError):
                old_checks[key] = StationCheck.model_validate_json(text)
        dropped = "".join(f"DROP TABLE {name};" for name in ("seeds", "checks", "check_trays"))
        self._create(f"{dropped} ALTER TABLE lots RENAME TO uncarried; {_SCHEMA}", old_checks)
        for lot_id in self._db.column("SELECT id FROM uncarried ORDER BY number"):
            query = "SELECT reference, words, queued, record FROM uncarried WHERE id = ?"
            [(reference, words, queued, text)] = self._db.rows(query, lot_id)
            try:
                history = self._retold(LotRecord.model_validate_json(text))
            except NewerFormatError:
                raise
            except (RefusedError, ValueError, LookupError):
                _log.exception("lot %s is damaged, and cannot be carried over", lot_id)
                self.index.update(lot_id, reference=reference, words=words)
                continue
            self.put(history, 0)
            self.index.update(lot_id, due=int(not queued))
            self._db.rows("DELETE FROM uncarried WHERE id = ?", lot_id)
        self._histories.clear()

    def _retold(self, lot: LotRecord) -> History:
        places = [Place(lot.id, number) for number in range(1, len(lot.trays) + 1)]
        for place in places:
            self.trays.seal(place)
        trays = [(self.trays.record(place), self.trays.crops(place)) for place in places]
        return retold(lot, trays, self._db.keys()[0])
