"""Names that users give, checked and spelled one way."""

import unicodedata

from pydantic import TypeAdapter, ValidationError

from herbx_base.errors import RefusedError
from herbx_protocol.message import Name

_NAME: TypeAdapter[str] = TypeAdapter(Name)


def checked_name(text: str) -> str:
    """A name as it is kept: composed, for macOS stores Korean file names in pieces."""
    try:
        return _NAME.validate_python(unicodedata.normalize("NFC", text).strip())
    except ValidationError as error:
        raise RefusedError("name-not-valid", text=text) from error
