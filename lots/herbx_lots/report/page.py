"""The report as one printable page, which runs no script and fetches nothing."""

from functools import cache
from typing import TYPE_CHECKING

from herbx_base.translation import Language
from herbx_base.web.pages import Pages
from herbx_lots import NOT_STATED, rule, wording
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
        cutout = decode_cutout(tray.crops[index])
        views = [resize(cutout.rgb, _SEED_PX)]
        if tray.heatmaps is not None:
            views.append(overlay(cutout, tray.heatmaps[index], _SEED_PX))
        return [encode_picture(view, ".jpg") for view in views]

    def references(seed: LotSeed) -> list[tuple[str, bytes]]:
        if report.neighbours is None:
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
    by_tray: list[list[LotSeed]] = [[] for _ in report.trays]
    for seed in seeds:
        by_tray[seed.ref.tray - 1].append(seed)
    return _pages().render(
        "page.html",
        language,
        report=report,
        lot=report.lot,
        trays=list(zip(report.trays, by_tray, strict=True)),
        tray_numbers={tray.id: number for number, tray in enumerate(report.lot.trays, 1)},
        marked=marked,
        references={seed.ref: found for seed in compared if (found := references(seed))},
        pictures=pictures,
    )


@cache
def _pages() -> Pages:
    names = {"words": wording, "rule": rule, "NOT_STATED": NOT_STATED}
    return Pages("herbx_lots.report", ".", names)
