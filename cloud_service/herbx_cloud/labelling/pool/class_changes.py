"""Adding, renaming, merging and dropping classes. No label is rewritten, so each can be undone."""

from sqlalchemy import update

from herbx_base.errors import RefusedError
from herbx_base.phrases import some_of
from herbx_cloud.labelling.pool.class_names import Change, Kind
from herbx_cloud.labelling.pool.pools import Pool, check_not_reserved
from herbx_protocol.lots import folded
from herbx_protocol.names import checked_name
from herbx_store.schema.base import now
from herbx_store.schema.pool import class_changes


def change_class(
    pool: Pool, kind: Kind, name: str, target: str | None, author: str
) -> Change | None:
    """Returns None, and records nothing, if it is so already. `pool` may be out of date.

    `target` is a renamed class's new name, or the class that a merged one joins.
    """
    name, author = checked_name(name), checked_name(author)
    if kind in ("add", "drop"):
        target = None
    elif target is None:
        raise RefusedError("class-target-missing", name=name)
    else:
        target = checked_name(target)
    with pool.store.write(lock="pools") as connection:
        pool = Pool.open(pool.store, pool.name)
        if kind == "add" and not pool.names.spelled(name):
            pool = pool.with_classes(connection, [name])
        elif _is_so(pool, kind, name, target):
            return None
        else:
            name = _current(pool, name)
            target = _checked_target(pool, kind, name, target)
        return pool.with_change(connection, kind, name, target, author).names.changes[-1]


def undo_change(pool: Pool, number: int, author: str) -> Change:
    """Undoing it again changes nothing. Later changes to the same classes must be undone first."""
    author = checked_name(author)
    with pool.store.write(lock="pools") as connection:
        pool = Pool.open(pool.store, pool.name)
        change = next((each for each in pool.names.changes if each.id == number), None)
        if change is None:
            raise RefusedError("class-change-unknown", pool=pool.name, number=number)
        if change.undone_by is not None:
            return change
        for later in reversed(pool.names.changes):
            stands = later.id > number and later.undone_by is None
            if stands and _touched(pool, later) & _touched(pool, change):
                raise RefusedError("class-change-built-on", number=number, later=later.id)
        if change.kind == "add":
            _check_droppable(pool, change.name)
        undone = update(class_changes).filter_by(id=number)
        connection.execute(undone.values(undone_by=author, undone_at=now()))
    return change._replace(undone_by=author)


def _is_so(pool: Pool, kind: Kind, name: str, target: str | None) -> bool:
    if not pool.names.spelled(name):
        return False
    today = pool.names.today(name)
    if target is not None:
        return today == (target if kind == "rename" else pool.names.today(target))
    if kind == "drop":
        return today in pool.names.dropped
    return today in pool.classes and folded(today) == folded(name)


def _current(pool: Pool, text: str) -> str:
    """A former name is refused: whoever gives it may not know what else the class now holds."""
    if not pool.names.spelled(text):
        raise RefusedError("pool-class-unknown", name=text, classes=some_of(pool.classes, 12))
    if folded(today := pool.names.today(text)) != folded(text):
        raise RefusedError("class-name-former", name=text, today=today)
    return today


def _checked_target(pool: Pool, kind: Kind, name: str, target: str | None) -> str | None:
    if kind == "drop":
        _check_droppable(pool, name)
    if target is None:
        return None
    pool.class_named(name)  # Refuses a dropped one.
    if kind == "rename":
        check_not_reserved(target)
        if pool.names.first(target) not in (None, pool.names.first(name)):
            raise RefusedError("class-name-taken", name=target, today=pool.names.today(target))
        return target
    pool.class_named(target := _current(pool, target))
    if name == pool.authentic:
        raise RefusedError("class-authentic-merged", name=name, target=target)
    return target


def _check_droppable(pool: Pool, name: str) -> None:
    if name == pool.authentic:
        raise RefusedError("class-authentic-dropped", pool=pool.name, name=name)
    if pool.classes == (name,):
        raise RefusedError("class-last-dropped", pool=pool.name, name=name)


def _touched(pool: Pool, change: Change) -> set[str | None]:
    return {pool.names.first(each) for each in (change.name, change.target) if each}
