"""What a station says of itself. Its last will is an empty message on the same topic."""

from pydantic import NonNegativeInt

from herbx_protocol.base import Message
from herbx_protocol.plan import ReleaseStatus

HEARTBEAT_S = 60


class Backlog(Message):
    """What the cloud has not yet receipted."""

    records: NonNegativeInt = 0
    """Trays and lots of which any part is unsent."""
    size_bytes: NonNegativeInt = 0
    set_aside: NonNegativeInt = 0
    """Packets that were refused. They are kept, and counted in neither figure above."""


class DeviceStatus(Message):
    agent_version: str
    releases: ReleaseStatus = ReleaseStatus()
    backlog: Backlog = Backlog()
    """The uplink fills this in."""
    disk_free_bytes: NonNegativeInt | None = None
    latency_ms: float | None = None
    """Of the latest tray."""
    warnings: tuple[str, ...] = ()
