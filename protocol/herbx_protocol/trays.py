"""The record of one inspected tray."""

from pydantic import AwareDatetime, NonNegativeInt, PositiveInt

from herbx_protocol.base import Id, Message, Name, Sha256
from herbx_protocol.verdicts import Prediction


class ModelRef(Message):
    """Exactly which model gave a verdict."""

    name: Name
    sha256: Sha256
    version: PositiveInt | None = None
    """None for a bundle that was opened from a file instead of being released."""
    synthetic: bool = False


class TrayRecord(Message):
    """A specimen is known everywhere by its tray's id and its index in `specimens`.

    The record does not name its station: identity comes from the certificate and topic.
    """

    format: int = 1
    id: Id
    sequence: NonNegativeInt
    """Orders one station's trays, which `captured_at` cannot: its clock may jump."""
    captured_at: AwareDatetime
    lot: Id | None = None
    sack: PositiveInt | None = None
    model: ModelRef
    backend: Name
    latency_ms: float
    width: PositiveInt
    height: PositiveInt
    mm_per_px: float | None = None
    specimens: tuple[Prediction, ...]
