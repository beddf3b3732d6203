"""Headless Chromium. A console error, or a request to any host but loopback, fails the test."""

import atexit
import re
from contextlib import ExitStack, contextmanager
from functools import cache
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support import needs

_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*, EXCLUDE localhost",
]
_PATIENCE_MS = 60_000
_running = ExitStack()


@contextmanager
def open_page(width=1280, height=800, refusals=(), **context):
    """Yields a Playwright page; `context` goes to `new_context`.

    Chromium logs each 4xx or 5xx answer as an error: `refusals` lists the statuses that the test
    provokes on purpose, and "ERR_" if it cuts the network.
    """
    faults = []

    def note_message(message):
        meant = any(re.search(f"(status of |net::){each}", message.text) for each in refusals)
        if message.type == "error" and not meant:
            faults.append(f"{message.text} at {message.location['url']}")

    def note_request(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1", "127.0.0.2", "localhost"):
            faults.append(f"a request to {request.url}")

    expect.set_options(timeout=_PATIENCE_MS)
    context |= {"ignore_https_errors": True}  # No browser knows a cloud's own authority.
    with _browser().new_context(viewport={"width": width, "height": height}, **context) as window:
        window.set_default_timeout(_PATIENCE_MS)
        window.on("console", note_message)
        window.on("weberror", lambda error: faults.append(str(error.error)))
        window.on("request", note_request)
        yield window.new_page()
    assert faults == []


@cache
def _browser():
    """Pages share it, each with cookies and storage of its own."""
    chromium = needs.program("chromium")
    _running.callback(_browser.cache_clear)
    playwright = _running.enter_context(sync_playwright())
    return _running.enter_context(playwright.chromium.launch(executable_path=chromium, args=_FLAGS))


@atexit.register
def close_browser():
    """While it runs, this thread cannot call `asyncio.run`."""
    _running.close()
