"""The report as one printable page, which runs no script and fetches nothing."""

from functools import cache
from typing import TYPE_CHECKING

from herbx_base.threads import across_cores
from herbx_base.translation import Language
from herbx_base.web.pages import Pages
from herbx_lots import NOT_STATED, rule, step_wording, wording
from herbx_lots.report import tables
from herbx_lots.tally import LotSeed
from herbx_vision.model.explain import overlay
from herbx_vision.photo.cutouts import decode_cutout, resize
from herbx_vision.photo.pictures import encode_picture
from herbx_vision.photo.reading import decode_photo

if TYPE_CHECKING:
    from herbx_lots.report import Report

_SEED_PX, _REFERENCE_PX = 128, 96
_MAX_COMPARED = 48
"""Each costs a pass of the model and two more pictures."""


def render_page(report: "Report", language: Language) -> str:
    def pictures(seed: LotSeed) -> list[bytes]:
        tray, index = report.trays[seed.ref.tray - 1], seed.ref.seed - 1
        if not tray.crops:
            return []
        cutout = decode_cutout(tray.crops[index])
        views = [resize(cutout.rgb, _SEED_PX)]
        if tray.heatmaps is not None:
            views.append(overlay(cutout, tray.heatmaps[index], _SEED_PX))
        return [encode_picture(view, ".jpg") for view in views]

    def references(seed: LotSeed) -> list[tuple[str, bytes]]:
        if report.neighbours is None or not report.trays[seed.ref.tray - 1].crops:
            return []
        cutout = decode_cutout(report.trays[seed.ref.tray - 1].crops[seed.ref.seed - 1])
        return [
            (name, encode_picture(resize(decode_photo(jpeg), _REFERENCE_PX), ".jpg"))
            for name, jpegs in report.neighbours(cutout, 1)
            for jpeg in jpegs
        ]

    seeds = report.seeds
    marked = [seed for seed in seeds if seed.pending or seed.finding]
    compared = [seed for seed in marked if seed.prediction.verdict != "authentic"][:_MAX_COMPARED]
    nearest = zip(compared, across_cores(references, compared), strict=True)
    by_tray: list[list[LotSeed]] = [[] for _ in report.trays]
    for seed in seeds:
        by_tray[seed.ref.tray - 1].append(seed)
    lot, lines = report.lot, list(step_wording.lines(report.history)) if report.history else []
    trays = list(zip(lot.trays, report.trays, by_tray, strict=True))
    return _pages().render(
        "page.html",
        language,
        report=report,
        lot=lot,
        trays=trays,
        objects=len(seeds),
        on_voided=sum(len(pieces) for listed, _, pieces in trays if listed.voided),
        small_objects=sum(of.record.small_count for listed, of, _ in trays if not listed.voided),
        classes=tables.by_class(lot),
        forbidden=tables.forbidden_in(lot),
        sacks=tables.by_sack(lot, seeds),
        sources=tables.by_source(lot),
        lines=lines,
        doubted={line.at for line in lines if line.doubted},
        tray_numbers={tray.id: number for number, tray in enumerate(lot.trays, 1)},
        marked=marked,
        references={seed.ref: found for seed, found in nearest if found},
        pictures=across_cores(pictures, marked),
    )


@cache
def _pages() -> Pages:
    names = {"words": wording, "rule": rule, "NOT_STATED": NOT_STATED}
    return Pages("herbx_lots.report", ".", names, {"css_string": _css_string})


def _css_string(text: str) -> str:
    """With every character escaped, so that none can end the string or the style."""
    return "".join(f"\\{ord(each):06x}" for each in text)
