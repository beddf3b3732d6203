"""What may be done to a station's lots, and its checks.

Whenever the station is killed, whatever a lot counts is in the outbox or goes there at the next
start: a tray is queued before it is counted, and a revision stays marked until it is queued.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from herbx_base.errors import RefusedError, UnavailableError
from herbx_edge.inspection.claims import Served, covering
from herbx_edge.inspection.lot_store import LotStore, NotFoundError
from herbx_edge.updates.shadow import classify_again
from herbx_edge.uplink.outbox import Outbox
from herbx_lots.repeats import Fingerprint, SeenTrays, fingerprint
from herbx_lots.report import Report
from herbx_lots.report.evidence import Evidence
from herbx_lots.tally import LotSeed, decided, model_fields, new_lot, recognised_in
from herbx_protocol import packets
from herbx_protocol.lots import (
    CHECK_SEEDS,
    Amendment,
    LotDetails,
    LotRecord,
    LotTray,
    Review,
    SeedRef,
    StationCheck,
)
from herbx_protocol.trays import ModelRef, TrayRecord
from herbx_protocol.verdicts import ErrorCounts, VerdictCounts
from herbx_vision.model.inference import Inspection, Model
from herbx_vision.photo.cutouts import decode_cutout

_FULL_SHARE = 0.9
"""Of what a packet holds. The rest is for closing the lot and judging it again."""


class LotBook:
    """Thread-safe. A refused change leaves everything as it was. Read through `store`."""

    def __init__(
        self,
        folder: Path,
        outbox: Outbox,
        clock: Callable[[], datetime] = lambda: datetime.now(timezone.utc),
    ) -> None:
        self.store = LotStore(folder / "lots.sqlite")
        self._outbox, self._clock = outbox, clock
        self._seen_lot, self._seen = "", SeenTrays()
        with suppress(UnavailableError):  # An agent must start on a full disk, to drain it.
            self._queue_revisions()

    def open(
        self, details: LotDetails, served: Iterable[Served], model_name: str | None = None
    ) -> LotRecord:
        """Start a lot, for good, on the served model that covers its claim."""
        model, manifest = covering(details.claim, served, model_name)
        with self._changing():
            if self.store.is_open(details.reference):
                raise RefusedError("lot-already-open", lot=details.reference)
            lot = new_lot(details, model, manifest, self._clock())
            return self._save(lot, check=self._finished_check(model))

    def add_tray(self, tray: Evidence, prints: Fingerprint, frame: bytes | None) -> LotRecord:
        """Queue a tray for upload and count it in its lot. An id is only ever counted once."""
        record = tray.record
        with self._changing():
            lot = self.store.lot(record.lot or "")
            if any(each.id == record.id for each in lot.trays):
                return lot
            counted = self._admit(record, lot)
            if (repeat := _repeat(prints, self._seen_in(lot))) is not None:
                raise RefusedError("lot-tray-repeated", tray=repeat + 1)
            self.store.put_tray(len(lot.trays) + 1, tray, prints)
            recognised = self.store.recognised(lot) + recognised_in(record.specimens)
            lot = _sendable(self._save(lot, recognised, trays=(*lot.trays, counted)))
            self._outbox.put_tray(record, tray.crops, frame)
            return lot

    def amend(self, lot_id: str, review: Review) -> LotRecord:
        """Record a finding beside the model's verdict, on a closed lot too."""
        with self._changing():
            lot, now = self.store.lot(lot_id), self._clock()
            amendments = [
                Amendment(
                    tray=seed.tray.id,
                    specimen=seed.ref.seed - 1,
                    original=seed.prediction.verdict,
                    finding=review.finding,
                    inspector=review.inspector,
                    reason=review.reason,
                    at=now,
                )
                for seed in self.seeds(lot, review.seeds)
            ]
            trays = {ref.tray for ref in review.seeds}
            elsewhere = self.store.recognised(lot) - self.store.recognised_on(lot.id, trays)
            self.store.put_finding(lot.id, review.seeds, review.finding)
            recognised = elsewhere + self.store.recognised_on(lot.id, trays)
            return _sendable(self._save(lot, recognised, amendments=(*lot.amendments, *amendments)))

    def close(self, lot_id: str, inspector: str, abandoned: bool = False) -> LotRecord:
        """End sampling. A lot that has neither passed nor failed becomes inconclusive."""
        with self._changing():
            lot = _still_open(self.store.lot(lot_id))
            return self._save(
                lot, closed_at=self._clock(), closed_by=inspector, abandoned=abandoned
            )

    def rejudge(self, lot_id: str, model: Model, ref: ModelRef) -> LotRecord:
        """Move an open lot to another model, which judges every stored seed. Amendments stand."""
        with self._changing():
            lot = _still_open(self.store.lot(lot_id))
            if lot.model.sha256 == ref.sha256:  # Another thread was first.
                return lot
            ref, _ = covering(self.claim_for(lot, ref.name), [(ref, model.manifest)])
            model = model.claiming(ref.claim)
            for number, tray in enumerate(self._evidence(lot), 1):
                cutouts = [decode_cutout(crop) for crop in tray.crops]
                predictions, heatmaps = classify_again(model, cutouts, tray.record.specimens)
                changes = {"model": ref, "backend": model.backend, "specimens": predictions}
                self.store.put_verdicts(number, tray.record.model_copy(update=changes), heatmaps)
            return self._save(
                lot,
                self.store.recognised_on(lot.id, range(1, len(lot.trays) + 1)),
                **model_fields(ref, model.manifest),
                earlier_models=(*lot.earlier_models, lot.model),
                check=self._finished_check(ref),
            )

    def claim_for(self, lot: LotRecord, model_name: str | None) -> str:
        """What to ask a model of that name. Another model knows the lot's class, not its model."""
        with self.store.held():  # Another thread may be judging the trays again.
            lot = self.store.lot(lot.id)
            if lot.model.claim or model_name == lot.model.name or not lot.trays:
                return lot.model.claim or lot.claim
            seeds = self.store.seeds(lot.id, 1)
        own = {name for seed in seeds for name in seed.prediction.probabilities} - set(lot.rivals)
        return own.pop() if len(own) == 1 else lot.claim

    def seeds(self, lot: LotRecord, refs: Sequence[SeedRef]) -> list[LotSeed]:
        """Each once. Raises `NotFoundError` for one that the lot lacks."""
        trays = {ref.tray for ref in refs if ref.tray <= len(lot.trays)}
        known = {seed.ref: seed for tray in trays for seed in self.store.seeds(lot.id, tray)}
        if missing := next((ref for ref in refs if ref not in known), None):
            raise NotFoundError("lot-lacks-seed", seed=missing)
        return [known[ref] for ref in dict.fromkeys(refs)]

    def report(self, lot_id: str, device: str) -> Report:
        with self.store.held():
            lot = self.store.lot(lot_id)
            return Report(lot, list(self._evidence(lot)), device, self._clock())

    def add_check_tray(
        self, model: ModelRef, truth: Literal["authentic", "counterfeit"], inspection: Inspection
    ) -> StationCheck:
        """Count a tray of known seeds. Once finished, a check applies to open lots too."""
        prints = fingerprint_of(inspection)
        with self._changing():
            if _repeat(prints, SeenTrays(self.store.check_fingerprints(model))) is not None:
                raise RefusedError("check-tray-repeated")
            before = self.store.check(model)
            none = ErrorCounts(of_authentic=VerdictCounts(), of_counterfeit=VerdictCounts())
            counts = (before.counts if before else none).model_dump(exclude={"by_rival"})
            for prediction in inspection.predictions:
                counts[f"of_{truth}"][prediction.verdict] += 1
            done = all(sum(of_kind.values()) >= CHECK_SEEDS for of_kind in counts.values())
            check = StationCheck(
                model=model, counts=ErrorCounts(**counts), at=self._clock(), done=done
            )
            self.store.put_check(check, prints)
            for lot in self._open_under(model) if done else ():
                if lot.check in (None, before):
                    self._save(lot, check=check)
            return check

    def forget_checks(self, only: ModelRef | None = None) -> None:
        """Start the check of one model and claim over, or all, as after a change of lamp.

        An open lot with trays keeps the check, which alone describes them, and takes no more.
        """
        with self._changing():
            for model in [only] if only else [each.model for each in self.store.checks().values()]:
                for lot in self._open_under(model):
                    if lot.check and not lot.trays:
                        self._save(lot, check=None)
                self.store.delete_check(model)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.store.transaction():
            yield
        self._queue_revisions()

    def _queue_revisions(self) -> None:
        with self.store.transaction():
            for lot in self.store.unqueued():
                self._outbox.put_lot(lot)
                self.store.mark_queued(lot.id)

    def _open_under(self, model: ModelRef) -> list[LotRecord]:
        return [lot for lot in self.store.open_lots(model.sha256) if lot.model.claim == model.claim]

    def _save(
        self, lot: LotRecord, recognised: Mapping[str, int] | None = None, /, **changes: object
    ) -> LotRecord:
        recognised = self.store.recognised(lot) if recognised is None else recognised
        lot = LotRecord.model_validate(dict(lot) | changes)
        lot = decided(lot, self.store.counts(lot.id, len(lot.trays)), recognised)
        self.store.put_lot(lot)
        return lot

    def _seen_in(self, lot: LotRecord) -> SeenTrays:
        """The latest lot's are kept, and only ever topped up from what was committed."""
        if self._seen_lot != lot.id:
            self._seen_lot, self._seen = lot.id, SeenTrays()
        for tray in self.store.fingerprints(lot.id, after=len(self._seen)):
            self._seen.add(tray)
        return self._seen

    def _admit(self, record: TrayRecord, lot: LotRecord) -> LotTray:
        if _still_open(lot).decision.outcome == "inconclusive":
            raise RefusedError("lot-at-cap", lot=lot.reference)
        if (record.model.sha256, record.model.claim) != (lot.model.sha256, lot.model.claim):
            raise RefusedError(
                "lot-has-other-model", lot=lot.reference, sha256=lot.model.sha256[:12]
            )
        if lot.check not in (None, self._finished_check(lot.model)):
            raise RefusedError("lot-check-ended", lot=lot.reference)
        if record.sack is None or record.sack > lot.sacks:
            raise RefusedError("lot-sack-needed", sacks=lot.sacks)
        return LotTray(id=record.id, sack=record.sack)

    def _evidence(self, lot: LotRecord) -> Iterator[Evidence]:
        return (self.store.evidence(lot.id, tray + 1) for tray in range(len(lot.trays)))

    def _finished_check(self, model: ModelRef) -> StationCheck | None:
        check = self.store.check(model)
        return check if check and check.done else None


def fingerprint_of(inspection: Inspection) -> Fingerprint:
    return fingerprint([each.box for each in inspection.predictions], inspection.cutouts)


def _repeat(prints: Fingerprint, earlier: SeenTrays) -> int | None:
    if not len(prints):
        raise RefusedError("tray-has-no-seed")
    return earlier.find(prints)


def _still_open(lot: LotRecord) -> LotRecord:
    if lot.closed_at:
        raise RefusedError("lot-closed", lot=lot.reference)
    return lot


def _sendable(lot: LotRecord) -> LotRecord:
    """A lot travels in one packet, and one that outgrew it would never reach the cloud."""
    if (
        len(packets.lot_packet(lot)) > _FULL_SHARE * packets.MAX_PACKET_BYTES
        or len(lot.model_dump_json().encode()) > _FULL_SHARE * packets.MAX_RECORD_BYTES
    ):
        raise RefusedError("lot-full", lot=lot.reference)
    return lot
