"""How much each station has added to the store today, so that one cannot fill it for all."""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection, case, func, select

from herbx_store.schema.base import now
from herbx_store.schema.devices import devices, uploads
from herbx_store.store import Store

_LEAST_BYTES = 4000
"""What a packet counts as at least, for the rows that even an empty one takes."""


def added_today() -> ColumnElement[int]:
    """Bytes, as a column to select beside those of `devices`. Days are in UTC."""
    today = select(uploads.c.size_bytes).filter_by(device_id=devices.c.id, day=now().date())
    return func.coalesce(today.scalar_subquery(), 0).label("added_today_bytes")


def count_added(store: Store, connection: Connection, sizes: Iterable[tuple[str, int]]) -> None:
    """`sizes` has each packet's sender and bytes. Call it last: a sender's workers queue here."""
    totals = Counter[str]()
    for device_id, size_bytes in sizes:
        totals[device_id] += max(size_bytes, _LEAST_BYTES)
    row = store.insert(uploads).values(day=now().date())
    earlier = case((uploads.c.day == row.excluded.day, uploads.c.size_bytes), else_=0)
    summed = {"day": row.excluded.day, "size_bytes": earlier + row.excluded.size_bytes}
    connection.execute(
        row.on_conflict_do_update(index_elements=["device_id"], set_=summed),
        [{"device_id": device, "size_bytes": size} for device, size in sorted(totals.items())],
    )
