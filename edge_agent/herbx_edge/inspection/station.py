"""From a frame to verdicts. A tray is on disk, in its lot and in the outbox, before it is answered.

Nothing here waits for the cloud, and without a valid model nothing is judged.
"""

import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from herbx_base.durable import write_durably
from herbx_base.errors import HerbxError, RefusedError, UnavailableError
from herbx_base.phrases import phrase
from herbx_base.threads import across_cores
from herbx_edge.capture.frames import Frame
from herbx_edge.inspection.claims import Offer, Served, covering, offers
from herbx_edge.inspection.lot_book import LotBook, fingerprint_of
from herbx_edge.inspection.lot_store import NotFoundError
from herbx_edge.inspection.metrics import TrayMetrics
from herbx_edge.updates.serving import Installed, Models
from herbx_edge.uplink.outbox import Outbox
from herbx_lots.report import Report
from herbx_lots.report.evidence import Evidence, tray_picture
from herbx_protocol.lots import LotDetails, LotRecord, SeedRef, StationCheck
from herbx_protocol.message import Message
from herbx_protocol.trays import ModelRef, TrayRecord
from herbx_protocol.verdicts import Box
from herbx_vision.arrays import Floats, Pixels
from herbx_vision.calibration import size_mm
from herbx_vision.model.backends import BackendError
from herbx_vision.model.explain import View, explain
from herbx_vision.model.inference import Inspection, Neighbours
from herbx_vision.photo.conditions import measure
from herbx_vision.photo.cutouts import Cutout, decode_cutout, encode_cutout, window
from herbx_vision.photo.reading import frame_for_upload

NO_MODEL = phrase("station-has-no-model")
RECENT_TRAYS = 4
_SEQUENCE_BLOCK = 1000


class Heatmap(Message):
    window: Box
    """The square of the frame that the map covers. It may overhang the frame."""
    values: list[list[int]]
    """Grad-CAM++ by row, from 0 to 255."""


class TrayResult(Message):
    """`heatmaps` and `sizes_mm` are in the order of `tray.specimens`."""

    tray: TrayRecord
    heatmaps: tuple[Heatmap, ...]
    sizes_mm: tuple[tuple[float, float], ...] | None
    """Length and width. None unless the station is calibrated with a disc."""
    lot: LotRecord | None


class _Recent(NamedTuple):
    record: TrayRecord
    crops: list[bytes]
    heatmaps: Floats
    picture: Future[bytes]


class Station:
    """Thread-safe; it judges one tray at a time."""

    def __init__(self, sequence_file: Path, models: Models, lots: LotBook, outbox: Outbox) -> None:
        self.models, self.lots, self.outbox = models, lots, outbox
        self.metrics = TrayMetrics()
        self.busy_since_s: float | None = None
        """On the monotonic clock, while a tray is being judged."""
        self._sequence_file = sequence_file
        try:
            self._reserved = int(sequence_file.read_text()) if sequence_file.exists() else 0
        except ValueError:  # Any number above the lost one keeps the order, and a station working.
            self._reserved = int(time.time())
        self._sequence = self._reserved
        self._recent: deque[_Recent] = deque(maxlen=RECENT_TRAYS)
        self._lock = threading.Lock()
        self._encoder = ThreadPoolExecutor(1, "frame-encoder")

    @property
    def latency_ms(self) -> float | None:
        return self._recent[-1].record.latency_ms if self._recent else None

    def require_ready(self) -> None:
        """Raises `UnavailableError` unless there is a model to judge with and room for a tray."""
        self._served()
        self.outbox.check_room()

    def inspect(
        self,
        frame: Frame,
        *,
        claim: str | None = None,
        model: str | None = None,
        lot_id: str | None = None,
        sack: int | None = None,
        tray_id: str | None = None,
    ) -> TrayResult:
        """Judge a tray, for a lot or on its own. A `tray_id` that was seen is not counted again."""
        tray_id = tray_id or uuid.uuid4().hex
        with self._judging():
            lot = self.lot(lot_id) if lot_id else None
            installed = self._model_of(lot) if lot else self.model_for(claim, model)
            if lot and lot.sacks == 1:
                sack = sack or 1
            encoding = self._encoder.submit(self._for_upload, frame)  # Beside the model's work.
            inspection = self.models.inspect(installed, frame.rgb, tray_id, lot_id)
            picture = self._encoder.submit(tray_picture, frame.rgb, len(inspection.cutouts))
            record = TrayRecord(
                id=tray_id,
                sequence=self._next_sequence(),
                captured_at=frame.captured_at,
                lot=lot_id,
                sack=sack,
                model=installed.ref,
                backend=installed.model.backend,
                latency_ms=round((time.perf_counter() - frame.started_s) * 1000, 1),
                width=inspection.width,
                height=inspection.height,
                mm_per_px=frame.mm_per_px,
                conditions=measure(frame.rgb, inspection.predictions),
                specimens=inspection.predictions,
            )
            crops = across_cores(encode_cutout, inspection.cutouts)
            if lot:
                prints = fingerprint_of(inspection)
                tray = Evidence(record, picture.result(), crops, inspection.heatmaps)
                lot = self.lots.add_tray(tray, prints, encoding.result())
            else:
                self.outbox.put_tray(record, crops, encoding.result())
            self._recent.append(_Recent(record, crops, inspection.heatmaps, picture))
            self.metrics.count(record, time.perf_counter() - frame.started_s)
        return _result(record, inspection, lot)

    def check(
        self,
        frame: Frame,
        truth: Literal["authentic", "counterfeit"],
        claim: str | None,
        model: str | None = None,
    ) -> StationCheck:
        """Add a tray of known seeds to the station check of a claim and its model."""
        with self._judging():
            installed = self.model_for(claim, model)
            inspection = self.models.inspect(installed, frame.rgb, uuid.uuid4().hex)
            return self.lots.add_check_tray(installed.ref, truth, inspection)

    def claims(self) -> list[Offer]:
        return offers((each.ref, each.model.manifest) for each in self.models.serving().values())

    def model_for(self, claim: str | None, model: str | None = None) -> Installed:
        ref, _ = covering(claim, self._served(), model)
        if (installed := self._installed(ref)) is None:
            raise UnavailableError("model-just-withdrawn", name=ref.name)
        return installed

    def open_lot(self, details: LotDetails, model: str | None = None) -> LotRecord:
        return self.lots.open(details, self._served(), model)

    def lot(self, lot_id: str) -> LotRecord:
        """An open lot whose model was withdrawn is judged again first, or else is unavailable."""
        lot = self.lots.store.lot(lot_id)
        if lot.closed_at or self.models.by_hash(lot.model.sha256):
            return lot
        try:
            installed = self._successor(lot)
            return self.lots.rejudge(lot_id, installed.model, installed.ref)
        except HerbxError as error:
            raise UnavailableError(
                "lot-model-withdrawn", lot=lot.reference, id=lot.id, cause=error
            ) from error

    def abandon(self, lot_id: str, inspector: str) -> LotRecord:
        """Close, as inconclusive, a lot that no model can judge. No other result is set aside."""
        try:
            lot = self.lot(lot_id)
        except UnavailableError:
            return self.lots.close(lot_id, inspector, abandoned=True)
        if lot.closed_at:
            raise RefusedError("lot-closed", lot=lot.reference)
        raise RefusedError("lot-can-be-judged", lot=lot.reference)

    def report(self, lot_id: str, device: str) -> Report:
        """It shows reference pieces while the lot's library is installed."""
        made = self.lots.report(self.lot(lot_id).id, device)
        installed = self._installed(made.lot.model)

        def neighbours(cutout: Cutout, count: int) -> list[Neighbours]:
            with suppress(BackendError):  # A piece that the model fails on costs no report.
                return installed.model.neighbours(cutout, count) if installed else []
            return []

        recalled = made.lot.model.sha256 in self.models.status().recalled
        return replace(made, recalled=recalled, neighbours=neighbours)

    def rejudge_lots(self) -> None:
        """Move every open lot off a withdrawn model, where another can take it."""
        for sha256 in self.lots.store.models_in_use():
            for lot in () if self.models.by_hash(sha256) else self.lots.store.open_lots(sha256):
                with suppress(UnavailableError):
                    self.lot(lot.id)

    def explain_in_lot(self, lot_id: str, seed: SeedRef, view: View) -> Pixels:
        lot = self.lot(lot_id)
        self.lots.seeds(lot, [seed])
        tray = self.lots.store.evidence(lot_id, seed.tray)
        return self._explain(view, tray.record, tray.crops, tray.heatmaps, seed.seed)

    def loose_tray(self, tray_id: str) -> tuple[TrayRecord, bytes]:
        """One of the latest trays that belong to no lot, and a JPEG of it."""
        recent = self._loose(tray_id)
        return recent.record, recent.picture.result()

    def explain_recent(self, tray_id: str, seed: int, view: View) -> Pixels:
        """`seed` counts from 1."""
        for record, crops, heatmaps, _ in list(self._recent):
            if record.id == tray_id and 1 <= seed <= len(crops):
                return self._explain(view, record, crops, heatmaps, seed)
        raise NotFoundError("tray-seed-not-recent", kept=RECENT_TRAYS, seed=seed, id=tray_id)

    def references(self, tray: TrayRecord, seed: SeedRef) -> list[Neighbours]:
        """What a piece was compared with: nothing unless its library is still installed."""
        installed = self._installed(tray.model)
        if installed is None or not installed.model.manifest.is_library:
            return []
        if tray.lot:
            crops = self.lots.store.evidence(tray.lot, seed.tray).crops
        else:
            crops = self._loose(tray.id).crops
        return installed.model.neighbours(decode_cutout(crops[seed.seed - 1]))

    def only_screens(self, ref: ModelRef) -> bool:
        installed = self._installed(ref)
        return bool(installed and installed.model.manifest.claim(ref.claim).screening)

    def _loose(self, tray_id: str) -> _Recent:
        for recent in list(self._recent):
            if recent.record.id == tray_id and not recent.record.lot:
                return recent
        raise NotFoundError("tray-not-recent", kept=RECENT_TRAYS, id=tray_id)

    def _installed(self, ref: ModelRef) -> Installed | None:
        installed = self.models.by_hash(ref.sha256)
        return installed and installed.claiming(ref.claim)

    def _successor(self, lot: LotRecord) -> Installed:
        """Its model's serving version or else, unless that is only late, another with the claim."""
        name = lot.model.name
        try:
            return self.model_for(self.lots.claim_for(lot, name), name)
        except RefusedError:
            recalled = lot.model.sha256 in self.models.status().recalled
            if not recalled and name not in self.models.serving():
                raise
        return self.model_for(self.lots.claim_for(lot, None))

    def _for_upload(self, frame: Frame) -> bytes | None:
        if self.outbox.settings.crops_only:
            return None
        return frame_for_upload(frame.rgb, frame.content)

    def _explain(
        self,
        view: View,
        tray: TrayRecord,
        crops: Sequence[bytes],
        heatmaps: Floats | None,
        seed: int,
    ) -> Pixels:
        installed, cutout = self._installed(tray.model), decode_cutout(crops[seed - 1])
        heatmap = np.asarray(heatmaps)[seed - 1]
        return explain(view, cutout, heatmap, installed.model if installed else None)

    def _served(self) -> list[Served]:
        if not (serving := self.models.serving()):
            raise UnavailableError(NO_MODEL)
        return [(each.ref, each.model.manifest) for each in serving.values()]

    def _model_of(self, lot: LotRecord) -> Installed:
        if (installed := self._installed(lot.model)) is None:
            raise RefusedError("lot-closed-or-withdrawn", lot=lot.reference)
        return installed

    @contextmanager
    def _judging(self) -> Iterator[None]:
        with self._lock, self.metrics.refusals.count_exceptions(HerbxError):
            self.busy_since_s = time.monotonic()
            try:
                self.require_ready()
                yield
            except BackendError as error:  # No fault of the tray's: it should be offered again.
                raise UnavailableError("station-model-failed", cause=error) from error
            finally:
                self.busy_since_s = None

    def _next_sequence(self) -> int:
        """Numbers are reserved on disk in blocks, so a restart skips some and repeats none."""
        if self._sequence == self._reserved:
            write_durably(self._sequence_file, b"%d\n" % (self._reserved + _SEQUENCE_BLOCK))
            self._reserved += _SEQUENCE_BLOCK
        self._sequence += 1
        return self._sequence


def _result(record: TrayRecord, inspection: Inspection, lot: LotRecord | None) -> TrayResult:
    boxes = [specimen.box for specimen in record.specimens]
    values = np.rint(inspection.heatmaps * 255).astype(int).tolist()
    sizes_mm = None
    if record.mm_per_px:
        pairs = zip(inspection.cutouts, boxes, strict=True)
        sizes_mm = tuple(size_mm(cutout, box, record.mm_per_px) for cutout, box in pairs)
    heatmaps = (Heatmap(window=window(b), values=v) for b, v in zip(boxes, values, strict=True))
    return TrayResult(tray=record, heatmaps=tuple(heatmaps), sizes_mm=sizes_mm, lot=lot)
