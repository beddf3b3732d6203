"""The station's screen. Its routes only read: the pages change things through the station's API."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi import Path as PathPart
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from herbx_edge.agent import Agent
from herbx_edge.lots import UnknownLotError
from herbx_protocol.lots import LotRecord, SeedRef
from herbx_vision.lots import Seed, judged, seeds_of
from herbx_vision.pages import LANGUAGE_COOKIE, POLICY, STATIC, Pages, choose_language
from herbx_vision.report import wording
from herbx_vision.report.evidence import tray_picture

LOTS_SHOWN = 50
_PREVIEW_SEEDS = 25
"""A preview is as large as the picture of such a tray."""

Number = Annotated[int, PathPart(ge=1)]

router = APIRouter(include_in_schema=False)
_pages = Pages(__name__)
_pages.environment.globals.update(words=wording)


def mount(app: FastAPI) -> None:
    app.include_router(router)
    app.mount("/shared", StaticFiles(directory=STATIC))
    app.mount("/screen/static", StaticFiles(directory=Path(__file__).with_name("static")))


def error_page(request: Request, cause: str, status: int) -> Response:
    page = _page(request, "error.html", cause=cause)
    page.status_code = status
    return page


@router.get("/")
def start(request: Request) -> Response:
    return _page(request, "start.html", lots=_agent(request).station.lots.search(limit=4))


@router.get("/screen/status")
def status_bar(request: Request, lot: str = "") -> Response:
    return _page(request, "status.html", _agent(request).station.lots.get(lot) if lot else None)


@router.get("/screen/new")
def new_lot(request: Request) -> Response:
    agent = _agent(request)
    earlier = agent.station.lots.search(limit=LOTS_SHOWN)
    return _page(request, "new.html", earlier=earlier, inspectors=agent.pins.names())


@router.get("/screen/lots")
def find_lots(request: Request, search: str = "") -> Response:
    lots = _agent(request).station.lots.search(search, LOTS_SHOWN)
    return _page(request, "lots.html", lots=lots, search=search, cut=len(lots) == LOTS_SHOWN)


@router.get("/screen/capture")
def capture(request: Request, lot: str = "") -> Response:
    agent = _agent(request)
    record = agent.station.lot(lot) if lot else None
    sack = next_sack(record) if record else None
    return _page(request, "capture.html", record, sack=sack, camera=agent.frames.has_camera())


@router.get("/screen/preview")
def preview(request: Request) -> Response:
    return _jpeg(tray_picture(_agent(request).frames.take(None).rgb, _PREVIEW_SEEDS))


@router.get("/screen/lots/{lot_id}")
def show_lot(request: Request, lot_id: str, tray: int | None = None) -> Response:
    station = _agent(request).station
    lot = station.lot(lot_id)
    trays = station.lots.trays(lot_id)[: len(lot.trays)]
    number = len(trays) if tray is None else min(max(tray, 1), len(trays))
    seeds = list(seeds_of(lot, trays))
    return _page(
        request,
        "lot.html",
        lot,
        number=number,
        seeds=[seed for seed in seeds if seed.ref.tray == number],
        pending=[seed.ref for seed in seeds if seed.pending],
        before=judged(lot, trays[:-1]).decision,
    )


@router.get("/screen/lots/{lot_id}/pictures/{tray}")
def lot_picture(request: Request, lot_id: str, tray: Number) -> Response:
    return _jpeg(_agent(request).station.lots.picture(lot_id, tray))


@router.get("/screen/lots/{lot_id}/seeds/{tray}/{seed}")
def show_lot_seed(request: Request, lot_id: str, tray: Number, seed: Number) -> Response:
    agent, ref = _agent(request), SeedRef(tray=tray, seed=seed)
    lot = agent.station.lot(lot_id)
    seeds = list(seeds_of(lot, agent.station.lots.trays(lot_id)))
    index = _index(seeds, ref)
    later = (each.ref for each in seeds[index + 1 :] + seeds[:index] if each.pending)
    place = (seeds[index].tray.id, seed - 1)
    return _page(
        request,
        "seed.html",
        lot,
        seed=seeds[index],
        following=next(later, None),
        amendments=[each for each in lot.amendments if (each.tray, each.specimen) == place],
        inspectors=agent.pins.names(),
    )


@router.get("/screen/lots/{lot_id}/report")
def show_report(request: Request, lot_id: str) -> Response:
    return _page(request, "report.html", _agent(request).station.lot(lot_id))


@router.get("/screen/trays/{tray_id}")
def show_tray(request: Request, tray_id: str) -> Response:
    return _page(request, "tray.html", seeds=_loose_seeds(request, tray_id))


@router.get("/screen/trays/{tray_id}/picture")
def loose_picture(request: Request, tray_id: str) -> Response:
    return _jpeg(_agent(request).station.loose_tray(tray_id)[1])


@router.get("/screen/trays/{tray_id}/seeds/{seed}")
def show_loose_seed(request: Request, tray_id: str, seed: Number) -> Response:
    seeds = _loose_seeds(request, tray_id)
    return _page(request, "seed.html", seed=seeds[_index(seeds, SeedRef(tray=1, seed=seed))])


def next_sack(lot: LotRecord) -> int:
    """The sack to suggest: one that gave too few seeds, then a new one, then the least used."""
    used = [tray.sack for tray in lot.trays]
    if lot.decision.thin_sacks:
        return lot.decision.thin_sacks[0]
    if lot.decision.more_sacks or not used:
        return min(set(range(1, min(len(used) + 1, lot.sacks) + 1)) - set(used), default=1)
    return min(used, key=used.count)


def _agent(request: Request) -> Agent:
    agent: Agent = request.app.state.agent
    return agent


def _loose_seeds(request: Request, tray_id: str) -> list[Seed]:
    record, _ = _agent(request).station.loose_tray(tray_id)
    numbered = enumerate(record.specimens, 1)
    return [Seed(SeedRef(tray=1, seed=number), record, each, None) for number, each in numbered]


def _index(seeds: list[Seed], ref: SeedRef) -> int:
    for index, seed in enumerate(seeds):
        if seed.ref == ref:
            return index
    raise UnknownLotError(f"there is no seed {ref}")


def _page(
    request: Request, template: str, lot: LotRecord | None = None, **context: object
) -> Response:
    status = _agent(request).status()
    language = choose_language(
        request.cookies.get(LANGUAGE_COOKIE), request.headers.get("accept-language")
    )
    serving = [each.model for each in status.releases.serving]
    page = _pages.render(template, language, status=status, serving=serving, lot=lot, **context)
    return HTMLResponse(page, headers={"Content-Security-Policy": f"{POLICY}; frame-src 'self'"})


def _jpeg(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg")
