"""A lot made of photo files, for a report without a station. Each photo is a tray of one sack."""

import platform
import uuid
from datetime import datetime, timezone

from herbx_base.errors import RefusedError
from herbx_base.phrases import Phrase, phrase
from herbx_lots.repeats import SeenTrays, fingerprint
from herbx_lots.report import Report
from herbx_lots.report.evidence import Evidence, tray_picture
from herbx_lots.tally import judged, new_lot
from herbx_protocol.lots import LotDetails
from herbx_protocol.trays import ModelRef, TrayRecord
from herbx_vision.arrays import Pixels
from herbx_vision.model.inference import Inspection, Model
from herbx_vision.photo.cutouts import encode_cutout

MAX_SEEDS = 100_000
"""Each tray is ranked against every earlier seed, which is cheap up to here."""


class PhotoLot:
    def __init__(self, details: LotDetails, model: Model) -> None:
        manifest = model.manifest
        claim = None if manifest.authentic else manifest.claim_named(model.claim)
        ref = ModelRef(
            name=manifest.name, sha256=model.sha256, synthetic=manifest.synthetic, claim=claim
        )
        self._lot = new_lot(details, ref, manifest, datetime.now(timezone.utc))
        self._model = model
        self._trays: list[Evidence] = []
        self._seen, self._seeds = SeenTrays(), 0
        self.left_out: list[Phrase] = []

    def add(self, photo: str, frame_rgb: Pixels, inspection: Inspection) -> None:
        """Count a photo, unless it is empty or repeats another, which `left_out` then says."""
        prints = fingerprint([each.box for each in inspection.predictions], inspection.cutouts)
        if not len(prints):
            self.left_out.append(phrase("left-out-empty", photo=photo))
            return
        if (repeat := self._seen.find(prints)) is not None:
            earlier = self._trays[repeat].photo
            self.left_out.append(phrase("left-out-repeat", photo=photo, earlier=earlier))
            return
        self._seeds += len(prints)
        if self._seeds > MAX_SEEDS:
            raise RefusedError("lot-too-many-seeds", photo=photo, limit=MAX_SEEDS)
        record = TrayRecord(
            id=uuid.uuid4().hex,
            sequence=len(self._trays),
            captured_at=datetime.now(timezone.utc),
            lot=self._lot.id,
            sack=1,
            model=self._lot.model,
            backend=self._model.backend,
            latency_ms=inspection.classify_ms,
            width=inspection.width,
            height=inspection.height,
            specimens=inspection.predictions,
        )
        picture = tray_picture(frame_rgb, len(prints))
        # Nobody can amend this lot, so its report will never picture an authentic seed.
        seeds = zip(inspection.predictions, inspection.cutouts, strict=True)
        crops = [b"" if said.verdict == "authentic" else encode_cutout(of) for said, of in seeds]
        self._trays.append(Evidence(record, picture, crops, inspection.heatmaps, photo))
        self._seen.add(prints)

    def report(self) -> Report:
        lot = judged(self._lot, [tray.record for tray in self._trays])
        device = phrase("report-from-files", host=platform.node())
        now, neighbours = datetime.now(timezone.utc), self._model.neighbours
        return Report(lot, self._trays, device, now, self.left_out, neighbours=neighbours)
