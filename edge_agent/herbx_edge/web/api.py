"""The station's HTTP API."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BeforeValidator
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from herbx_base.errors import HerbxError, RefusedError, UnavailableError
from herbx_base.translation import Language
from herbx_base.web.answers import language_of
from herbx_edge.agent import Agent
from herbx_edge.capture.frames import CalibrationSummary, Step
from herbx_edge.inspection.claims import Offer
from herbx_edge.inspection.station import TrayResult
from herbx_edge.status import AgentStatus
from herbx_edge.web import failures, screen
from herbx_edge.web.access import AccessControl
from herbx_edge.web.route_types import Number, TheAgent
from herbx_lots.report import MEDIA_TYPES, Format
from herbx_protocol.lots import LotDetails, LotRecord, Review, SeedRef, StationCheck, Typed
from herbx_protocol.message import Message
from herbx_vision.arrays import Pixels
from herbx_vision.model.explain import View
from herbx_vision.photo.pictures import encode_picture
from herbx_vision.photo.reading import frame_for_upload

_PHOTOS_AT_ONCE = 3
_UPLOAD_WITHIN_S = 120

router = APIRouter()


def make_app(agent: Agent) -> FastAPI:
    # The two documentation pages would load their scripts from a CDN.
    app = FastAPI(title="Herb-X station", docs_url=None, redoc_url=None)
    app.state.agent = agent
    app.state.photo_slots = asyncio.Semaphore(_PHOTOS_AT_ONCE)
    app.include_router(router)
    screen.mount(app)
    credential = agent.settings.api.credential
    app.add_middleware(
        AccessControl, credential=credential.get_secret_value() if credential else None
    )
    for family in (HerbxError, OSError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(family, failures.answer)
    return app


async def _photo(request: Request, camera: bool = False) -> AsyncIterator[bytes | None]:
    """The body, or None for the camera. Others wait their turn unread, which bounds the memory."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise RefusedError("upload-is-a-form")
    async with request.app.state.photo_slots:
        try:
            content = await asyncio.wait_for(request.body(), _UPLOAD_WITHIN_S)
        except (asyncio.TimeoutError, ClientDisconnect):
            raise UnavailableError("upload-timed-out", seconds=_UPLOAD_WITHIN_S) from None
        if bool(content) == camera:
            raise RefusedError("upload-or-camera")
        yield content or None


Photo = Annotated[bytes | None, Depends(_photo)]
# A plus sign typed in a URL arrives as a space.
ViewName = Annotated[View, BeforeValidator(lambda name: name.replace(" ", "+"))]


class SignedReview(Review):
    pin: str


class Closing(Message):
    inspector: Typed


@router.get("/health")
def health(agent: TheAgent) -> dict[str, bool]:
    """200 if the station can judge a tray now, online or not."""
    if fault := agent.fault():
        raise UnavailableError(fault)
    agent.require_ready()
    return {"ready": True}


@router.get("/status")
def status(agent: TheAgent) -> AgentStatus:
    return agent.status()


@router.get("/metrics")
def metrics(agent: TheAgent) -> Response:
    content = agent.station.metrics.exposition(agent.status())
    return Response(content, media_type=CONTENT_TYPE_LATEST)


@router.get("/camera")
def preview(agent: TheAgent) -> Response:
    """What the camera sees now. Nothing is judged or kept."""
    return Response(frame_for_upload(agent.frames.take(None).rgb), media_type="image/jpeg")


@router.get("/claims")
def claims(agent: TheAgent) -> list[Offer]:
    """What a lot, a tray or a station check can be said to be."""
    return agent.station.claims()


@router.post("/trays")
def inspect_tray(
    agent: TheAgent, photo: Photo, claim: str | None = None, model: str | None = None
) -> TrayResult:
    """Judge a tray that belongs to no lot."""
    return agent.station.inspect(agent.frames.take(photo), claim=claim, model=model)


@router.get("/trays/{tray_id}/seeds/{seed}")
def explain_seed(
    agent: TheAgent, tray_id: str, seed: Number, view: ViewName = "grad-cam++"
) -> Response:
    """A picture of a seed on one of the latest trays."""
    return _png(agent.station.explain_recent(tray_id, seed, view))


@router.post("/lots")
def open_lot(agent: TheAgent, details: LotDetails, model: str | None = None) -> LotRecord:
    """`model` picks among several that cover the claim."""
    return agent.station.open_lot(details, model)


@router.get("/lots")
def search_lots(
    agent: TheAgent, search: str = "", limit: Annotated[int, Query(ge=1, le=1000)] = 50
) -> list[LotRecord]:
    """Newest first, except that those which `search` names exactly come before the others."""
    return agent.station.lots.store.search(search, limit)


@router.get("/lots/{lot_id}")
def get_lot(agent: TheAgent, lot_id: str) -> LotRecord:
    return agent.station.lot(lot_id)


@router.post("/lots/{lot_id}/trays")
def add_tray(
    agent: TheAgent, lot_id: str, photo: Photo, sack: Annotated[int | None, Query(ge=1)] = None
) -> TrayResult:
    return agent.station.inspect(agent.frames.take(photo), lot_id=lot_id, sack=sack)


@router.get("/lots/{lot_id}/seeds/{tray}/{seed}")
def explain_lot_seed(
    agent: TheAgent, lot_id: str, tray: Number, seed: Number, view: ViewName = "grad-cam++"
) -> Response:
    return _png(agent.station.explain_in_lot(lot_id, SeedRef(tray=tray, seed=seed), view))


@router.get("/lots/{lot_id}/pending")
def pending_seeds(agent: TheAgent, lot_id: str) -> list[SeedRef]:
    """The flagged and referred seeds that nobody has reviewed."""
    return agent.station.lots.store.pending(agent.station.lot(lot_id).id)


@router.post("/lots/{lot_id}/amendments")
def amend_lot(agent: TheAgent, lot_id: str, review: SignedReview) -> LotRecord:
    review = review.model_copy(
        update={"inspector": agent.pins.verify(review.inspector, review.pin)}
    )
    return agent.station.lots.amend(agent.station.lot(lot_id).id, review)


@router.post("/lots/{lot_id}/abandon")
def abandon_lot(agent: TheAgent, lot_id: str, closing: Closing) -> LotRecord:
    """Close, as inconclusive, a lot whose model was withdrawn and that no other can judge."""
    return agent.station.abandon(lot_id, closing.inspector)


@router.post("/lots/{lot_id}/close")
def close_lot(agent: TheAgent, lot_id: str, closing: Closing) -> LotRecord:
    return agent.station.lots.close(agent.station.lot(lot_id).id, closing.inspector)


@router.get("/lots/{lot_id}/report")
def report(
    request: Request,
    agent: TheAgent,
    lot_id: str,
    form: Annotated[Format, Query(alias="format")] = "html",
    language: Language | None = None,
) -> Response:
    """In the reader's language, unless `language` names one."""
    device = f"{agent.identity.site} ({agent.identity.device_id})"
    content = agent.station.report(lot_id, device).render(form, language or language_of(request))
    return Response(content, media_type=MEDIA_TYPES[form])


@router.post("/checks")
def add_check_tray(
    agent: TheAgent,
    photo: Photo,
    truth: Literal["authentic", "counterfeit"],
    claim: str | None = None,
    model: str | None = None,
) -> StationCheck:
    """Count a tray of known pieces towards the station check of a model and claim."""
    return agent.station.check(agent.frames.take(photo), truth, claim, model)


@router.get("/checks")
def checks(agent: TheAgent) -> list[StationCheck]:
    return list(agent.station.lots.store.checks().values())


@router.delete("/checks", status_code=204)
def forget_check(
    agent: TheAgent,
    claim: str | None = None,
    model: str | None = None,
    every: Annotated[bool, Query(alias="all")] = False,
) -> None:
    if every and (claim or model):
        raise RefusedError("check-one-or-all")
    agent.station.lots.forget_checks(None if every else agent.station.model_for(claim, model).ref)


@router.get("/calibration")
def calibration(agent: TheAgent) -> CalibrationSummary | None:
    return agent.frames.summary()


@router.post("/calibration/{step}")
def calibrate(
    agent: TheAgent,
    step: Step,
    photo: Photo,
    mm: Annotated[float | None, Query(gt=0, le=1000)] = None,
    auto_exposure: bool = False,
) -> CalibrationSummary:
    return agent.frames.calibrate(step, photo, mm, lock_exposure=not auto_exposure)


@router.delete("/calibration", status_code=204)
def forget_calibration(agent: TheAgent) -> None:
    agent.frames.forget_calibration()


def _png(picture_rgb: Pixels) -> Response:
    return Response(encode_picture(picture_rgb, ".png"), media_type="image/png")
