"""Keep the signed releases moving without a person, and bring them back after a restore."""

import logging
import math
import re
import threading
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING

from tuf.api.metadata import Metadata, Timestamp

from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_cloud.fleet.devices import reported_recalls
from herbx_cloud.release import rollouts
from herbx_protocol.plan import PLAN_TARGET, Plan
from herbx_registry.signing.repository import LIFETIME

if TYPE_CHECKING:
    from herbx_cloud.cloud import Cloud

MIRROR_AFTER_S = 10
"""MLflow takes seconds to import, which must not slow the stations' downloads."""
_MIRROR_AFTER_EACH_S = 0.05
_MIRROR_PATIENCE_S = 20
_log = logging.getLogger(__name__)


class ReleaseLoop:
    def __init__(self, cloud: "Cloud") -> None:
        self._cloud = cloud
        self._announced: bytes | None = None
        self._watch_at_s = 0.0
        self._mirror_at_s = math.inf
        self._mirroring: threading.Thread | None = None

    def step(self) -> bool:
        """Renew the online signatures, move rollouts on and tell MLflow. True if there is news.

        A failure is raised, so that the service's health shows it long before signatures expire.
        """
        registry = self._cloud.registry
        if registry.held() or registry.needs_first_passphrase():
            return False
        self._renew()
        if self._announced in (None, registry.file(PLAN_TARGET)):  # News of a recall goes first.
            self._watch()
        announced, self._announced = self._announced, registry.file(PLAN_TARGET)
        if announced != self._announced:
            self._mirror_at_s = time.monotonic() + MIRROR_AFTER_S
            self._mirror_at_s += _MIRROR_AFTER_EACH_S * len(registry.stations())
        elif time.monotonic() >= self._mirror_at_s:
            self._mirror_at_s = math.inf
            self._mirroring = threading.Thread(target=registry.mirror, name="mirror", daemon=True)
            self._mirroring.start()
        return announced != self._announced

    def close(self) -> None:
        """Let MLflow's copy finish, unless its server hangs. The next start makes up for that."""
        if self._mirroring:
            self._mirroring.join(_MIRROR_PATIENCE_S)

    def _renew(self) -> None:
        registry = self._cloud.registry
        timestamp = Metadata[Timestamp].from_bytes(registry.file("timestamp.json") or b"").signed
        # One from the future was signed before a wrong clock was put right.
        if abs(timestamp.expires - LIFETIME["online"] - registry.clock()) > timedelta(days=1):
            with registry.changing():
                pass
            if warning := registry.expiry_warning():
                _log.warning("%s", warning)

    def _watch(self) -> None:
        started_s = time.monotonic()
        plan = Plan.model_validate_json(self._cloud.registry.file(PLAN_TARGET) or b"")
        if started_s >= self._watch_at_s:
            if any(each.trial for each in plan.by_name.values()):
                rollouts.watch(self._cloud)
            if plan.at_sites:
                self._cloud.registry.follow_older_agents()
            # Reading a large fleet's reports is given a tenth of the time at most.
            self._watch_at_s = started_s + min(10 * (time.monotonic() - started_s), 10)


def forgotten_recalls(cloud: "Cloud") -> set[str]:
    """Bundles that stations say were recalled, and this restored cloud does not know of."""
    return reported_recalls(cloud.store) - cloud.registry.recalled()


def resume(cloud: "Cloud", actor: str, passphrase: str, recalled: Iterable[str] = ()) -> None:
    """After a restore, recall `recalled` and all that stations know to have been recalled.

    It signs everything anew, since stations refuse the backup's older version numbers.
    """
    hashes = set(recalled)
    if malformed := [each for each in hashes if not re.fullmatch("[0-9a-f]{64}", each)]:
        raise RefusedError("recall-hash-malformed", text=malformed[0])
    hashes |= forgotten_recalls(cloud)
    cloud.registry.recall(hashes, actor, phrase("recall-after-backup"), passphrase)
    cloud.registry.renew(actor, passphrase)
