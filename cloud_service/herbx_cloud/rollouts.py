"""Rollouts over the real fleet. The decisions are `herbx_registry.rollouts`; this applies them."""

import logging
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

from pydantic import JsonValue
from sqlalchemy import or_, select

from herbx_cloud.fleet import Device, list_devices
from herbx_protocol.base import Message
from herbx_protocol.errors import RefusedError
from herbx_protocol.plan import Comparison, ReleaseStatus
from herbx_registry import rollouts as steps
from herbx_registry.health import Limits, Station
from herbx_registry.registry import Version
from herbx_registry.rollouts import Track, Wave
from herbx_store.schema.devices import devices
from herbx_store.schema.records import lots, trays

if TYPE_CHECKING:
    from herbx_cloud.cloud import Cloud

AUTOMATIC = "herbx"
"""The ledger's name for the cloud acting by itself."""
Action = Literal["pause", "resume", "advance", "roll back"]
_log = logging.getLogger(__name__)


class Placement(Message):
    device: str
    site: str
    online: bool
    pinned: bool
    planned: int | None
    serving: int | None
    backend: str | None
    trouble: str | None


class Progress(Message):
    """Where a model's release stands. Versions are given by number."""

    name: str
    synthetic: bool
    stable: int | None
    candidate: int | None = None
    waves: tuple[str, ...] = ()
    wave: int | None = None
    """Counted from 1."""
    paused: bool = False
    next_step: str | None = None
    halted: str | None = None
    """Why the last rollout rolled itself back."""
    comparisons: dict[str, Comparison]
    stations: tuple[Placement, ...]


class JudgedLot(Message):
    id: str
    site: str
    reference: str
    supplier: str | None
    outcome: str | None


def fleet(cloud: "Cloud", admitted: Sequence[Device] | None = None) -> list[Station]:
    return [
        Station(each.id, each.site, each.online, each.status.releases if each.status else None)
        for each in admitted or list_devices(cloud.store)
    ]


def read_waves(cloud: "Cloud", name: str, shadow: str | None, named: Sequence[str]) -> list[Wave]:
    """From what an operator typed: each is a site or a share. With none named, the default."""
    if (shadow or named) and cloud.registry.published().track(name).stable is None:
        raise RefusedError(f"{name} has no stable version to compare with: use --all")
    sites = {station.site for station in fleet(cloud)}
    first = [_wave(shadow, sites, shadow=True)] if shadow else []
    return [*first, *([_wave(who, sites) for who in named] or steps.DEFAULT_WAVES)]


def start(
    cloud: "Cloud", version: Version, waves: Sequence[Wave], limits: Limits, actor: str
) -> None:
    """With no waves, every station gets the version at once."""
    stations, too_old = fleet(cloud) if waves else [], _unable_to_read(cloud, version)

    def begin(track: Track) -> Track:
        _check_releasable(version, {id_: too_old[id_] for id_ in too_old.keys() - track.pins})
        return steps.start(track, version.sha256, waves, limits, stations)

    stages: JsonValue = [str(wave) for wave in waves]
    _apply(cloud, version.name, begin, actor, "roll out", "", version.sha256, waves=stages)


def steer(cloud: "Cloud", name: str, action: Action, actor: str, reason: str = "") -> None:
    decisions: dict[Action, Callable[[Track], Track]] = {
        "pause": lambda track: steps.pause(track, True),
        "resume": lambda track: steps.pause(track, False),
        "advance": lambda track: steps.advance(track, fleet(cloud)),
        "roll back": steps.roll_back,
    }
    _apply(cloud, name, decisions[action], actor, action, reason)


def pin(cloud: "Cloud", version: Version, device: str, actor: str, reason: str = "") -> None:
    """Keep a station on one version, whatever is rolled out."""
    if not any(each.id == device for each in fleet(cloud)):
        raise RefusedError(f"there is no station {device!r}: see herbx device list")
    too_old = _unable_to_read(cloud, version)
    _check_releasable(version, {id_: too_old[id_] for id_ in too_old.keys() & {device}})
    decide = partial(steps.pin, device=device, sha256=version.sha256)
    _apply(cloud, version.name, decide, actor, "pin", reason, version.sha256, device=device)


def unpin(cloud: "Cloud", name: str, device: str, actor: str, reason: str = "") -> None:
    pinned = cloud.registry.published().track(name).pins.get(device)
    if pinned is None:
        raise RefusedError(f"station {device!r} is not pinned to a version of {name}")
    decide = partial(steps.pin, device=device, sha256=None)
    _apply(cloud, name, decide, actor, "unpin", reason, pinned, device=device)


def watch(cloud: "Cloud") -> list[str]:
    """Advance or roll back each rollout that its stations' reports settle. Returns their names."""
    stations, moved = fleet(cloud), []
    for name, track in cloud.registry.published().tracks.items():
        if track.trial and (step := steps.next_step(track, stations)).action != "wait":
            halt = step.action == "halt"
            with cloud.registry.changing() as change:
                if change.track(name) != track:
                    continue  # An operator or another worker got there first.
                after = steps.halt(track, step.why) if halt else steps.advance(track, stations)
                change.tracks[name] = after
                action = "halt and roll back" if halt else "advance"
                change.record(AUTOMATIC, action, step.why, name, track.trial.candidate)
            _log.log(
                logging.WARNING if halt else logging.INFO, "%s: %s: %s", name, action, step.why
            )
            if after.trial is None:
                moved.append(name)
    return moved


def progress(cloud: "Cloud", admitted: Sequence[Device] | None = None) -> list[Progress]:
    """A caller that has listed the devices passes them, which halves the work."""
    stations, versions = fleet(cloud, admitted), cloud.registry.by_hash()
    numbers: dict[str | None, int] = {sha256: each.number for sha256, each in versions.items()}
    found = []
    for track in cloud.registry.published().tracks.values():
        rollout, trial = track.rollout, track.trial
        found.append(
            Progress(
                name=track.name,
                synthetic=any(versions[each].manifest.synthetic for each in track.bundles()),
                stable=numbers.get(track.stable),
                candidate=numbers[trial.candidate] if trial else None,
                waves=tuple(map(str, rollout.waves)) if rollout else (),
                wave=rollout.wave + 1 if rollout else None,
                paused=bool(rollout and rollout.paused),
                next_step=steps.next_step(track, stations).why if trial else None,
                halted=track.halted,
                comparisons=steps.comparisons(track, stations) if trial else {},
                stations=tuple(_placement(track, each, numbers) for each in stations),
            )
        )
    return found


def lots_judged_by(cloud: "Cloud", version: Version) -> list[JudgedLot]:
    """Of the lots uploaded so far, including those that were since judged again."""
    by_tray = select(trays.c.lot_id).filter_by(model_sha256=version.sha256)
    query = select(*(lots.c[field] for field in JudgedLot.model_fields)).where(
        or_(lots.c.model_sha256 == version.sha256, lots.c.id.in_(by_tray))
    )
    with cloud.store.read() as connection:
        rows = connection.execute(query.order_by(lots.c.received_at)).mappings()
        return [JudgedLot(**row) for row in rows]


def _wave(who: str, sites: set[str], shadow: bool = False) -> Wave:
    def plain(text: str) -> str:
        return unicodedata.normalize("NFC", text).strip().casefold()

    if named := sorted(site for site in sites if plain(site) == plain(who)):
        return Wave(sites=tuple(named), shadow=shadow)
    share = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?%", who.strip())
    if share is None or not 0 < float(share[1]) <= 100:
        raise RefusedError(
            f"{who!r} is neither a share up to 100%, such as 10%, nor a site in herbx device list"
        )
    return Wave(share=float(share[1]) / 100, shadow=shadow)


def _apply(
    cloud: "Cloud",
    name: str,
    decide: Callable[[Track], Track],
    actor: str,
    action: str,
    reason: str,
    sha256: str | None = None,
    **details: JsonValue,
) -> None:
    with cloud.registry.changing() as change:
        before = change.track(name)
        change.tracks[name] = decide(before)
        subject = sha256 or (before.trial.candidate if before.trial else before.stable)
        change.record(actor, action, reason, name, subject, **details)


def _unable_to_read(cloud: "Cloud", version: Version) -> dict[str, str]:
    """Sites by station. The database picks them, so that a large fleet slows no release."""
    readable = devices.c.status[("releases", "bundle_format")].as_integer()
    query = select(devices.c.id, devices.c.site).where(readable < version.manifest.format)
    with cloud.store.read() as connection:
        return {row.id: row.site for row in connection.execute(query.filter_by(revoked_at=None))}


def _check_releasable(version: Version, too_old: Mapping[str, str]) -> None:
    if version.state == "recalled":
        raise RefusedError(f"{version} was recalled, for good: release another version")
    if version.state == "registered":
        raise RefusedError(f"{version} is not approved: run herbx model approve first")
    if too_old:
        (device, site), needed = min(too_old.items()), version.manifest.format
        raise RefusedError(
            f"{len(too_old)} stations, such as {device} at {site}, cannot read bundle "
            f"format {needed}: upgrade their agents, or pin them to the version that they run"
        )


def _placement(track: Track, station: Station, numbers: dict[str | None, int]) -> Placement:
    status = station.status or ReleaseStatus()
    serving = next((each for each in status.serving if each.model.name == track.name), None)
    causes = [each.cause for each in status.failures if each.name == track.name]
    return Placement(
        device=station.id,
        site=station.site,
        online=station.online,
        pinned=station.id in track.pins,
        planned=numbers.get(track.assignment(station.id).serve),
        serving=serving.model.version if serving else None,
        backend=serving.backend if serving else None,
        trouble="; ".join(causes) or status.update_error,
    )
