"""A lot's test report: one self-contained HTML page, JSON or CSV. Users' text stays text."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from herbx_base.phrases import Phrase
from herbx_base.sheets import sheet_bytes
from herbx_base.translation import Language
from herbx_lots.report.evidence import Evidence
from herbx_lots.tally import LotSeed, seeds_of
from herbx_lots.wording import wrong_delivery
from herbx_protocol.lots import LotRecord

if TYPE_CHECKING:
    from herbx_vision.model.inference import Neighbours
    from herbx_vision.photo.cutouts import Cutout

REPORT_FORMAT = 2
"""Of the JSON report. Only a screening lot's is written in it, and any other's in 1."""
Format = Literal["html", "json", "csv"]
MEDIA_TYPES: dict[Format, str] = {
    "html": "text/html; charset=utf-8",
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
}


@dataclass(frozen=True)
class Report:
    lot: LotRecord
    trays: Sequence[Evidence]
    device: str | Phrase
    made_at: datetime
    left_out: Sequence[Phrase] = ()
    """Why each photo that was offered, but not counted, was left out."""
    recalled: bool = False
    """The model that judged the lot has since been withdrawn."""
    neighbours: "Callable[[Cutout, int], Sequence[Neighbours]] | None" = None
    """`Model.neighbours`, where the model that judged the lot is at hand."""

    @property
    def seeds(self) -> list[LotSeed]:
        return list(seeds_of(self.lot, [tray.record for tray in self.trays]))

    def render(self, form: Format, language: Language = "en") -> bytes:
        """Only the page has a language. JSON and CSV are for programs, and always the same."""
        if form == "csv":
            return self._csv()
        if form == "html":
            from herbx_lots.report.page import render_page

            text = render_page(self, language)
        else:
            text = self._json()
        return text.encode(errors="replace")  # A file's name need not be valid Unicode.

    def _json(self) -> str:
        content = {
            "format": REPORT_FORMAT if self.lot.screening else 1,
            "device": str(self.device),
            "made_at": self.made_at.isoformat(),
            "model_recalled": self.recalled,
            "lot": self.lot.model_dump(mode="json"),
            "trays": [
                {"photo": tray.photo} | tray.record.model_dump(mode="json") for tray in self.trays
            ],
            "left_out": list(map(str, self.left_out)),
        }
        return json.dumps(content, ensure_ascii=False) + "\n"

    def _csv(self) -> bytes:
        """A row for each seed, with the lot's result on every row so that files can be stacked."""
        lot = self.lot
        amendments = {(each.tray, each.specimen + 1): each for each in lot.amendments}
        of_lot: dict[str, object] = {
            "lot": lot.reference,
            "supplier": lot.supplier,
            "claim": lot.claim,
            "inspector": lot.inspector,
            "limit": lot.limit,
            "result": lot.decision.outcome,
            "share": lot.decision.share,
            "share_low": lot.decision.low,
            "share_high": lot.decision.high,
            "unaided_result": lot.unaided.outcome,
            "station_checked": lot.check is not None,
            "device": str(self.device),
            "model": lot.model.name,
            "model_sha256": lot.model.sha256,
            "model_recalled": self.recalled,
            "synthetic": lot.model.synthetic,
        }
        last: dict[str, object] = {  # Last, so that the released columns keep their places.
            "screening": lot.screening,
            "wrong_delivery": wrong_delivery(lot.recognised, lot.decision.tally.seeds),
        }
        rows: list[dict[str, object]] = []
        for ref, tray, prediction, finding in self.seeds:
            amendment = amendments.get((tray.id, ref.seed))
            evidence = self.trays[ref.tray - 1]
            length_mm, width_mm = evidence.size_mm(ref.seed - 1) or (None, None)
            of_seed = {
                "tray": ref.tray,
                "seed": ref.seed,
                "sack": tray.sack,
                "photo": evidence.photo,
                "captured_at": tray.captured_at.isoformat(),
                **prediction.box._asdict(),
                "length_mm": length_mm,
                "width_mm": width_mm,
                "label": prediction.label,
                "probability": prediction.probabilities[prediction.label],
                "verdict": prediction.verdict,
                "reason": prediction.reason,
                "finding": finding,
                "amended_by": amendment and amendment.inspector,
                "amended_at": amendment and amendment.at.isoformat(),
                "amended_because": amendment and amendment.reason,
            }
            rows.append(of_lot | of_seed | last)
        rows = rows or [of_lot | last]
        return sheet_bytes(rows[0], (row.values() for row in rows))
