"""Lots that repeat another: its number without being its retest, or one of its photos.

They are found when asked for, so both lots show it, whichever arrived first.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import islice
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Connection, Row, select

from herbx_cloud.lots.suppliers import Suppliers
from herbx_protocol.lots import Outcome
from herbx_store.schema.records import lot_trays, lots

MOST_NAMED = 10
"""Of each kind, for one lot."""


class Repeat(BaseModel, frozen=True):
    """The other lot."""

    of: Literal["number", "photo"]
    id: str
    reference: str
    supplier: str
    site: str
    outcome: Outcome


_NAMED = lots.c["id", "reference", "supplier", "site", "outcome"]


def repeats_of(connection: Connection, lot_ids: Collection[str]) -> dict[str, list[Repeat]]:
    """A void lot or tray repeats nothing."""
    found: dict[str, list[Repeat]] = defaultdict(list)
    keys = select(lots.c.reference_key).where(lots.c.id.in_(lot_ids)).correlate(None)
    namesakes = select(*_NAMED, *lots.c["reference_key", "herb_key", "retest_of"])
    namesakes = namesakes.where(lots.c.reference_key.in_(keys)).order_by(lots.c.received_at.desc())
    groups: dict[str, dict[str, Row[Any]]] = defaultdict(dict)
    for row in connection.execute(namesakes):
        groups[row.reference_key][row.id] = row
    supplier = Suppliers(connection).key
    for group in groups.values():
        for lot_id in group.keys() & lot_ids:
            twins = islice(_twins(group[lot_id], group, supplier), MOST_NAMED)
            found[lot_id] += [Repeat(of="number", **row._mapping) for row in twins]

    ours, theirs = lot_trays.alias(), lot_trays.alias()
    same_photo = (
        select(ours.c.lot_id, *_NAMED)
        .join_from(ours, theirs, theirs.c.photo_sha256 == ours.c.photo_sha256)
        .join(lots, lots.c.id == theirs.c.lot_id)
        .where(ours.c.lot_id.in_(lot_ids), theirs.c.lot_id != ours.c.lot_id)
        .where(~ours.c.voided, ~theirs.c.voided)
    )
    for row in connection.execute(same_photo.distinct().order_by(lots.c.id)):
        if sum(each.of == "photo" for each in found[row.lot_id]) < MOST_NAMED:
            found[row.lot_id].append(Repeat(of="photo", **row._mapping))
    return found


def _twins(
    lot: Row[Any], group: Mapping[str, Row[Any]], supplier: Callable[[str], str]
) -> Iterator[Row[Any]]:
    earlier = _tests_up_to(lot.id, group)
    for other in group.values():
        if (
            "void" not in (lot.outcome, other.outcome)
            and (
                other.herb_key == lot.herb_key or supplier(other.supplier) == supplier(lot.supplier)
            )
            and other.id not in earlier
            and lot.id not in _tests_up_to(other.id, group)
        ):
            yield other


def _tests_up_to(lot_id: str | None, group: Mapping[str, Row[Any]]) -> set[str]:
    """The lot, the one that it retests, and so on."""
    line: set[str] = set()
    while lot_id and lot_id in group and lot_id not in line:
        line.add(lot_id)
        lot_id = group[lot_id].retest_of
    return line
