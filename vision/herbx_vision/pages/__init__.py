"""The look and the two languages that the station's screen and the cloud's console share.

A template writes its text in English, as `_(text, **values)` with a literal text. The Korean comes
from the `*.ko.json` files in its package and in this one. Text and values are both escaped.
"""

import json
from collections.abc import Callable
from datetime import datetime
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Literal

import jinja2

Language = Literal["en", "ko"]
STATIC = Path(__file__).with_name("static")
"""To be served at /shared."""
LANGUAGE_COOKIE = "herbx_language"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
)
"""The Content-Security-Policy of every page: no inline script or style, and no other host."""


def N_(text: str) -> str:  # noqa: N802 (gettext's name)
    """Marks English text that is translated later, so that the tests ask for its Korean."""
    return text


def choose_language(cookie: str | None, accept_language: str | None) -> Language:
    """The person's own choice, or else the browser's first."""
    return "ko" if (cookie or accept_language or "").lower().startswith("ko") else "en"


@cache
def korean(package: str) -> dict[str, str]:
    catalogue: dict[str, str] = {}
    for owner in (__name__, package):
        for path in sorted(Path(str(files(owner))).rglob("*.ko.json")):
            catalogue |= json.loads(path.read_bytes())
    return catalogue


class Pages:
    """Renders the templates in `package`/templates, which may import "shared.html"."""

    def __init__(self, package: str) -> None:
        self._package = package
        self.environment = jinja2.Environment(
            loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p) for p in (package, __name__)]),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self.environment.filters.update(percent=_percent, time=_time, thousands="{:,}".format)

    def translator(self, language: Language) -> Callable[..., str]:
        """`_(text, **values)`. A text that has no Korean stays English."""
        catalogue = korean(self._package) if language == "ko" else {}

        def translate(text: str, /, **values: object) -> str:
            text = catalogue.get(text, text)
            return text.format(**values) if values else text

        return translate

    def render(self, template: str, language: Language, /, **context: object) -> str:
        """Import macros `with context`, so that they too have `_` and `language`."""
        context |= {"_": self.translator(language), "language": language}
        return self.environment.get_template(template).render(context)


def _percent(share: float | None, digits: int = 1) -> str:
    return "–" if share is None else f"{share:.{digits}%}"


def _time(moment: datetime | None) -> str:
    """In the time zone of the machine that serves the page."""
    return "–" if moment is None else f"{moment.astimezone():%Y-%m-%d %H:%M}"
