"""Checks of a station's parts, each with its remedy. They work beside a running agent."""

from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Literal, NamedTuple

import httpx2

from herbx_base.errors import HerbxError, UnavailableError
from herbx_edge.capture.camera import Camera
from herbx_edge.client import AgentClient
from herbx_edge.home import AgentHome
from herbx_edge.settings import AgentSettings
from herbx_edge.status import AgentStatus
from herbx_edge.uplink.connection import check_broker
from herbx_edge.uplink.identity import Identity
from herbx_edge.uplink.outbox import Outbox

State = Literal["ok", "warning", "fault"]
_CLOCK_TOLERANCE_S = 120
_NETWORK_REMEDY = "check the network and its firewall, and `herbx device list` in the cloud"
_GPU_DEVICES = (Path("/dev/nvidiactl"), Path("/dev/nvmap"))  # A card's, and a Jetson's.


class Finding(NamedTuple):
    part: str
    state: State
    detail: str


def examine(home: AgentHome) -> Iterator[Finding]:
    """Raises `RefusedError` for bad settings, without which nothing else can be checked."""
    doctor = _Doctor(home, AgentSettings.of(home))
    checks: dict[str, Callable[[], tuple[State, str]]] = {
        "agent": doctor.agent,
        "camera": doctor.camera,
        "disk": doctor.disk,
        "gpu": doctor.gpu,
        "certificate": doctor.certificate,
        "broker": doctor.broker,
        "clock": doctor.clock,
    }
    for part, check in checks.items():
        try:
            yield Finding(part, *check())
        except (HerbxError, OSError) as error:
            yield Finding(part, "fault", str(error))


class _Doctor:
    def __init__(self, home: AgentHome, settings: AgentSettings) -> None:
        self._home, self._settings = home, settings

    def agent(self) -> tuple[State, str]:
        AgentClient(self._home.herbx_home).request("GET", "/health")
        status = self._status()
        causes = [*status.warnings, *(failure.cause for failure in status.releases.failures)]
        if status.releases.update_error:
            causes.append(f"updates fail: {status.releases.update_error}")
        if status.backlog.set_aside:
            causes.append("the cloud refused some packets: see `herbx agent status`")
        return ("warning", "; ".join(causes)) if causes else ("ok", "ready to judge")

    def camera(self) -> tuple[State, str]:
        with closing(Camera(self._settings.camera)) as camera:
            try:
                device = camera.device()
            except UnavailableError as error:
                if self._settings.camera.device:
                    raise
                return "warning", f"{error}; photos can still be uploaded or dropped in the folder"
            if self._home.address():  # The agent may hold the camera.
                AgentClient(self._home.herbx_home).request("GET", "/camera")
            else:
                camera.capture()
        if device.parent == Path("/dev"):
            return "warning", f"{device} changes on a replug: name it as in /dev/v4l/by-id"
        return "ok", f"{device} gives new frames"

    def disk(self) -> tuple[State, str]:
        with closing(Outbox(self._home / "outbox", self._settings.upload)) as outbox:
            outbox.check_room()
            warning, free_gb = outbox.disk_warning(), outbox.free_bytes() / 1e9
        return ("warning", warning) if warning else ("ok", f"{free_gb:.1f} GB free")

    def gpu(self) -> tuple[State, str]:
        if not any(device.exists() for device in _GPU_DEVICES):
            return "ok", "no NVIDIA GPU, so models run on the CPU"
        serving = self._status().releases.serving if self._home.address() else ()
        if not serving:
            return "warning", "the GPU is untried: start the agent and roll out a model"
        for each in serving:
            if each.backend != "tensorrt" and self._settings.backend == "auto":
                cause = f"{each.model.name} runs on {each.backend} ({each.backend_reason})"
                return "warning", f"{cause}: see steps 2 and 4 of docs/station.md"
        return "ok", ", ".join(f"{each.model.name} runs on {each.backend}" for each in serving)

    def certificate(self) -> tuple[State, str]:
        expires_at = self._identity().certificate_expires_at
        if expires_at < datetime.now(timezone.utc):
            return "warning", (
                f"expired on {expires_at:%Y-%m-%d} by this clock: "
                "a running agent renews it once it reaches the cloud"
            )
        return "ok", f"valid until {expires_at:%Y-%m-%d}, and renews itself"

    def broker(self) -> tuple[State, str]:
        identity = self._identity()
        if self._home.address():
            status = self._status()
            if status.connected:
                return "ok", "connected"
            if status.link_problem:
                return "fault", f"{status.link_problem}; {_NETWORK_REMEDY}"
        try:
            check_broker(identity)
        except UnavailableError as error:
            return "fault", f"{error}; {_NETWORK_REMEDY}"
        return "ok", "reachable, and signed by the pinned CA"

    def clock(self) -> tuple[State, str]:
        try:
            cloud_time = parsedate_to_datetime(self._identity().http.head("/").headers["date"])
        except (httpx2.HTTPError, KeyError):
            return "warning", "not compared, since the cloud does not answer: check `timedatectl`"
        off_s = (datetime.now(timezone.utc) - cloud_time).total_seconds()
        if abs(off_s) > _CLOCK_TOLERANCE_S:
            return "fault", (
                f"{abs(off_s):,.0f} s {'ahead of' if off_s > 0 else 'behind'} the cloud's, "
                "so reports carry wrong times: run `timedatectl set-ntp true`"
            )
        return "ok", "agrees with the cloud's"

    def _identity(self) -> Identity:
        return Identity.load(self._home / "identity")

    def _status(self) -> AgentStatus:
        answer = AgentClient(self._home.herbx_home).request("GET", "/status")
        return AgentStatus.model_validate_json(answer.content)
