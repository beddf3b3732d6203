"""Names that users give: checked, listed, and kept as text. It imports no image library."""

import unicodedata

from pydantic import TypeAdapter, ValidationError

from herbx_protocol.base import Name
from herbx_protocol.errors import RefusedError

_NAME: TypeAdapter[str] = TypeAdapter(Name)


def checked_name(text: str) -> str:
    """A name as it is kept: composed, for macOS stores Korean file names in pieces."""
    try:
        return _NAME.validate_python(unicodedata.normalize("NFC", text).strip())
    except ValidationError as error:
        raise RefusedError(f"{text!r} is no name: use one line of 1 to 200 characters") from error


def some_of(names: list[str], most: int = 5) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def spreadsheet_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@＝＋－＠")):
        return f"'{value}"
    return round(value, 6) if isinstance(value, float) else value
