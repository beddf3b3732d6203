"""What a running agent says of itself on its own machine."""

from pydantic import AwareDatetime

from herbx_protocol.message import Message
from herbx_protocol.status import DeviceStatus


class RefusedPacket(Message):
    record_id: str
    kind: str
    reason: str


class AgentStatus(DeviceStatus):
    device: str
    site: str
    connected: bool
    link_problem: str | None
    certificate_expires_at: AwareDatetime
    watched_folder: str
    set_aside: tuple[RefusedPacket, ...]
    """The latest few of `backlog.set_aside`."""
