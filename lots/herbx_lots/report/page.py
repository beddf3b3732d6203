"""The report as one printable page, which runs no script and fetches nothing."""

import base64
from datetime import timezone
from functools import cache
from typing import TYPE_CHECKING

import jinja2

from herbx_lots import rule, wording
from herbx_lots.tally import LotSeed
from herbx_vision.model.explain import overlay
from herbx_vision.photo.cutouts import decode_cutout, resize
from herbx_vision.photo.pictures import encode_picture

if TYPE_CHECKING:
    from herbx_lots.report import Report

_SEED_PX = 128


def render_page(report: "Report") -> str:
    def pictures(seed: LotSeed) -> list[bytes]:
        tray, index = report.trays[seed.ref.tray - 1], seed.ref.seed - 1
        cutout = decode_cutout(tray.crops[index])
        views = [resize(cutout.rgb, _SEED_PX)]
        if tray.heatmaps is not None:
            views.append(overlay(cutout, tray.heatmaps[index], _SEED_PX))
        return [encode_picture(view, ".jpg") for view in views]

    seeds = report.seeds
    by_tray: list[list[LotSeed]] = [[] for _ in report.trays]
    for seed in seeds:
        by_tray[seed.ref.tray - 1].append(seed)
    return _template().render(
        report=report,
        lot=report.lot,
        trays=list(zip(report.trays, by_tray, strict=True)),
        tray_numbers={tray.id: number for number, tray in enumerate(report.lot.trays, 1)},
        marked=[seed for seed in seeds if seed.pending or seed.finding],
        pictures=pictures,
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(__package__, "."), jinja2.PackageLoader("herbx_base.web.pages")]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(words=wording, rule=rule)
    environment.filters.update(
        jpeg=lambda content: f"data:image/jpeg;base64,{base64.b64encode(content).decode()}",
        time=lambda moment: f"{moment.astimezone(timezone.utc):%Y-%m-%d %H:%M} UTC",
        percent=lambda share: "–" if share is None else f"{share:.1%}",
    )
    return environment.get_template("page.html")
