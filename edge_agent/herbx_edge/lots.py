"""A station's lots, which survive a restart.

Whenever the station is killed, whatever a lot counts is in the outbox or goes there at the next
start: a tray is queued before it is counted, and a revision stays marked until it is queued.
"""

import io
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal

import numpy as np

from herbx_edge.outbox import Outbox
from herbx_protocol.errors import RefusedError, UnavailableError
from herbx_protocol.lots import (
    CHECK_SEEDS,
    Amendment,
    LotDetails,
    LotRecord,
    Review,
    SeedRef,
    StationCheck,
    folded,
)
from herbx_protocol.manifest import Manifest
from herbx_protocol.trays import ModelRef, TrayRecord
from herbx_protocol.verdicts import ErrorCounts, VerdictCounts
from herbx_vision.arrays import Floats, Pixels
from herbx_vision.cutouts import Cutout, decode_cutout
from herbx_vision.lots import judged, new_lot, seeds_of
from herbx_vision.model import Inspection, Model
from herbx_vision.report import Report
from herbx_vision.report.evidence import Evidence, tray_picture
from herbx_vision.same_tray import SEED_PRINT, Fingerprint, find_repeat, fingerprint

FORMAT = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE lots (id TEXT PRIMARY KEY, words TEXT, open_model TEXT, queued INTEGER, record TEXT);
CREATE INDEX lots_open ON lots (open_model) WHERE open_model IS NOT NULL;
CREATE INDEX lots_unqueued ON lots (queued) WHERE NOT queued;
CREATE TABLE trays (
    id TEXT PRIMARY KEY, lot TEXT, record TEXT, fingerprint BLOB, heatmaps BLOB, picture BLOB);
CREATE INDEX trays_lot ON trays (lot);
CREATE TABLE crops (tray TEXT, specimen INTEGER, crop BLOB, PRIMARY KEY (tray, specimen));
CREATE TABLE checks (model TEXT PRIMARY KEY, record TEXT);
CREATE TABLE check_trays (model TEXT, fingerprint BLOB);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class UnknownLotError(RefusedError):
    """No lot has that id."""


class LotBook:
    """Safe to share between threads. A refused change leaves everything as it was."""

    def __init__(
        self,
        folder: Path,
        outbox: Outbox,
        clock: Callable[[], datetime] = lambda: datetime.now(timezone.utc),
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._outbox, self._clock, self._lock = outbox, clock, threading.RLock()
        self._path = folder / "lots.sqlite"
        self._db = sqlite3.connect(self._path, check_same_thread=False)
        with self._changing():
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            [found] = self._column("PRAGMA user_version")
            if found > FORMAT:
                raise RefusedError(f"{self._path} has the newer format {found}: upgrade Herb-X")
            if not found:
                self._db.executescript(_SCHEMA)

    def shut(self) -> None:
        with self._lock:
            self._db.close()

    def open(self, details: LotDetails, served: Iterable[tuple[ModelRef, Manifest]]) -> LotRecord:
        """Start a lot, for good, on the served model that covers its claim."""
        model, manifest = covering(details.claim, served)
        with self._changing():
            for other in self._lots("WHERE open_model IS NOT NULL"):
                if folded(other.reference) == folded(details.reference):
                    raise RefusedError(f"lot {other.reference} is already open: go on or close it")
            lot = new_lot(details, model, manifest, self._clock())
            return self._save(lot, check=self._finished_check(model))

    def get(self, lot_id: str) -> LotRecord:
        for lot in self._lots("WHERE id = ?", lot_id):
            return lot
        raise UnknownLotError(f"no lot has the id {lot_id!r}: see `herbx lot list`")

    def search(self, text: str = "", limit: int = 50) -> list[LotRecord]:
        """Lots whose id, reference, supplier, claim or inspector holds `text`.

        Newest first, except that those whose reference is exactly `text` come before all others.
        """
        order = "ORDER BY instr(words, ?1 || char(10)) = 1 DESC, rowid DESC"
        return self._lots(f"WHERE instr(words, ?1) {order} LIMIT ?2", folded(text), limit)

    def models_in_use(self) -> set[str]:
        """The hashes of open lots' models, which must stay installed."""
        return set(self._column("SELECT open_model FROM lots WHERE open_model IS NOT NULL"))

    def open_lots(self, sha256: str) -> list[LotRecord]:
        return self._lots("WHERE open_model = ?", sha256)

    def has_tray(self, tray_id: str) -> bool:
        return bool(self._column("SELECT 1 FROM trays WHERE id = ?", tray_id))

    def trays(self, lot_id: str) -> list[TrayRecord]:
        rows = self._column("SELECT record FROM trays WHERE lot = ? ORDER BY rowid", lot_id)
        return [TrayRecord.model_validate_json(row) for row in rows]

    def add_tray(
        self,
        record: TrayRecord,
        inspection: Inspection,
        frame_rgb: Pixels,
        crops: list[bytes],
        frame: bytes | None,
    ) -> LotRecord:
        """Queue a tray for upload and count it in `record.lot`. An id is only ever counted once."""
        prints = _fingerprint(inspection)
        picture = tray_picture(frame_rgb, len(crops))
        with self._changing():
            lot = self.get(record.lot or "")
            if self.has_tray(record.id):
                return lot
            record = _admitted(record, lot)
            if lot.check not in (None, self._finished_check(lot.model)):
                raise RefusedError(
                    f"lot {lot.reference} was begun under a station check that has since ended:"
                    " close it, and open it again"
                )
            earlier = self._prints("trays WHERE lot = ?", lot.id)
            if (repeat := find_repeat(prints, earlier)) is not None:
                raise RefusedError(f"this is tray {repeat + 1} again: pour new seeds")
            self._outbox.put_tray(record, crops, frame)
            stored = (record.model_dump_json(), prints.tobytes(), _pack(inspection.heatmaps))
            self._db.execute(
                "INSERT INTO trays VALUES (?, ?, ?, ?, ?, ?)", (record.id, lot.id, *stored, picture)
            )
            rows = ((record.id, index, crop) for index, crop in enumerate(crops))
            self._db.executemany("INSERT INTO crops VALUES (?, ?, ?)", rows)
            return self._save(lot)

    def pending(self, lot_id: str) -> list[SeedRef]:
        """The flagged and referred seeds that nobody has reviewed."""
        with self._lock:
            seeds = seeds_of(self.get(lot_id), self.trays(lot_id))
        return [seed.ref for seed in seeds if seed.pending]

    def amend(self, lot_id: str, review: Review) -> LotRecord:
        """Record a finding beside the model's verdict, on a closed lot too."""
        with self._changing():
            lot, trays = self.get(lot_id), self.trays(lot_id)
            amendments = [
                Amendment(
                    tray=(tray := _tray_of(seed, trays)).id,
                    specimen=seed.seed - 1,
                    original=tray.specimens[seed.seed - 1].verdict,
                    finding=review.finding,
                    inspector=review.inspector,
                    reason=review.reason,
                    at=self._clock(),
                )
                for seed in dict.fromkeys(review.seeds)
            ]
            return self._save(lot, amendments=(*lot.amendments, *amendments))

    def close(self, lot_id: str, inspector: str) -> LotRecord:
        """End sampling. A lot that has neither passed nor failed becomes inconclusive."""
        with self._changing():
            lot = _still_open(self.get(lot_id))
            return self._save(lot, closed_at=self._clock(), closed_by=inspector)

    def rejudge(self, lot_id: str, model: Model, ref: ModelRef) -> LotRecord:
        """Move an open lot to another model, which judges every stored seed. Amendments stand."""
        with self._changing():
            lot = _still_open(self.get(lot_id))
            covering(lot.claim, [(ref, model.manifest)])
            for tray in self._evidence(lot_id):
                before = tray.record.specimens
                predictions, heatmaps = model.classify(
                    [decode_cutout(crop) for crop in tray.crops],
                    [each.box for each in before],
                    [
                        e.reason if e.reason in ("cut-off", "not-separable") else None
                        for e in before
                    ],
                )
                changes = {"model": ref, "backend": model.backend, "specimens": predictions}
                record = tray.record.model_copy(update=changes)
                self._db.execute(
                    "UPDATE trays SET record = ?, heatmaps = ? WHERE id = ?",
                    (record.model_dump_json(), _pack(heatmaps), record.id),
                )
            return self._save(
                lot,
                model=ref,
                earlier_models=(*lot.earlier_models, lot.model),
                bundle_rates=model.manifest.held_out.counts,
                same_lot=model.manifest.same_lot,
                check=self._finished_check(ref),
            )

    def specimen(self, lot_id: str, seed: SeedRef) -> tuple[Cutout, Floats]:
        """A seed's cutout and Grad-CAM++ heatmap, as `herbx_vision.explain` takes them."""
        tray, index = _tray_of(seed, self.trays(lot_id)).id, seed.seed - 1
        [crop] = self._column("SELECT crop FROM crops WHERE tray = ? AND specimen = ?", tray, index)
        [heatmaps] = self._column("SELECT heatmaps FROM trays WHERE id = ?", tray)
        return decode_cutout(crop), np.load(io.BytesIO(heatmaps))[index]

    def picture(self, lot_id: str, tray: int) -> bytes:
        """A JPEG of a lot's tray, which counts from 1."""
        for each in self.get(lot_id).trays[tray - 1 : tray]:
            return bytes(self._column("SELECT picture FROM trays WHERE id = ?", each.id)[0])
        raise RefusedError(f"the lot has no tray {tray}")

    def report(self, lot_id: str, device: str) -> Report:
        with self._lock:
            return Report(self.get(lot_id), list(self._evidence(lot_id)), device, self._clock())

    def checks(self) -> list[StationCheck]:
        rows = self._column("SELECT record FROM checks ORDER BY rowid")
        return [StationCheck.model_validate_json(row) for row in rows]

    def add_check_tray(
        self, model: ModelRef, truth: Literal["authentic", "counterfeit"], inspection: Inspection
    ) -> StationCheck:
        """Count a tray of known seeds. Once finished, a check applies to open lots too."""
        prints = _fingerprint(inspection)
        with self._changing():
            if (
                find_repeat(prints, self._prints("check_trays WHERE model = ?", model.sha256))
                is not None
            ):
                raise RefusedError("this tray is already in the check: pour new seeds")
            replaced = (None, self._finished_check(model))
            none = ErrorCounts(of_authentic=VerdictCounts(), of_counterfeit=VerdictCounts())
            so_far = (each.counts for each in self.checks() if each.model.sha256 == model.sha256)
            counts = next(so_far, none).model_dump()
            for prediction in inspection.predictions:
                counts[f"of_{truth}"][prediction.verdict] += 1
            done = all(sum(of_kind.values()) >= CHECK_SEEDS for of_kind in counts.values())
            check = StationCheck(
                model=model, counts=ErrorCounts(**counts), at=self._clock(), done=done
            )
            self._db.execute(
                "REPLACE INTO checks VALUES (?, ?)", (model.sha256, check.model_dump_json())
            )
            self._db.execute(
                "INSERT INTO check_trays VALUES (?, ?)", (model.sha256, prints.tobytes())
            )
            for lot in self.open_lots(model.sha256) if done else ():
                if lot.check in replaced:
                    self._save(lot, check=check)
            return check

    def forget_check(self, sha256: str) -> None:
        """Start over, as after a change of camera or lamp.

        An open lot with trays keeps the check, which alone describes them, and takes no more.
        """
        with self._changing():
            for lot in self.open_lots(sha256):
                if lot.check and not lot.trays:
                    self._save(lot, check=None)
            self._db.execute("DELETE FROM checks WHERE model = ?", (sha256,))
            self._db.execute("DELETE FROM check_trays WHERE model = ?", (sha256,))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """One transaction, after which every revision that the outbox lacks is put there."""
        with self._lock:
            try:
                with self._db:
                    yield
                for lot in self._lots("WHERE NOT queued"):
                    self._outbox.put_lot(lot)
                    with self._db:
                        self._db.execute("UPDATE lots SET queued = 1 WHERE id = ?", (lot.id,))
            except sqlite3.DatabaseError as error:
                raise UnavailableError(f"{self._path}: {error}") from error

    def _save(self, lot: LotRecord, **changes: object) -> LotRecord:
        lot = judged(LotRecord.model_validate(dict(lot) | changes), self.trays(lot.id))
        words = (lot.reference, lot.id, lot.supplier, lot.claim, lot.inspector)
        self._db.execute(
            "INSERT INTO lots VALUES (?1, ?2, ?3, 0, ?4)"
            " ON CONFLICT (id) DO UPDATE SET open_model = ?3, queued = 0, record = ?4",
            (
                lot.id,
                "\n".join(map(folded, words)),
                None if lot.closed_at else lot.model.sha256,
                lot.model_dump_json(),
            ),
        )
        return lot

    def _column(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return [row[0] for row in self._db.execute(query, values)]

    def _lots(self, clause: str, *values: object) -> list[LotRecord]:
        rows = self._column(f"SELECT record FROM lots {clause}", *values)
        return [LotRecord.model_validate_json(row) for row in rows]

    def _prints(self, source: str, key: str) -> list[Fingerprint]:
        rows = self._column(f"SELECT fingerprint FROM {source} ORDER BY rowid", key)
        return [np.frombuffer(row, SEED_PRINT) for row in rows]

    def _evidence(self, lot_id: str) -> Iterator[Evidence]:
        for tray in self.trays(lot_id):
            query = "SELECT picture, heatmaps FROM trays WHERE id = ?"
            picture, heatmaps = self._db.execute(query, (tray.id,)).fetchone()
            crops = self._column("SELECT crop FROM crops WHERE tray = ? ORDER BY specimen", tray.id)
            yield Evidence(tray, picture, crops, np.load(io.BytesIO(heatmaps)))

    def _finished_check(self, model: ModelRef) -> StationCheck | None:
        finished = {check.model.sha256: check for check in self.checks() if check.done}
        return finished.get(model.sha256)


def covering(claim: str, served: Iterable[tuple[ModelRef, Manifest]]) -> tuple[ModelRef, Manifest]:
    """The model that is named `claim`, or else the only one whose authentic class it is."""
    models, wanted = list(served), folded(claim)
    found = [each for each in models if folded(each[1].name) == wanted]
    found = found or [each for each in models if folded(each[1].authentic) == wanted]
    if len(found) == 1:
        return found[0]
    names = ", ".join(manifest.name for _, manifest in found or models) or "none is installed"
    count = "several installed models cover" if found else "no installed model covers"
    raise RefusedError(f"{count} the claim {claim!r}; the models are: {names}")


def _admitted(record: TrayRecord, lot: LotRecord) -> TrayRecord:
    if _still_open(lot).decision.outcome == "inconclusive":
        raise RefusedError(
            f"lot {lot.reference} has reached its cap: close it and ask a laboratory"
        )
    if record.model.sha256 != lot.model.sha256:
        raise RefusedError(f"lot {lot.reference} is judged by model {lot.model.sha256[:12]} alone")
    if record.sack is None and lot.sacks == 1:
        return record.model_copy(update={"sack": 1})
    if record.sack is None or record.sack > lot.sacks:
        raise RefusedError(f"say which sack the tray is from: 1 to {lot.sacks}")
    return record


def _still_open(lot: LotRecord) -> LotRecord:
    if lot.closed_at:
        raise RefusedError(f"lot {lot.reference} is closed, and changes only by amendment")
    return lot


def _tray_of(seed: SeedRef, trays: Sequence[TrayRecord]) -> TrayRecord:
    if seed.tray > len(trays) or seed.seed > len(trays[seed.tray - 1].specimens):
        raise RefusedError(f"the lot has no seed {seed}: the report numbers them as tray.seed")
    return trays[seed.tray - 1]


def _fingerprint(inspection: Inspection) -> Fingerprint:
    if not inspection.predictions:
        raise RefusedError("no seed was found on the tray")
    return fingerprint([each.box for each in inspection.predictions], inspection.cutouts)


def _pack(heatmaps: Floats) -> bytes:
    content = io.BytesIO()
    np.save(content, heatmaps)
    return content.getvalue()
