"""Every change to every lot, in one order, for another system to follow from a cursor.

Writers commit in any order, so a number taken while writing could appear behind a reader. A change
therefore gets its position only once it has committed, and those who give positions take turns.
"""

from collections.abc import Collection, Set
from datetime import datetime
from hashlib import sha256

from pydantic import BaseModel
from sqlalchemy import Connection, bindparam, func, select, update

from herbx_protocol.lots import Amendment, LotRecord, Outcome, Reversal
from herbx_registry.signing.recalls import recalled_bundles
from herbx_store.restores import announcement
from herbx_store.schema.base import now
from herbx_store.schema.notices import lot_changes
from herbx_store.store import Store

START = "0"
CURSOR = r"^(0|[0-9a-f]{16}-[0-9]{1,18})$"
MOST = 1000


class LotSummary(BaseModel, frozen=True):
    id: str
    reference: str
    supplier: str
    claim: str
    site: str
    revision: int
    head: str | None
    outcome: Outcome
    share: float | None
    low: float
    high: float
    pieces: int
    model_sha256: str
    model_recalled: bool = False
    closed_at: datetime | None
    released_at: datetime | None
    retest_of: str | None
    retested_by: str | None
    signed: bool
    forked: bool
    findings: int
    fails_undone: int
    voided_trays: int


class Change(BaseModel, frozen=True):
    id: str
    received_at: datetime
    lot: LotSummary
    outcome_before: Outcome | None
    amended: bool
    new_findings: tuple[Amendment, ...]
    new_reversals: tuple[Reversal, ...]


class Changes(BaseModel, frozen=True):
    changes: list[Change]
    cursor: str
    more: bool
    rewound: bool


def record(
    connection: Connection, arrived: Collection[tuple[LotRecord, str, datetime]]
) -> list[Change]:
    """Each is a lot, its site and when it last changed. The caller holds the lots' locks."""
    last, recalled = _latest(connection, [e.id for e, *_ in arrived]), recalled_bundles(connection)
    changes = []
    for lot, site, at in arrived:
        summary, before = _summary(lot, site, recalled), last.get(lot.id)
        if summary != before:
            changes.append(_change(summary, before, at, lot.amendments, lot.reversals))
    _append(connection, changes)
    return changes


def record_recalls(connection: Connection, lot_ids: Collection[str]) -> None:
    """Once for each whose model is recalled. The caller holds the lots' locks."""
    recalled = recalled_bundles(connection)
    changes = [
        _change(before.model_copy(update={"model_recalled": True}), before, now())
        for before in _latest(connection, lot_ids).values()
        if before.model_sha256 in recalled and not before.model_recalled
    ]
    _append(connection, changes)


def read(store: Store, cursor: str = START, limit: int = MOST) -> Changes:
    """A cursor that a restore has undone goes on from the last change that both sides know."""
    give_positions(store)
    era, _, digits = cursor.rpartition("-")
    position = lot_changes.c.position
    known = select(position).where(position <= int(digits), lot_changes.c.era == era)
    with store.snapshot() as connection:
        start = connection.scalar(known.order_by(position.desc()).limit(1)) or 0
        following = select(lot_changes).where(position > start).order_by(position)
        rows = connection.execute(following.limit(limit + 1)).all()
    cursor = f"{era}-{start}" if start else START
    if given := rows[:limit]:
        cursor = f"{given[-1].era}-{given[-1].position}"
    return Changes(
        changes=[Change(**row.change) for row in given],
        cursor=cursor,
        more=len(rows) > limit,
        rewound=start != int(digits),
    )


def give_positions(store: Store) -> None:
    """To more changes than one answer holds, so an answer knows whether more follow."""
    waiting = select(lot_changes.c.id).filter_by(position=None).order_by(lot_changes.c.id)
    with store.read() as connection:
        if not connection.scalar(waiting.limit(1)):
            return
    with store.write(lock="lot changes") as connection:
        last = connection.scalar(select(func.max(lot_changes.c.position))) or 0
        ids = connection.scalars(waiting.limit(MOST + 1))
        if places := [{"row": id_, "place": n} for n, id_ in enumerate(ids, last + 1)]:
            era = announcement(connection).era
            placed = update(lot_changes).filter_by(id=bindparam("row"))
            connection.execute(placed.values(position=bindparam("place"), era=era), places)


def _latest(connection: Connection, lot_ids: Collection[str]) -> dict[str, LotSummary]:
    ours = lot_changes.c.lot_id.in_(lot_ids)
    latest = select(func.max(lot_changes.c.id)).where(ours).group_by(lot_changes.c.lot_id)
    query = select(lot_changes.c.change).where(lot_changes.c.id.in_(latest.correlate(None)))
    return {each["lot"]["id"]: LotSummary(**each["lot"]) for each in connection.scalars(query)}


def _append(connection: Connection, changes: Collection[Change]) -> None:
    if changes:
        rows = [
            {"lot_id": e.lot.id, "received_at": e.received_at, "change": e.model_dump(mode="json")}
            for e in changes
        ]
        connection.execute(lot_changes.insert(), rows)


def _summary(lot: LotRecord, site: str, recalled: Set[str]) -> LotSummary:
    copied = {"id", "reference", "supplier", "claim", "revision", "head", "signed", "forked"}
    return LotSummary(
        **lot.model_dump(include=copied),
        **lot.decision.model_dump(include={"outcome", "share", "low", "high"}),
        site=site,
        pieces=lot.decision.tally.seeds,
        model_sha256=lot.model.sha256,
        model_recalled=lot.model.sha256 in recalled,
        closed_at=lot.closed_at,
        released_at=lot.released.at if lot.released else None,
        retest_of=lot.retest_of.id if lot.retest_of else None,
        retested_by=lot.retested_by.id if lot.retested_by else None,
        findings=len(lot.amendments),
        fails_undone=len(lot.reversals),
        voided_trays=sum(bool(tray.voided) for tray in lot.trays),
    )


def _change(
    summary: LotSummary,
    before: LotSummary | None,
    at: datetime,
    all_findings: tuple[Amendment, ...] = (),
    all_reversals: tuple[Reversal, ...] = (),
) -> Change:
    findings = all_findings[before.findings if before else 0 :]
    reversals = all_reversals[before.fails_undone if before else 0 :]
    recalled = summary.model_recalled and not (before and before.model_recalled)
    voided = summary.voided_trays != (before.voided_trays if before else 0)
    was = before.outcome if before else None
    was_settled = bool(before and (before.closed_at or was == "fail"))
    overturned = summary.outcome != was and (was_settled or summary.outcome == "void")
    return Change(
        id=sha256(summary.model_dump_json().encode()).hexdigest()[:32],
        received_at=at,
        lot=summary,
        outcome_before=was,
        amended=bool(findings or reversals or voided or overturned or recalled),
        new_findings=findings,
        new_reversals=reversals,
    )
