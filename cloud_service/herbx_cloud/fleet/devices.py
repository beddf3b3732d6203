"""The fleet as the cloud knows it: what each station last said, and what has been stored."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import (
    ColumnElement,
    ScalarSelect,
    Table,
    Text,
    bindparam,
    cast,
    func,
    select,
    update,
)

from herbx_base.errors import NewerFormatError
from herbx_base.phrases import phrase
from herbx_base.validation import describe
from herbx_cloud.fleet.station_words import with_sound_phrases
from herbx_cloud.fleet.twins import Twins
from herbx_cloud.fleet.upload_quota import added_today
from herbx_cloud.labelling import intake
from herbx_protocol.packets import MAX_PACKET_BYTES
from herbx_protocol.plan import Comparison, ReleaseStatus
from herbx_protocol.status import DeviceStatus
from herbx_store.presence import online_now
from herbx_store.schema import records
from herbx_store.schema.base import now
from herbx_store.schema.devices import devices
from herbx_store.schema.retention import expired_frames
from herbx_store.store import Store

_STATUS_TEXT = cast(devices.c.status, Text).label("status")
"""Pydantic reads text faster than the dictionaries that it would be made into."""


class Device(BaseModel, frozen=True):
    id: str
    site: str
    online: bool
    connected: bool = False
    """By the broker's last word. A station that has hung is connected, and not online."""
    enrolled_at: datetime
    seen_at: datetime | None
    certificate_expires_at: datetime | None
    key_change_due: bool
    revoked_at: datetime | None
    revoked_reason: str | None
    added_today_bytes: int = 0
    status: DeviceStatus | None


class _BriefReleases(ReleaseStatus):
    comparisons: tuple[Comparison, ...] = Field(default=(), validation_alias="never sent")


class _BriefStatus(DeviceStatus):
    releases: _BriefReleases = _BriefReleases()


def list_devices(
    store: Store, *, revoked_too: bool = False, only: str | None = None, comparisons: bool = True
) -> list[Device]:
    """During a rollout, `comparisons` are most of each status, and of the time to read it."""
    columns = (_STATUS_TEXT if c.name == "status" else c for c in devices.c)
    query = select(*columns, added_today(), online_now())
    query = query.order_by(devices.c.site, devices.c.enrolled_at)
    if only is not None:
        query = query.where(devices.c.id == only)
    if not revoked_too:
        query = query.where(devices.c.revoked_at.is_(None))
    with store.read() as connection:
        rows = connection.execute(query).all()
    parse = _parse_status if comparisons else _BriefStatus.model_validate_json
    return [Device(**row._asdict() | {"status": row.status and parse(row.status)}) for row in rows]


def release_statuses(store: Store) -> dict[str, ReleaseStatus]:
    """By id, of the admitted stations that have reported."""
    query = select(devices.c.id, _STATUS_TEXT).filter_by(revoked_at=None)
    with store.read() as connection:
        return {
            id_: _parse_status(text).releases for id_, text in connection.execute(query) if text
        }


def reported_recalls(store: Store) -> set[str]:
    """The bundles that any admitted station knows to have been recalled."""
    return set().union(*(each.recalled for each in release_statuses(store).values()))


@lru_cache(maxsize=2048)
def _parse_status(text: str) -> DeviceStatus:
    """Pages and the rollout step read every status many times for each time that it changes."""
    return DeviceStatus.model_validate_json(text)


def record_statuses(store: Store, latest: Mapping[str, bytes], twins: Twins | None = None) -> None:
    """`latest` is each device's last message. An empty one is its farewell or its last will."""
    statuses = {device: _read_status(content) for device, content in latest.items() if content}
    if twins:
        statuses = {device: twins.noted(device, status) for device, status in statuses.items()}
    change = update(devices).filter_by(id=bindparam("device"), revoked_at=None)
    rows = (
        {"device": device, "connected": bool(content), "seen_at": now()}
        | ({"status": statuses[device].model_dump(mode="json")} if content else {})
        for device, content in sorted(latest.items())
    )
    with store.write() as connection:
        for _, alike in groupby(rows, len):  # In the order of their ids, or writers could deadlock.
            connection.execute(change, list(alike))
        intake.enqueue(store, connection, intake.of_statuses(connection, statuses))


def _read_status(content: bytes) -> DeviceStatus:
    """One that cannot be read replaces the last too, which would otherwise pass for current."""
    if len(content) > MAX_PACKET_BYTES:
        cause = phrase("packet-oversized", size=len(content), limit=MAX_PACKET_BYTES)
    else:
        try:
            return with_sound_phrases(DeviceStatus.model_validate_json(content))
        except ValidationError as error:
            cause = describe(error.errors()[:1])
        except NewerFormatError as error:
            cause = error.phrase
    said = phrase("device-status-unreadable", cause=cause)
    return with_sound_phrases(
        DeviceStatus(agent_version="unknown", warnings=(str(said)[:250],), warning_phrases=(said,))
    )


def list_set_aside(store: Store) -> list[dict[str, Any]]:
    """The latest 100 refused packets, newest first."""
    query = select(records.set_aside).order_by(records.set_aside.c.received_at.desc()).limit(100)
    with store.read() as connection:
        rows = connection.execute(query).mappings()
        return [{**row, "received_at": row["received_at"].isoformat()} for row in rows]


def list_trays(store: Store, last: int | None = None) -> Iterator[dict[str, object]]:
    """Each station's trays in its own order, with how much of each has arrived.

    `last` keeps only that many, those that the cloud received last.
    """
    trays, parts = records.trays, records.frame_parts

    def count(table: Table) -> ScalarSelect[int]:
        return select(func.count()).where(table.c.tray_id == trays.c.id).scalar_subquery()

    needed = select(func.max(parts.c.part_count)).where(parts.c.tray_id == trays.c.id)
    query = select(
        *trays.c["id", "device_id", "site", "sequence", "lot_id", "model_sha256"],
        count(records.specimens).label("specimens"),
        count(records.crops).label("crops"),
        (count(parts) == func.coalesce(needed.scalar_subquery(), -1)).label("frame"),
        (count(expired_frames) > 0).label("frame_expired"),
    ).order_by("device_id", "sequence")
    wanted: ColumnElement[bool] = trays.c.device_id.is_not(None)
    if last is not None:
        latest = select(trays.c.id).where(wanted).order_by(trays.c.received_at.desc()).limit(last)
        wanted = trays.c.id.in_(latest.correlate(None))
    with store.read() as connection:
        rows = connection.execution_options(yield_per=1000).execute(query.where(wanted))
        yield from map(dict, rows.mappings())


def stored_counts(store: Store) -> dict[str, int]:
    """What stations have sent. Rows are counted, so a record stored twice would count twice."""
    trays, parts = records.trays, records.frame_parts
    sent = select(trays.c.id).where(trays.c.device_id.is_not(None))
    imported = select(trays.c.id).where(trays.c.device_id.is_(None))
    whole = select(parts.c.tray_id).group_by(parts.c.tray_id)
    queries = {
        "lots": select(records.lots.c.id),
        "trays": sent,
        "specimens": select(records.specimens).where(records.specimens.c.tray_id.in_(sent)),
        "crops": select(records.crops).where(records.crops.c.tray_id.not_in(imported)),
        "frames": whole.having(func.count() == func.max(parts.c.part_count)),
        "set_aside": select(records.set_aside),
    }
    with store.read() as connection:
        return {
            name: connection.execute(select(func.count()).select_from(q.subquery())).scalar_one()
            for name, q in queries.items()
        }
