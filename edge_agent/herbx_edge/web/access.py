"""Which requests reach the station's API: its own pages' and programs', up to a size.

Loopback alone is no protection, since any page open in a browser on the station can send requests
there, or point its own host name there (DNS rebinding).
"""

import base64
import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from herbx_edge.settings import is_loopback

MAX_PHOTO_MB = 128
MAX_JSON_MB = 1
_ON_EVERY_ANSWER = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; "
        "frame-ancestors 'self'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessControl:
    def __init__(self, app: ASGIApp, credential: str | None) -> None:
        self._app = app
        self._credential = credential

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                answer = MutableHeaders(scope=message)
                for name, value in _ON_EVERY_ANSWER.items():
                    answer.setdefault(name, value)
            await send(message)

        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        refusal = self._refusal(headers) or _size_refusal(scope["path"], headers)
        return await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> JSONResponse | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin") or (
            origin is not None and origin.partition("://")[2] != host
        ):
            return JSONResponse({"error": "another site's page may not use this station"}, 403)
        if self._credential is None:
            name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
            if not is_loopback(name):
                cause = f"this station answers to localhost, not {host!r}: set api.credential"
                return JSONResponse({"error": cause}, 403)
        elif not hmac.compare_digest(_presented(headers), self._credential.encode()):
            return JSONResponse(
                {"error": "give the station's api.credential, as a bearer token or a password"},
                401,
                {"WWW-Authenticate": 'Basic realm="Herb-X station"'},
            )
        return None


def _size_refusal(path: str, headers: Headers) -> JSONResponse | None:
    """The server holds a body to its declared length, so nothing is read before this decides."""
    if "transfer-encoding" in headers:
        return JSONResponse({"error": "send the body with a Content-Length, not in chunks"}, 411)
    takes_photo = path.endswith(("/trays", "/checks")) or path.startswith("/calibration/")
    limit_mb = MAX_PHOTO_MB if takes_photo else MAX_JSON_MB
    if (size := int(headers.get("content-length", 0))) > limit_mb * 1_000_000:
        return JSONResponse({"error": f"{size:,} bytes is past the limit of {limit_mb} MB"}, 413)
    return None


def _presented(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value.encode()
    try:
        return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
