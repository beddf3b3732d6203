"""The API's description, as OpenAPI and as a page that needs no other host."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute

from herbx_cloud.console.access import Needs, Viewer
from herbx_cloud.console.accounts import Role
from herbx_cloud.console.rendering import page

router = APIRouter(include_in_schema=False)


def role_of(dependant: Dependant) -> Role:
    """The role that a route needs."""
    if isinstance(dependant.call, Needs):
        return dependant.call.role
    roles = map(role_of, dependant.dependencies)
    return next((role for role in roles if role != "viewer"), "viewer")


def note_roles(routes: APIRouter) -> None:
    for route in routes.routes:
        if isinstance(route, APIRoute):
            route.openapi_extra = (route.openapi_extra or {}) | {"x-role": role_of(route.dependant)}


@router.get("/api/openapi.json")
def openapi(request: Request, _me: Viewer) -> dict[str, Any]:
    described: dict[str, Any] = request.app.openapi()
    paths = {path: each for path, each in described["paths"].items() if path.startswith("/api/")}
    return described | {"paths": paths}


@router.get("/api")
def reference_page(request: Request, me: Viewer) -> Response:
    return page(request, "reference.html", api=openapi(request, me))
