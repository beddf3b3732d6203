"""Which stations need someone, and why. Every page that shows a station's trouble asks here."""

from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import timedelta
from typing import Literal, NamedTuple

from herbx_base.phrases import Phrase, phrase
from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.devices import Device
from herbx_cloud.fleet.drift import watch
from herbx_cloud.fleet.drift.rule import Measure
from herbx_cloud.fleet.station_words import holding_recalled, update_troubles, warnings_of
from herbx_protocol.plan import ModelPlan, is_left_out
from herbx_protocol.status import DeviceStatus
from herbx_registry.versions.records import Version
from herbx_store.schema.base import now

Kind = Literal["recalled", "lost recall", "no model", "refusing", "warning", "offline"]
_GRAVE: Set[Kind] = {"recalled", "lost recall", "no model", "refusing"}
_NO_MODEL = ("station-has-no-model", "station-site-gets-nothing")


class Trouble(NamedTuple):
    kind: Kind
    said: Phrase

    @property
    def is_grave(self) -> bool:
        """The station inspects nothing, or shows that some verdicts cannot be trusted."""
        return self.kind in _GRAVE


class Condition(NamedTuple):
    device: Device
    troubles: Sequence[Trouble]
    """The worst first."""
    drifted: Sequence[Measure]
    is_left_out: bool = False
    """An operator has chosen that its site gets no model."""

    @property
    def news_age(self) -> timedelta | None:
        """Of the newest signature that it has verified. The first release does not say."""
        signed_at = self.device.status and self.device.status.releases.news_signed_at
        return max(now() - signed_at, timedelta()) if signed_at else None

    @property
    def is_grave(self) -> bool:
        return bool(self.troubles) and self.troubles[0].is_grave

    @property
    def needs_someone(self) -> bool:
        return bool(self.troubles or self.drifted)


def conditions(cloud: Cloud, devices: Sequence[Device]) -> list[Condition]:
    """The worst first, and revoked stations last."""
    published, alerts = cloud.registry.published(), watch.alerts(cloud.store)
    recalled = set(published.repository.recalled)
    reported = {sha for each in devices if each.status for sha in each.status.releases.recalled}
    forgotten = cloud.registry.by_hash(reported - recalled) if reported - recalled else {}
    found = [
        Condition(
            each,
            [*_troubles(each, published.tracks, recalled, forgotten)],
            alerts.get(each.id, ()),
            is_left_out(each.site, published.tracks.values()),
        )
        for each in devices
    ]
    return sorted(found, key=_rank)


def _rank(each: Condition) -> tuple[bool, ...]:
    is_warned = bool(each.drifted) or any(t.kind == "warning" for t in each.troubles)
    return bool(each.device.revoked_at), not each.is_grave, not is_warned, each.device.online


def _troubles(
    device: Device,
    plans: Mapping[str, ModelPlan],
    recalled: Set[str],
    forgotten: Mapping[str, Version],
) -> Iterator[Trouble]:
    if device.revoked_at:
        return
    if status := device.status:
        for each in status.releases.serving:
            if each.model.sha256 in recalled:
                yield Trouble("recalled", holding_recalled(each.model, device.online))
        for sha256 in sorted(forgotten.keys() & status.releases.recalled):
            yield Trouble(
                "lost recall", phrase("station-knows-of-recall", version=forgotten[sha256])
            )
        yield from _reported(device, status, plans)
    if not device.online:
        yield Trouble("offline", _why_offline(device))


def _reported(
    device: Device, status: DeviceStatus, plans: Mapping[str, ModelPlan]
) -> Iterator[Trouble]:
    warnings = [each for each in warnings_of(status) if each.code not in _NO_MODEL]
    of_updates = update_troubles(status)
    is_read = all(each.code != "device-status-unreadable" for each in warnings)
    if is_read and not status.releases.serving and not is_left_out(device.site, plans.values()):
        causes, of_updates = of_updates or [phrase("station-model-on-its-way")], []
        if not any(each.assignment(device.id, device.site).serve for each in plans.values()):
            causes, of_updates = [phrase("station-nothing-released")], update_troubles(status)
            if plans and not any(each.reach.has(device.site) for each in plans.values()):
                causes = [phrase("station-site-overlooked", site=device.site)]
        yield Trouble("no model", phrase("station-serves-nothing", causes=causes))
    refusing = [each for each in warnings if each.code == "station-refuses-trays"]
    yield from (Trouble("refusing", each) for each in refusing)
    yield from (Trouble("warning", e) for e in [*warnings, *of_updates] if e not in refusing)
    if count := status.backlog.set_aside:
        yield Trouble("warning", phrase("station-packets-refused", count=count))


def _why_offline(device: Device) -> Phrase:
    if device.seen_at is None:
        return phrase("offline-never-heard", enrolled=device.enrolled_at)
    if device.certificate_expires_at and device.certificate_expires_at < now():
        return phrase("offline-certificate", heard=device.seen_at)
    if device.connected:
        return phrase("offline-silent", heard=device.seen_at)
    return phrase("offline-disconnected", heard=device.seen_at)
