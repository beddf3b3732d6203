"""The fleet's pages and API: how each station is, what it runs, and whether it has drifted."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from herbx_base.web.answers import RequestRefusedError
from herbx_cloud.console.access import Operator, TheCloud, Viewer
from herbx_cloud.console.rendering import page
from herbx_cloud.fleet import membership
from herbx_cloud.fleet.devices import Device, list_devices
from herbx_cloud.fleet.drift import watch
from herbx_cloud.fleet.drift.rule import BASELINE_TRAYS, DriftReport, Measure
from herbx_cloud.fleet.station_words import troubles
from herbx_cloud.release import rollouts
from herbx_protocol.lots import folded
from herbx_protocol.message import Id, Name

PAGE = 50

router = APIRouter(tags=["Fleet"])


class Invitation(BaseModel):
    site: Name
    days: float = Field(default=7, gt=0, le=365)


class Revocation(BaseModel):
    reason: Name


@router.get("/fleet", include_in_schema=False)
def fleet_page(
    request: Request,
    _: Viewer,
    cloud: TheCloud,
    q: str = "",
    skip: Annotated[int, Query(ge=0)] = 0,
) -> HTMLResponse:
    """Stations that need attention come first, and revoked ones last."""
    every, alerts = list_devices(cloud.store, revoked_too=True), watch.alerts(cloud.store)
    admitted, wanted = [each for each in every if not each.revoked_at], folded(q)
    found = [each for each in every if wanted in folded(each.site) or each.id.startswith(wanted)]
    found.sort(key=lambda each: (bool(each.revoked_at), each.id not in alerts, each.online))
    return page(
        request,
        "fleet/list.html",
        admitted=admitted,
        devices=found[skip : skip + PAGE],
        later=skip + PAGE if len(found) > skip + PAGE else None,
        alerts=alerts,
        releases=rollouts.progress(cloud, admitted),
        q=q,
    )


@router.get("/fleet/{device_id}", include_in_schema=False)
def device_page(request: Request, _: Viewer, cloud: TheCloud, device_id: Id) -> HTMLResponse:
    device, report = _device(cloud, device_id), watch.report_of(cloud.store, device_id)
    return page(
        request,
        "fleet/device.html",
        device=device,
        troubles=troubles(device.status) if device.status else [],
        report=report,
        needed=BASELINE_TRAYS,
    )


@router.get("/api/devices")
def devices(_: Viewer, cloud: TheCloud, revoked: bool = False) -> list[Device]:
    """What each station last reported."""
    return list_devices(cloud.store, revoked_too=revoked)


@router.get("/api/drift")
def drift_alerts(_: Viewer, cloud: TheCloud) -> dict[str, list[Measure]]:
    """What has changed, for each station with a drift alert."""
    return watch.alerts(cloud.store)


@router.get("/api/devices/{device_id}/drift")
def drift(_: Viewer, cloud: TheCloud, device_id: Id) -> DriftReport:
    """A station's measures against its baseline and the training data."""
    return watch.report_of(cloud.store, _device(cloud, device_id).id)


@router.post("/api/devices/{device_id}/baseline")
def new_baseline(me: Operator, cloud: TheCloud, device_id: Id) -> None:
    """Make a station's next trays its baseline."""
    watch.new_baseline(cloud.store, device_id, me.name)


@router.post("/api/enrolments")
def enrol(_: Operator, cloud: TheCloud, asked: Invitation) -> dict[str, str]:
    """Make a single-use token for `herbx agent enrol`."""
    [token] = membership.make_tokens(cloud, [asked.site], timedelta(days=asked.days))
    return {"token": token.text()}


@router.post("/api/devices/{device_id}/revoke")
def revoke(me: Operator, cloud: TheCloud, device_id: Id, said: Revocation) -> None:
    """Shut a station out, at once and for good."""
    membership.revoke(cloud.store, device_id, f"{said.reason} ({me.name})")


def _device(cloud: TheCloud, device_id: str) -> Device:
    if not (found := list_devices(cloud.store, revoked_too=True, only=device_id)):
        raise RequestRefusedError("device-unknown", start=device_id).answered(404)
    return found[0]
