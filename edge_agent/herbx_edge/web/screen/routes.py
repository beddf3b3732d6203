"""What each page of the screen shows. None reads more than one of a lot's trays."""

from collections import Counter
from contextlib import suppress

from fastapi import APIRouter, Request, Response

from herbx_edge.agent import Agent
from herbx_edge.inspection.lot_store import NotFoundError
from herbx_edge.web.route_types import Number, TheAgent
from herbx_edge.web.screen.page import page
from herbx_lots.report.evidence import tray_picture
from herbx_lots.tally import LotSeed, decided, recognised_in
from herbx_protocol.lots import CHECK_SEEDS, LotRecord, SeedRef
from herbx_vision.model.backends import BackendError
from herbx_vision.model.inference import Neighbours

LOTS_SHOWN = 50
_PREVIEW_SEEDS = 25
"""A preview is as large as the picture of such a tray."""

router = APIRouter(include_in_schema=False)


@router.get("/")
def start(request: Request, agent: TheAgent) -> Response:
    return page(request, "start.html", lots=agent.station.lots.store.search(limit=4))


@router.get("/screen/status")
def status_bar(request: Request, agent: TheAgent, lot: str = "") -> Response:
    return page(request, "status.html", agent.station.lots.store.lot(lot) if lot else None)


@router.get("/screen/new")
def new_lot(request: Request, agent: TheAgent) -> Response:
    earlier = agent.station.lots.store.search(limit=LOTS_SHOWN)
    return page(
        request,
        "new.html",
        earlier=earlier,
        inspectors=agent.pins.names(),
        offers=agent.station.claims(),
    )


@router.get("/screen/lots")
def find_lots(request: Request, agent: TheAgent, search: str = "") -> Response:
    lots = agent.station.lots.store.search(search, LOTS_SHOWN)
    return page(request, "lots.html", lots=lots, search=search, cut=len(lots) == LOTS_SHOWN)


@router.get("/screen/capture")
def capture(
    request: Request,
    agent: TheAgent,
    lot: str = "",
    check: bool = False,
    claim: str = "",
    model: str = "",
) -> Response:
    """Outside a lot, `claim` and `model` are those of the tray before."""
    record = agent.station.lot(lot) if lot else None
    sack = _next_sack(record) if record else None
    return page(
        request,
        "capture.html",
        record,
        sack=sack,
        camera=agent.frames.has_camera(),
        check=check and not lot,
        offers=agent.station.claims(),
        chosen=(claim or model, model),
    )


@router.get("/screen/checks")
def show_checks(request: Request, agent: TheAgent) -> Response:
    """Those of the models that are serving, the latest first."""
    serving = {each.ref.sha256 for each in agent.station.models.serving().values()}
    checks = reversed(agent.station.lots.store.checks().values())
    current = [each for each in checks if each.model.sha256 in serving]
    return page(request, "checks.html", checks=current, needed=CHECK_SEEDS)


@router.get("/screen/preview")
def preview(agent: TheAgent) -> Response:
    return _jpeg(tray_picture(agent.frames.take(None).rgb, _PREVIEW_SEEDS))


@router.get("/screen/lots/{lot_id}")
def show_lot(request: Request, agent: TheAgent, lot_id: str, tray: int | None = None) -> Response:
    lot, store = agent.station.lot(lot_id), agent.station.lots.store
    last = len(lot.trays)
    number = last if tray is None else min(max(tray, 1), last)
    return page(
        request,
        "lot.html",
        lot,
        number=number,
        seeds=store.seeds(lot_id, number) if number else [],
        pending=store.pending(lot_id),
        before=decided(lot, store.counts(lot_id, last - 1)).decision,
    )


@router.get("/screen/lots/{lot_id}/pictures/{tray}")
def lot_picture(agent: TheAgent, lot_id: str, tray: Number) -> Response:
    return _jpeg(agent.station.lots.store.picture(lot_id, tray))


@router.get("/screen/lots/{lot_id}/seeds/{tray}/{seed}")
def show_lot_seed(
    request: Request, agent: TheAgent, lot_id: str, tray: Number, seed: Number
) -> Response:
    lot = agent.station.lot(lot_id)
    [shown] = agent.station.lots.seeds(lot, [SeedRef(tray=tray, seed=seed)])
    others = [ref for ref in agent.station.lots.store.pending(lot_id) if ref != shown.ref]
    later = [ref for ref in others if (ref.tray, ref.seed) > (tray, seed)]
    place = (shown.tray.id, seed - 1)
    return page(
        request,
        "seed.html",
        lot,
        seed=shown,
        references=_references(agent, shown),
        screening=lot.screening,
        following=next(iter(later or others), None),
        amendments=[each for each in lot.amendments if (each.tray, each.specimen) == place],
        inspectors=agent.pins.names(),
    )


@router.get("/screen/lots/{lot_id}/report")
def show_report(request: Request, agent: TheAgent, lot_id: str) -> Response:
    return page(request, "report.html", agent.station.lot(lot_id))


@router.get("/screen/trays/{tray_id}")
def show_tray(request: Request, agent: TheAgent, tray_id: str) -> Response:
    tray, _ = agent.station.loose_tray(tray_id)
    return page(
        request,
        "tray.html",
        tray=tray,
        seeds=_loose_seeds(agent, tray_id),
        recognised=recognised_in(tray.specimens),
        screening=agent.station.only_screens(tray.model),
    )


@router.get("/screen/trays/{tray_id}/picture")
def loose_picture(agent: TheAgent, tray_id: str) -> Response:
    return _jpeg(agent.station.loose_tray(tray_id)[1])


@router.get("/screen/trays/{tray_id}/seeds/{seed}")
def show_loose_seed(request: Request, agent: TheAgent, tray_id: str, seed: Number) -> Response:
    for shown in _loose_seeds(agent, tray_id)[seed - 1 : seed]:
        return page(
            request,
            "seed.html",
            seed=shown,
            references=_references(agent, shown),
            screening=agent.station.only_screens(shown.tray.model),
        )
    raise NotFoundError("tray-lacks-seed", seed=seed)


def _next_sack(lot: LotRecord) -> int:
    """The sack to suggest: one that gave too few seeds, then a new one, then the least used."""
    used = Counter(tray.sack for tray in lot.trays)
    if lot.decision.thin_sacks:
        return lot.decision.thin_sacks[0]
    if lot.decision.more_sacks or not used:
        return next((sack for sack in range(1, lot.sacks + 1) if sack not in used), 1)
    return min(used, key=used.__getitem__)


def _references(agent: Agent, seed: LotSeed) -> list[Neighbours]:
    if seed.prediction.verdict != "authentic":
        with suppress(BackendError):  # A piece that the model fails on must still be reviewed.
            return agent.station.references(seed.tray, seed.ref)
    return []


def _loose_seeds(agent: Agent, tray_id: str) -> list[LotSeed]:
    record, _ = agent.station.loose_tray(tray_id)
    numbered = enumerate(record.specimens, 1)
    return [LotSeed(SeedRef(tray=1, seed=number), record, each, None) for number, each in numbered]


def _jpeg(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg")
