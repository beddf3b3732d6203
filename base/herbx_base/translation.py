"""The one gettext catalogue, and which of its languages a reader gets.

It holds two kinds of entry. A page's text is looked up by its English. Errors, and any other
sentence that is stored or sent, are looked up by their code: see `phrases`.
"""

import os
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal

Language = Literal["en", "ko"]
Part = Literal["sentence", "remedy", "terminal"]
"""A code's entries, as gettext contexts. `terminal` is a remedy that needs a shell."""
LOCALE = Path(__file__).with_name("locale")

_loading = threading.Lock()


def N_(text: str) -> str:  # noqa: N802 (gettext's name)
    """Marks English page text that is translated later, so that it enters the catalogue."""
    return text


def language_named(name: str | None) -> Language:
    """From a tag, a locale or an Accept-Language header, whose first choice counts."""
    return "ko" if (name or "").strip().lower()[:3].rstrip("-_,;:.") in ("ko", "kor") else "en"


def terminal_language() -> Language:
    """HERBX_LANGUAGE, or else the locale's variables in gettext's order."""
    variables = ("HERBX_LANGUAGE", "LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG")
    return language_named(next(filter(None, map(os.environ.get, variables)), None))


def look_up(
    language: Language, key: str, part: Part | None = None, count: object = 1
) -> str | None:
    """The entry for a page's English text, or for one part of a code."""
    if language == "en" and part is None:
        return None
    with _loading:
        forms = _entries(language).get((part, key))
    if forms is None:
        return None
    return forms[0] if count == 1 else forms[-1]


@cache
def _entries(language: Language) -> Mapping[tuple[str | None, str], tuple[str, ...]]:
    """Read from the `.po` file itself, so that no compiled copy can be stale."""
    from babel.messages.pofile import read_po

    with (LOCALE / f"{language}.po").open("rb") as file:
        return {
            (entry.context, _forms(entry.id)[0]): _forms(entry.string)
            for entry in read_po(file)
            if entry.id and entry.string
        }


def _forms(text: str | tuple[str, ...] | list[str]) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else tuple(text)
