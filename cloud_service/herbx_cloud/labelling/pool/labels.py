"""Recording labels. None is ever overwritten: each keeps its author, and a batch can be undone."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection, select, update

from herbx_base.errors import RefusedError
from herbx_base.phrases import some_of
from herbx_cloud.labelling.intake import settle_batch
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.labelling.pool.truth import Label, Opinion, Scope, standing
from herbx_protocol.lots import folded
from herbx_protocol.names import checked_name
from herbx_store.schema.base import now
from herbx_store.schema.pool import label_batches, labels
from herbx_store.schema.records import trays

Opinions = dict[tuple[str, int | None], list[Opinion]]
"""By target and position. A photo's and a lot's have no position."""

_SPECIMEN_ID = re.compile(r"([0-9a-f]{32})-([0-9]{1,6})")
_PERCENT = re.compile(r"([0-9]{1,3}(?:[.,][0-9]+)?(?:e[-+]?[0-9]+)?) ?(%?)")
_WITH_BATCHES = labels.join(label_batches, label_batches.c.id == labels.c.batch_id)
_Item = TypeVar("_Item")


class LabelEntry(NamedTuple):
    """One line of a seed's history."""

    batch: int
    scope: Scope
    label: str
    share: float | None
    author: str
    note: str | None
    at: datetime
    undone_by: str | None


def specimen_id(tray_id: str, position: int) -> str:
    return f"{tray_id}-{position}"


def find_specimens(pool: Pool, ids: Collection[str]) -> dict[str, tuple[str, int]]:
    """The tray and position of each of these that is in the pool."""
    parsed = {text: _SPECIMEN_ID.fullmatch(text.strip().lower()) for text in ids}
    wanted = {text: (match[1], int(match[2])) for text, match in parsed.items() if match}
    query = select(trays.c.id, trays.c.specimen_count, trays.c.model_name)
    with pool.store.read() as connection:
        counts = {
            tray: count
            for some in in_chunks({tray for tray, _ in wanted.values()})
            for tray, count, name in connection.execute(query.where(trays.c.id.in_(some)))
            if name == pool.name
        }
    return {text: key for text, key in wanted.items() if key[1] < counts.get(key[0], 0)}


def label_specimens(
    pool: Pool,
    ids: Collection[str],
    label: str,
    author: str,
    note: str | None = None,
    random_pick: bool = False,
) -> int:
    """Returns the batch. `random_pick` lets these seeds measure error rates, so it must be true."""
    label = pool.label_named(label)
    found = all_found(pool, ids)
    new = [Label("specimen", *key, label, random_pick=random_pick) for key in set(found.values())]
    return record(pool, sorted(new), author, note)


def parse_share(text: str) -> float:
    """`pure`, `97.5` or `97,5 %`, as a share of 1."""
    if folded(text) == "pure":
        return 1.0
    if not (match := _PERCENT.fullmatch(folded(text))):
        raise RefusedError("label-share-unreadable", text=text)
    percent = float(match[1].replace(",", "."))
    if 0 < percent <= 1 and not match[2]:  # A spreadsheet may save 100% as 1.
        raise RefusedError("label-share-ambiguous", text=text, low=percent, high=percent * 100)
    return percent / 100


def lot_label(pool: Pool, lot_id: str, label: str, share: float) -> Label:
    """A lab's result: `share` of the lot is `label`. Only a share of 1 labels the lot's seeds."""
    if not 0 < share <= 1:
        raise RefusedError("label-share-out-of-range", percent=f"{share * 100:g}")
    return Label("lot", lot_id, None, pool.class_named(label), share)


def record(pool: Pool, new: Sequence[Label], author: str, note: str | None = None) -> int:
    """Store labels, all or none, and return their batch."""
    with pool.store.write() as connection:
        batch = open_batch(connection, pool, checked_name(author), note)
        add_to_batch(connection, batch, new)
    return batch


def open_batch(connection: Connection, pool: Pool, author: str, note: str | None = None) -> int:
    # It may be a file's name, with characters that a database refuses.
    note = note and note.encode(errors="replace").decode().replace("\0", "?")
    row = {"pool": pool.name, "author": author, "note": note, "created_at": now()}
    return int(
        connection.execute(label_batches.insert().returning(label_batches.c.id), row).scalar_one()
    )


def add_to_batch(connection: Connection, batch: int, new: Sequence[Label]) -> None:
    if new:
        connection.execute(labels.insert(), [each._asdict() | {"batch_id": batch} for each in new])
        settle_batch(connection, batch)


def undo(pool: Pool, author: str, batch: int | None = None, *, own_only: bool = False) -> int:
    """Withdraw a batch, by default the author's last, so that what it replaced stands again."""
    author = checked_name(author)
    which: dict[str, object] = {} if batch is None else {"id": batch}
    if own_only or batch is None:
        which["author"] = author
    query = select(label_batches.c.id).filter_by(pool=pool.name, undone_at=None, **which)
    with pool.store.write(lock="undo") as connection:
        found = connection.scalar(query.order_by(label_batches.c.id.desc()).limit(1))
        if found is None:
            if batch is None:
                raise RefusedError("labels-none-to-undo", pool=pool.name, author=author)
            if own_only:
                raise RefusedError("label-batch-not-yours", pool=pool.name, batch=batch)
            raise RefusedError("label-batch-not-standing", pool=pool.name, batch=batch)
        connection.execute(
            update(label_batches).filter_by(id=found).values(undone_by=author, undone_at=now())
        )
        settle_batch(connection, found)
    return int(found)


def history(pool: Pool, specimen: str) -> list[LabelEntry]:
    """Every label of the seed, its photo and its lot, oldest first."""
    tray, position = all_found(pool, [specimen])[specimen]
    lot = select(trays.c.lot_id).filter_by(id=tray).scalar_subquery()
    query = (
        select(*labels.c["batch_id", "scope", "label", "share"])
        .add_columns(*label_batches.c["author", "note", "created_at", "undone_by"])
        .select_from(_WITH_BATCHES)
        .where((labels.c.target == tray) | (labels.c.target == lot))
        .where(labels.c.position.is_(None) | (labels.c.position == position))
        .order_by(labels.c.id)
    )
    with pool.store.read() as connection:
        return [LabelEntry(*row) for row in connection.execute(query)]


def opinions(pool: Pool, targets: Collection[str] | None = None) -> Opinions:
    """The labels that stand on some trays and lots, or on all, under today's class names."""
    query = (
        select(labels.c.target, labels.c.position, label_batches.c.author)
        .add_columns(*labels.c["batch_id", "scope", "label", "share", "random_pick"])
        .select_from(_WITH_BATCHES)
        .where(label_batches.c.undone_at.is_(None))
        .order_by(labels.c.batch_id)
    )
    if targets is None:
        queries = [query.where(label_batches.c.pool == pool.name)]
    else:
        queries = [query.where(labels.c.target.in_(some)) for some in in_chunks(targets)]
    found: Opinions = defaultdict(list)
    today = pool.names.today
    with pool.store.read() as connection:
        for each in queries:
            for target, position, author, batch, scope, label, *rest in connection.execute(each):
                found[target, position].append(Opinion(author, batch, scope, today(label), *rest))
    return {key: standing(said) for key, said in found.items()}


def in_chunks(items: Collection[_Item], size: int = 500) -> Iterator[list[_Item]]:
    """Lists short enough for one statement."""
    listed = list(items)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def all_found(pool: Pool, ids: Collection[str]) -> dict[str, tuple[str, int]]:
    found = find_specimens(pool, ids)
    if missing := [text for text in ids if text not in found]:
        raise RefusedError("pool-specimens-not-found", pool=pool.name, specimens=some_of(missing))
    return found
