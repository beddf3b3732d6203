"""What every message is built from."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]

Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
"""A random id, `uuid4().hex`, so that a re-imaged station collides with nothing."""

Name = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]+$")]
"""One line of a person's text, in any script. Never safe as a path, topic or query."""


class Message(BaseModel):
    """Immutable, and deaf to unknown fields, because a fleet runs mixed versions."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)
