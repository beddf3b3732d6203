"""A page of the screen, in its reader's language and with the station's status in view."""

from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from herbx_protocol.lots import LotRecord
from herbx_vision import wording
from herbx_vision.pages import LANGUAGE_COOKIE, POLICY, Pages, choose_language

_pages = Pages("herbx_edge.screen")
_pages.environment.globals.update(words=wording)


def page(
    request: Request,
    template: str,
    lot: LotRecord | None = None,
    code: int = 200,
    **context: object,
) -> Response:
    status = request.app.state.agent.status()
    language = choose_language(
        request.cookies.get(LANGUAGE_COOKIE), request.headers.get("accept-language")
    )
    serving = [each.model for each in status.releases.serving]
    text = _pages.render(template, language, status=status, serving=serving, lot=lot, **context)
    return HTMLResponse(text, code, {"Content-Security-Policy": f"{POLICY}; frame-src 'self'"})
