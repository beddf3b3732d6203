"""The `.po` files. English has only the codes' entries; Korean has the pages' texts as well."""

import io
from collections.abc import Iterable, Mapping
from typing import get_args

from babel.messages.catalog import Catalog
from babel.messages.pofile import read_po, write_po

from herbx_base.translation import LOCALE, Language, Part

Forms = str | tuple[str, ...]
Entries = Mapping[tuple[str | None, Forms], Forms]
"""Translations by context and message id. A pair is a singular and its plural."""

_PLURALS = {"en": "nplurals=2; plural=(n != 1);", "ko": "nplurals=1; plural=0;"}
_HEADER = """# Herb-X. `make catalogue` adds and drops entries; their words are written here.
# A code has a sentence, and may have a remedy. Only its `terminal` remedy may name a command.
{note}msgid ""
msgstr ""
"Language: {language}\\n"
"Content-Type: text/plain; charset=utf-8\\n"
"Plural-Forms: {plurals}\\n"

"""


def read(language: Language) -> Entries:
    with (LOCALE / f"{language}.po").open("rb") as file:
        entries = [each for each in read_po(file, abort_invalid=True) if each.id]
    return {(each.context, _frozen(each.id)): _frozen(each.string or "") for each in entries}


def written(language: Language, entries: Entries, english: Entries) -> bytes:
    """Sorted, and with no dates or line numbers, so that only a change of words changes it."""
    catalogue = Catalog(locale=language)
    for (context, key), text in sorted(entries.items(), key=lambda item: _place(*item[0])):
        hints = forms(english.get((context, key), ())) if language != "en" else ()
        catalogue.add(key, text, context=context, auto_comments=hints).flags.clear()
    body = io.BytesIO()
    write_po(body, catalogue, width=0, omit_header=True)
    note = "# The Korean is model-translated.\n" if language == "ko" else ""
    header = _HEADER.format(note=note, language=language, plurals=_PLURALS[language])
    return header.encode() + body.getvalue().rstrip() + b"\n"


def forms(text: Forms) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def _frozen(text: str | Iterable[str]) -> Forms:
    return text if isinstance(text, str) else tuple(text)


def _place(context: str | None, key: Forms) -> tuple[bool, str, int]:
    return context is None, forms(key)[0], get_args(Part).index(context) if context else 0
