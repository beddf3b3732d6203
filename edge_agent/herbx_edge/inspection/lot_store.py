"""The tables in which a station keeps its lots and checks. The rules are in `lot_book`.

A file of a newer format is refused before anything is written to it. Trays and seeds count from 1.
"""

import io
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from herbx_base.errors import RefusedError, UnavailableError
from herbx_lots.repeats import SEED_PRINT, Fingerprint
from herbx_lots.report.evidence import Evidence
from herbx_lots.tally import Counts, LotSeed, group_of, recognised_in
from herbx_protocol.lots import Finding, LotRecord, SeedRef, StationCheck, folded
from herbx_protocol.message import check_format
from herbx_protocol.trays import ModelRef, TrayRecord
from herbx_vision.arrays import Floats

FORMAT = 1
SHORT_ID = 8
"""This many of an id's first digits name its lot."""

# `seeds` repeats what the records say, so that a lot is decided without reading its trays again.
_SCHEMA = f"""
BEGIN;
CREATE TABLE lots (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, reference TEXT, words TEXT, open_model TEXT,
    queued INTEGER, record TEXT);
CREATE INDEX lots_reference ON lots (reference);
CREATE INDEX lots_words ON lots (number, words);
CREATE INDEX lots_open ON lots (open_model) WHERE open_model IS NOT NULL;
CREATE INDEX lots_unqueued ON lots (queued) WHERE NOT queued;
CREATE TABLE trays (
    lot TEXT, tray INTEGER, fingerprint BLOB, record TEXT, heatmaps BLOB, picture BLOB,
    PRIMARY KEY (lot, tray));
CREATE TABLE crops (lot TEXT, tray INTEGER, seed INTEGER, crop BLOB, PRIMARY KEY (lot, tray, seed));
CREATE TABLE seeds (
    lot TEXT, tray INTEGER, seed INTEGER, sack INTEGER, kind TEXT, finding TEXT,
    PRIMARY KEY (lot, tray, seed)) WITHOUT ROWID;
CREATE INDEX seeds_counted ON seeds (lot, sack, kind, finding);
CREATE TABLE checks (model TEXT PRIMARY KEY, record TEXT);
CREATE TABLE check_trays (model TEXT, fingerprint BLOB);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_TRAY = "lot = ? AND tray = ?"
_SEED = f"{_TRAY} AND seed = ?"


class NotFoundError(RefusedError):
    """There is no such lot, tray or seed."""


class LotStore:
    """Thread-safe. Write inside `transaction`. A failing disk raises `UnavailableError`."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.RLock()
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.held():
            self._db = sqlite3.connect(path, check_same_thread=False)
            [found] = self._column("PRAGMA user_version")
            try:
                check_format(path, found, FORMAT)
            except RefusedError:
                self._db.close()
                raise
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            if not found:
                self._db.executescript(_SCHEMA)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Nothing changes meanwhile, so several reads agree."""
        try:
            with self._lock:
                yield
        except sqlite3.DatabaseError as error:
            raise UnavailableError("lot-store-failed", path=self._path, cause=error) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.held(), self._db:
            yield

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def lot(self, lot_id: str) -> LotRecord:
        for lot in self._lots("WHERE id = ?", lot_id):
            return lot
        raise NotFoundError("lot-id-unknown", id=lot_id)

    def named(self, name: str, limit: int = 1) -> list[LotRecord]:
        """Newest first: the lots that have this reference, or else whose id starts so."""
        name, newest = folded(name), "ORDER BY number DESC LIMIT ?2"
        found = self._lots(f"WHERE reference = ?1 {newest}", name, limit)
        if found or len(name) < SHORT_ID:
            return found
        return self._lots(f"WHERE id >= ?1 AND id < ?1 || 'g' {newest}", name, limit)

    def search(self, text: str = "", limit: int = 50) -> list[LotRecord]:
        """The lots `named` so, then those whose reference, supplier, claim or inspector has it."""
        holding = "SELECT number FROM lots INDEXED BY lots_words WHERE instr(words, ?1)"
        newest = "ORDER BY number DESC LIMIT ?2"
        others = self._lots(f"WHERE number IN ({holding} {newest}) {newest}", folded(text), limit)
        return list({lot.id: lot for lot in self.named(text, limit) + others}.values())[:limit]

    def open_lots(self, sha256: str) -> list[LotRecord]:
        return self._lots("WHERE open_model = ?", sha256)

    def models_in_use(self) -> set[str]:
        """The hashes of open lots' models, which must stay installed."""
        return set(self._column("SELECT DISTINCT open_model FROM lots WHERE open_model NOT NULL"))

    def is_open(self, reference: str) -> bool:
        query = "SELECT 1 FROM lots WHERE reference = ? AND +open_model NOT NULL"
        return bool(self._column(query, folded(reference)))

    def put_lot(self, lot: LotRecord) -> None:
        """It is `unqueued` until `mark_queued`."""
        words = "\n".join(map(folded, (lot.reference, lot.supplier, lot.claim, lot.inspector)))
        open_model = None if lot.closed_at else lot.model.sha256
        self._db.execute(
            "INSERT INTO lots VALUES (NULL, ?1, ?2, ?3, ?4, 0, ?5)"
            " ON CONFLICT (id) DO UPDATE SET open_model = ?4, queued = 0, record = ?5",
            (lot.id, folded(lot.reference), words, open_model, lot.model_dump_json()),
        )

    def unqueued(self) -> list[LotRecord]:
        return self._lots("WHERE NOT queued")

    def mark_queued(self, lot_id: str) -> None:
        self._db.execute("UPDATE lots SET queued = 1 WHERE id = ?", (lot_id,))

    def put_tray(self, tray: int, evidence: Evidence, prints: Fingerprint) -> None:
        record = evidence.record
        self._db.execute(
            "INSERT INTO trays VALUES (?, ?, ?, NULL, NULL, ?)",
            (record.lot, tray, prints.tobytes(), evidence.picture),
        )
        crops = ((record.lot, tray, seed, crop) for seed, crop in enumerate(evidence.crops, 1))
        self._db.executemany("INSERT INTO crops VALUES (?, ?, ?, ?)", crops)
        self.put_verdicts(tray, record, evidence.heatmaps)

    def put_verdicts(self, tray: int, record: TrayRecord, heatmaps: Floats | None) -> None:
        """Findings stand."""
        np.save(packed := io.BytesIO(), np.asarray(heatmaps))
        self._db.execute(
            f"UPDATE trays SET record = ?, heatmaps = ? WHERE {_TRAY}",
            (record.model_dump_json(), packed.getvalue(), record.lot, tray),
        )
        self._db.executemany(
            "INSERT INTO seeds VALUES (?1, ?2, ?3, ?4, ?5, NULL)"
            " ON CONFLICT (lot, tray, seed) DO UPDATE SET kind = ?5",
            (
                (record.lot, tray, seed, record.sack, group_of(prediction))
                for seed, prediction in enumerate(record.specimens, 1)
            ),
        )

    def put_finding(self, lot_id: str, seeds: Sequence[SeedRef], finding: Finding) -> None:
        rows = ((finding, lot_id, ref.tray, ref.seed) for ref in seeds)
        self._db.executemany(f"UPDATE seeds SET finding = ? WHERE {_SEED}", rows)

    def counts(self, lot_id: str, trays: int) -> Counts:
        """Of the seeds on the lot's first `trays` trays."""
        rows = self._rows(
            "SELECT sack, kind, finding, count(*) FROM seeds INDEXED BY seeds_counted"
            " WHERE lot = ? AND tray <= ? GROUP BY sack, kind, finding",
            lot_id,
            trays,
        )
        return {(sack, kind, finding): count for sack, kind, finding, count in rows}

    def recognised(self, lot: LotRecord) -> Counter[str]:
        """The lot's own count. One that was stored without it is counted from its trays."""
        if "recognised" in lot.model_fields_set:
            return Counter(lot.recognised)
        return self.recognised_on(lot.id, range(1, len(lot.trays) + 1))

    def recognised_on(self, lot_id: str, trays: Iterable[int]) -> Counter[str]:
        """By class, the flagged pieces of some trays that no finding has overruled."""
        seeds = (seed for tray in trays for seed in self.seeds(lot_id, tray))
        return recognised_in(s.prediction for s in seeds if s.finding in (None, "counterfeit"))

    def pending(self, lot_id: str) -> list[SeedRef]:
        """The flagged and referred seeds that nobody has reviewed."""
        rows = self._rows(
            "SELECT tray, seed FROM seeds WHERE lot = ? AND kind != 'authentic' AND finding IS NULL"
            " ORDER BY tray, seed",
            lot_id,
        )
        return [SeedRef(tray=tray, seed=seed) for tray, seed in rows]

    def seeds(self, lot_id: str, tray: int) -> list[LotSeed]:
        record = self._record(lot_id, tray)
        rows = self._rows(f"SELECT seed, finding FROM seeds WHERE {_TRAY} ORDER BY 1", lot_id, tray)
        return [
            LotSeed(SeedRef(tray=tray, seed=seed), record, record.specimens[seed - 1], finding)
            for seed, finding in rows
        ]

    def evidence(self, lot_id: str, tray: int) -> Evidence:
        record = self._record(lot_id, tray)
        crops = self._column(f"SELECT crop FROM crops WHERE {_TRAY} ORDER BY seed", lot_id, tray)
        heatmaps = np.load(io.BytesIO(self._of_tray("heatmaps", lot_id, tray)))
        return Evidence(record, self.picture(lot_id, tray), crops, heatmaps)

    def picture(self, lot_id: str, tray: int) -> bytes:
        return bytes(self._of_tray("picture", lot_id, tray))

    def fingerprints(self, lot_id: str, after: int = 0) -> list[Fingerprint]:
        return self._prints("trays WHERE lot = ? AND tray > ? ORDER BY tray", lot_id, after)

    def checks(self) -> dict[str, StationCheck]:
        """By their models' hashes, each followed by the claim if the model has several."""
        rows = self._rows("SELECT model, record FROM checks ORDER BY rowid")
        return {model: StationCheck.model_validate_json(record) for model, record in rows}

    def check(self, model: ModelRef) -> StationCheck | None:
        for record in self._column("SELECT record FROM checks WHERE model = ?", _check_key(model)):
            return StationCheck.model_validate_json(record)
        return None

    def check_fingerprints(self, model: ModelRef) -> list[Fingerprint]:
        return self._prints("check_trays WHERE model = ?", _check_key(model))

    def put_check(self, check: StationCheck, new_tray: Fingerprint) -> None:
        model = _check_key(check.model)
        self._db.execute("REPLACE INTO checks VALUES (?, ?)", (model, check.model_dump_json()))
        self._db.execute("INSERT INTO check_trays VALUES (?, ?)", (model, new_tray.tobytes()))

    def delete_check(self, model: ModelRef) -> None:
        for table in ("checks", "check_trays"):
            self._db.execute(f"DELETE FROM {table} WHERE model = ?", (_check_key(model),))

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self.held():
            return self._db.execute(query, values).fetchall()

    def _column(self, query: str, *values: object) -> list[Any]:
        return [value for [value] in self._rows(query, *values)]

    def _lots(self, clause: str, *values: object) -> list[LotRecord]:
        rows = self._column(f"SELECT record FROM lots {clause}", *values)
        return [LotRecord.model_validate_json(row) for row in rows]

    def _prints(self, source: str, *values: object) -> list[Fingerprint]:
        rows = self._column(f"SELECT fingerprint FROM {source}", *values)
        return [np.frombuffer(row, SEED_PRINT) for row in rows]

    def _record(self, lot_id: str, tray: int) -> TrayRecord:
        return TrayRecord.model_validate_json(self._of_tray("record", lot_id, tray))

    def _of_tray(self, column: str, lot_id: str, tray: int) -> Any:
        for value in self._column(f"SELECT {column} FROM trays WHERE {_TRAY}", lot_id, tray):
            return value
        raise NotFoundError("lot-lacks-tray", tray=tray)


def _check_key(model: ModelRef) -> str:
    return model.sha256 if model.claim is None else f"{model.sha256}/{model.claim}"
