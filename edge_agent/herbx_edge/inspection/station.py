"""From a frame to verdicts. A tray is on disk, in its lot and in the outbox, before it is answered.

Nothing here waits for the cloud, and without a valid model nothing is judged.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from herbx_base.errors import HerbxError, RefusedError, UnavailableError
from herbx_base.threads import across_cores
from herbx_edge.capture.frames import Frame
from herbx_edge.inspection.checking import Scorer, classify_kept
from herbx_edge.inspection.checks import true_class
from herbx_edge.inspection.claims import Offer
from herbx_edge.inspection.judges import Judges
from herbx_edge.inspection.lot_book import Deed, LotBook, sources_of
from herbx_edge.inspection.metrics import TrayMetrics
from herbx_edge.inspection.refusals import Refusals
from herbx_edge.inspection.retests import Delivery
from herbx_edge.inspection.sequence import TraySequence
from herbx_edge.inspection.tray_result import TrayResult, result_of
from herbx_edge.inspection.views import Recent, Views
from herbx_edge.storage.store_file import DamageMetError
from herbx_edge.updates.installed import Installed
from herbx_edge.updates.serving import Models
from herbx_edge.uplink.outbox import Outbox
from herbx_lots.measurement import check_of, judge_of
from herbx_lots.repeats import Fingerprint, fingerprint
from herbx_lots.report import Report
from herbx_lots.report.evidence import Evidence, tray_picture
from herbx_protocol import lot_events as events
from herbx_protocol.lots import Act, Judge, LotRecord, StationCheck
from herbx_protocol.trays import TrayRecord
from herbx_vision.backends import BackendError, MachineError
from herbx_vision.model.inference import Inspection, Neighbours
from herbx_vision.photo.conditions import measure
from herbx_vision.photo.cutouts import Cutout, encode_cutout
from herbx_vision.photo.quality import FrameRefusedError
from herbx_vision.photo.reading import frame_for_upload
from herbx_vision.photo.source import pixels_sha256


class Station:
    """Thread-safe; it judges one tray at a time."""

    def __init__(
        self, sequence_file: Path, models: Models, judges: Judges, lots: LotBook, outbox: Outbox
    ) -> None:
        self.models, self.judges, self.lots, self.outbox = models, judges, lots, outbox
        judges.open_lots = lots.open_lots
        self._scorer, self._sequence = Scorer(models, lots), TraySequence(sequence_file)
        self.metrics, self.refusals = TrayMetrics(), Refusals()
        self.busy_since_s: float | None = None
        """On the monotonic clock, while a tray is being judged."""
        self.views = Views(lots, self.judges.installed)
        self._lock = threading.Lock()
        self._encoder = ThreadPoolExecutor(1, "frame-encoder")

    @property
    def latency_ms(self) -> float | None:
        return self.views.recent[-1].record.latency_ms if self.views.recent else None

    def require_ready(self) -> None:
        """Raises `UnavailableError` unless there is a model to judge with and room for a tray."""
        self.judges.served()
        self.outbox.check_room()

    def inspect(
        self,
        frame: Frame,
        *,
        claim: str | None = None,
        model: str | None = None,
        lot_id: str | None = None,
        sack: int | None = None,
        replaces: int | None = None,
        tray_id: str | None = None,
    ) -> TrayResult:
        """Judge a tray, for a lot or on its own. A `tray_id` that was seen is not counted again."""
        tray_id = tray_id or uuid.uuid4().hex
        with self._judging():
            lot = self.lot(lot_id) if lot_id else None
            installed = self._model_of(lot) if lot else self.judges.model_for(claim, model)
            is_new = not lot or all(each.id != tray_id for each in lot.trays)
            if lot and replaces:
                sack = sack or self.lots.history(lot.id).tray(replaces).listed.sack
            if lot and lot.sacks == 1:
                sack = sack or 1
            encoding = self._encoder.submit(self._for_upload, frame)  # Beside the model's work.
            hashing = self._encoder.submit(pixels_sha256, frame.rgb) if lot else None
            inspection = self.models.inspect(installed, frame.rgb)
            picture = self._encoder.submit(tray_picture, frame.rgb, len(inspection.cutouts))
            record = self._record(tray_id, frame, installed, inspection, lot=lot_id, sack=sack)
            printing = self._encoder.submit(_fingerprint_of, inspection) if lot else None
            crops = across_cores(encode_cutout, inspection.cutouts)
            if hashing and printing:
                tray = Evidence(record, picture.result(), crops, inspection.heatmaps)
                lot = self.lots.add_tray(
                    tray, printing.result(), encoding.result(), hashing.result(), replaces
                )
            else:
                self.outbox.put_tray(record, crops, encoding.result())
            if is_new:
                self.models.compare(installed, inspection, tray_id, lot_id)
            self.views.recent.append(Recent(record, crops, inspection.heatmaps, picture))
            self.metrics.count(record, time.perf_counter() - frame.started_s)
        return result_of(record, inspection, lot)

    def check(
        self, frame: Frame, truth: str, claim: str | None, model: str | None = None
    ) -> StationCheck:
        """Add a tray of known pieces to the check of its source, for a claim and its model."""
        with self._judging():
            installed = self.judges.model_for(claim, model, open_too=True)
            tray_id = uuid.uuid4().hex
            truth = true_class(judge := self.judges.judge(installed), truth)
            self._scorer.score(installed)
            inspection = self.models.inspect(installed, frame.rgb)
            tray = Evidence(
                self._record(tray_id, frame, installed, inspection),
                tray_picture(frame.rgb, len(inspection.cutouts)),
                across_cores(encode_cutout, inspection.cutouts),
                inspection.heatmaps,
            )
            prints, photo_sha256 = _fingerprint_of(inspection), pixels_sha256(frame.rgb)
            by_others = self._scorer.by_others(judge, inspection)
            return self.lots.add_check_tray(judge, truth, tray, prints, photo_sha256, by_others)

    def sign_checks(
        self, act: Act, claim: str | None, model: str | None, seen: datetime | None
    ) -> None:
        self._scorer.score(installed := self.judges.model_for(claim, model, open_too=True))
        self.lots.sign_checks(self.judges.judge(installed), act, seen)

    def checks(self) -> list[StationCheck]:
        """Of the versions that serve. One of the first release is listed as due to be redone."""
        found, older = [], self.lots.checks.first_release.values()
        for served in self.models.serving().values():
            for installed in map(served.claiming, served.model.manifest.claimable):
                self._scorer.score(installed)
                judge = self.judges.judge(installed)
                found += self.lots.checks_for(judge) or [
                    check_of(judge, "-", {}, each.at).model_copy(
                        update={"source": None, "counts": each.counts}
                    )
                    for each in older
                    if each.model == installed.ref
                ]
        return found

    def claims(self) -> list[Offer]:
        return self.judges.claims()

    def judge_for(self, claim: str | None, model: str | None = None) -> Judge:
        return self.judges.judge(self.judges.model_for(claim, model, open_too=True))

    def open_lot(self, delivery: Delivery, act: Act, model: str | None = None) -> LotRecord:
        installed = self.judges.model_for(delivery.claim, model)
        ref, manifest = installed.ref, installed.model.manifest
        specification = self.judges.specifications.of(manifest, ref.claim)
        self._scorer.score(installed)
        return self.lots.open(delivery, act, judge_of(ref, manifest, specification), specification)

    def lot(self, lot_id: str) -> LotRecord:
        """An open lot whose model was withdrawn is judged again first, or else is unavailable."""
        lot = self.lots.lot(lot_id)
        if not lot.is_open or self.models.by_hash(lot.model.sha256):
            return lot
        try:
            new = self.judges.successor(lot, lambda: self._herb_in_verdicts(lot))
            self._scorer.score(new, sources_of(lot))
            return self.lots.rejudge(
                lot_id,
                judge_of(new.ref, new.model.manifest, lot.specification),
                new.model.backend,
                lambda tray: classify_kept(new, tray.crops, tray.record.specimens),
            )
        except (DamageMetError, MachineError):  # These pass, and then a model can judge it.
            raise
        except HerbxError as error:
            raise UnavailableError(
                "lot-model-withdrawn", lot=lot.reference, id=lot.id, cause=error
            ) from error

    def act(self, lot_id: str, deed: Deed, revision: int | None = None) -> LotRecord:
        """A lot can be voided even while no model can judge it."""
        lot = self.lots.lot(lot_id) if isinstance(deed, events.LotVoided) else self.lot(lot_id)
        if isinstance(deed, events.Released) and self.judges.is_recalled(lot):
            raise RefusedError("lot-release-of-recalled", lot=lot.reference)
        if isinstance(deed, events.Released) and lot.model.unapproved and self.outbox.has_cloud:
            raise RefusedError("lot-release-of-unapproved", lot=lot.reference)
        return self.lots.act(lot_id, deed, revision)

    def abandon(self, lot_id: str, act: Act, revision: int | None = None) -> LotRecord:
        """Close a lot that no model can judge. It is inconclusive, unless it had failed."""
        try:
            lot = self.lot(lot_id)
        except DamageMetError:  # The file is mended by now, and the request is tried again.
            raise
        except UnavailableError:
            return self.lots.act(lot_id, events.Closed(**dict(act), abandoned=True), revision)
        if not lot.is_open:
            raise RefusedError("lot-closed", lot=lot.reference)
        raise RefusedError("lot-can-be-judged", lot=lot.reference)

    def report(self, lot_id: str, device: str) -> Report:
        """It shows reference pieces while the lot's library is installed."""
        made = self.lots.report(self.lot(lot_id).id, device)
        installed = self.judges.installed(made.lot.model)

        def neighbours(cutout: Cutout, count: int) -> list[Neighbours]:
            with suppress(BackendError):  # A piece that the model fails on costs no report.
                return installed.model.neighbours(cutout, count) if installed else []
            return []

        return replace(made, recalled=self.judges.is_recalled(made.lot), neighbours=neighbours)

    def follow_models(self) -> None:
        """Move open lots off withdrawn models where others can take them, and score the checks."""
        for lot in self.lots.open_lots():
            with suppress(UnavailableError, MachineError):
                self.lot(lot.id)
        self._scorer.score_all()

    def _herb_in_verdicts(self, lot: LotRecord) -> str:
        """A lot of the first release does not name its class, which is all another model knows."""
        seeds = self.lots.seeds(lot.id, 1) if lot.trays else []
        own = {name for seed in seeds for name in seed.prediction.probabilities} - set(lot.rivals)
        return own.pop() if len(own) == 1 else lot.claim

    def _record(
        self,
        tray_id: str,
        frame: Frame,
        installed: Installed,
        inspection: Inspection,
        lot: str | None = None,
        sack: int | None = None,
    ) -> TrayRecord:
        return TrayRecord(
            id=tray_id,
            sequence=self._sequence.next(),
            captured_at=frame.captured_at,
            lot=lot,
            sack=sack,
            source=self.lots.checks.source(
                frame.seen_through, installed.ref.name, installed.model.claim
            ),
            model=installed.ref,
            backend=inspection.backend,
            latency_ms=round((time.perf_counter() - frame.started_s) * 1000, 1),
            width=inspection.width,
            height=inspection.height,
            mm_per_px=frame.mm_per_px,
            conditions=measure(frame.rgb, inspection.predictions),
            specimens=inspection.predictions,
            outlines=inspection.outlines,
        )

    def _for_upload(self, frame: Frame) -> bytes | None:
        if self.outbox.settings.crops_only or not self.outbox.has_cloud:
            return None
        return frame_for_upload(frame.rgb, frame.content)

    def _model_of(self, lot: LotRecord) -> Installed:
        if (installed := self.judges.installed(lot.model)) is None:
            raise RefusedError("lot-closed-or-withdrawn", lot=lot.reference)
        return installed

    @contextmanager
    def _judging(self) -> Iterator[None]:
        with self._lock, self.metrics.refusals.count_exceptions(HerbxError):
            self.busy_since_s = time.monotonic()
            try:
                self.require_ready()
                yield
                self.refusals.clear()
            except FrameRefusedError as error:
                self.refusals.note(error)
                raise
            except BackendError as error:  # No fault of the tray's: it should be offered again.
                self.refusals.note(error)
                raise UnavailableError("station-model-failed", cause=error) from error
            finally:
                self.busy_since_s = None


def _fingerprint_of(inspection: Inspection) -> Fingerprint:
    return fingerprint([each.box for each in inspection.predictions], inspection.cutouts)
