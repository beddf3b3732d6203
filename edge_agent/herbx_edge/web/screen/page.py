"""A page of the screen, in its reader's language and with the station's status in view."""

from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from herbx_base.web.answers import language_of
from herbx_base.web.pages import POLICY, Pages
from herbx_edge.inspection.station import NO_MODEL
from herbx_lots import wording
from herbx_protocol.lots import LotRecord

_pages = Pages("herbx_edge.web.screen", names={"words": wording, "no_model": NO_MODEL})


def page(
    request: Request,
    template: str,
    lot: LotRecord | None = None,
    code: int = 200,
    **context: object,
) -> Response:
    status = request.app.state.agent.status()
    language = language_of(request)
    serving = [each.model for each in status.releases.serving]
    text = _pages.render(template, language, status=status, serving=serving, lot=lot, **context)
    return HTMLResponse(text, code, {"Content-Security-Policy": f"{POLICY}; frame-src 'self'"})
