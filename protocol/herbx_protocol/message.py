"""What every message is built from."""

import re
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PositiveInt,
    StringConstraints,
    field_validator,
)

from herbx_base.errors import NewerFormatError
from herbx_base.phrases import Phrase, phrase

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]

Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
"""A random id, `uuid4().hex`, so that a re-imaged station collides with nothing."""

Name = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]+$")]
"""One line of a person's text, in any script. Never safe as a path, topic or query."""

Note = Annotated[str, AfterValidator(lambda text: _UNPRINTABLE.sub(" ", text))]
"""A program's words for a person. What would upset a terminal or PostgreSQL becomes a space."""


class Message(BaseModel):
    """Immutable, and deaf to unknown fields, because a fleet runs mixed versions."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)


class Versioned(Message):
    """A whole message or file. Reading a newer one raises `NewerFormatError`, whatever it holds.

    That is no `ValueError`, so the code that deals with damage does not catch it.
    """

    called: ClassVar[Phrase | str] = phrase("called-message")
    """For the error: a phrase, or a file's name."""

    format: PositiveInt = 1
    """Rises only with a change that older readers would misread. They refuse a higher number."""

    @field_validator("format")
    @classmethod
    def _check_format(cls, found: int) -> int:
        check_format(cls.called, found, cls.model_fields["format"].default)
        return found


def check_format(called: Phrase | Path | str, found: int, newest: int) -> None:
    """`called` is what to call the thing in the error: a phrase, or its file. Never bare words."""
    if found > newest:
        raise NewerFormatError("format-newer", what=called, found=found, newest=newest)
