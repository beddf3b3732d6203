"""A model's mistakes, and the labels that are probably wrong, as pictures with their names."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

from herbx_base.phrases import Phrase
from herbx_base.translation import Language
from herbx_base.web.pages import Pages
from herbx_protocol.verdicts import Verdict

MAX_PICTURED = 300
"""Of each kind. The rest are listed by name."""

Kind = Literal["mistake", "suspect"]
"""A wrong verdict or class, or a label that is probably wrong."""


class Mistake(NamedTuple):
    name: str
    """The piece's file, or whatever else finds it again."""
    jpeg: bytes
    """Empty if there is no picture."""
    truth: str
    """The class that it is labelled as."""
    label: str
    """The class that the model takes it for."""
    probability: float
    """Of `label`."""
    verdict: Verdict | None
    """None for a training piece, which gets none."""
    kind: Kind


def mistakes_page(title: str | Phrase, mistakes: Sequence[Mistake], language: Language) -> bytes:
    """One HTML page, the surest first, which runs no script and fetches nothing."""
    ranked = sorted(mistakes, key=lambda each: -each.probability)
    page = _pages().render(
        "mistakes.html", language, title=title, mistakes=ranked, most=MAX_PICTURED
    )
    return page.encode(errors="replace")  # A file's name need not be valid Unicode.


@cache
def _pages() -> Pages:
    return Pages("herbx_vision.evaluate", ".")
