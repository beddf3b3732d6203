"""A model's pool: its imported photos, and every specimen that it judged at a station."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import select

from herbx_base.errors import RefusedError
from herbx_protocol.lots import folded
from herbx_protocol.names import checked_name
from herbx_store.schema.pool import pools
from herbx_store.store import Store

CANNOT_TELL = "cannot-tell"
NOT_A_SEED = "not-a-seed"


@dataclass(frozen=True)
class Pool:
    store: Store
    name: str
    classes: tuple[str, ...]
    authentic: str
    synthetic: bool

    @classmethod
    def every(cls, store: Store) -> list["Pool"]:
        with store.read() as connection:
            rows = connection.execute(select(pools)).all()
        found = (cls(store, r.name, tuple(r.classes), r.authentic, r.synthetic) for r in rows)
        return sorted(found, key=lambda pool: pool.name)

    @classmethod
    def open(cls, store: Store, name: str | None = None) -> "Pool":
        """The named pool, or the only one."""
        every = cls.every(store)
        named = [pool for pool in every if name is None or folded(pool.name) == folded(name)]
        if len(named) == 1:
            return named[0]
        if not every:
            raise RefusedError("pool-none-yet")
        names = [pool.name for pool in every]
        if name is None:
            raise RefusedError("pool-not-named", pools=names)
        raise RefusedError("pool-not-found", name=name, pools=names)

    @classmethod
    def declare(
        cls,
        store: Store,
        classes: Iterable[str],
        authentic: str | None,
        name: str | None = None,
        synthetic: bool = False,
    ) -> "Pool":
        """Create a pool or add classes to it. It is named after its authentic class by default."""
        classes = [checked_name(each) for each in classes]
        if name is None and authentic is not None:
            name = spelling(authentic, classes) or authentic
        with store.write(lock="pools") as connection:
            every = cls.every(store)
            if name is None and len(every) == 1:
                name = every[0].name
            old = next((pool for pool in every if name and folded(pool.name) == folded(name)), None)
            if old is not None:
                pool = old._extended(classes, authentic, synthetic)
            elif name is None or authentic is None:
                raise RefusedError("pool-needs-authentic", classes=classes)
            else:
                pool = cls(store, checked_name(name), (), _among(authentic, classes), synthetic)
                pool = pool._extended(classes, authentic, synthetic)
            row = {field: getattr(pool, field) for field in ("name", "authentic", "synthetic")}
            insert = store.insert(pools).values(**row, classes=pool.classes, splits_revision=0)
            changes = {"classes": insert.excluded.classes}
            connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=changes))
        return pool

    def _extended(self, classes: list[str], authentic: str | None, synthetic: bool) -> "Pool":
        if authentic is not None and folded(authentic) != folded(self.authentic):
            raise RefusedError(
                "pool-has-other-authentic",
                pool=self.name,
                authentic=self.authentic,
                given=authentic,
            )
        if synthetic and not self.synthetic:
            raise RefusedError("pool-not-synthetic", pool=self.name)
        new = [each for each in classes if not spelling(each, self.classes)]
        if reserved := [each for each in new if _finding(each)]:
            raise RefusedError("pool-class-reserved", name=reserved[0])
        if new and not spelling(self.authentic, classes):  # More likely the wrong folder.
            raise RefusedError(
                "pool-has-other-classes",
                pool=self.name,
                classes=self.classes,
                new=new,
                authentic=self.authentic,
            )
        every = tuple(sorted({*self.classes, *new}))
        if len(every) < 2:
            raise RefusedError("pool-one-class", name=every[0])
        return Pool(self.store, self.name, every, self.authentic, self.synthetic)

    def class_named(self, text: str) -> str:
        """A class in the pool's spelling. Raises `RefusedError` if there is no such class."""
        return _among(text, self.classes)

    def label_named(self, text: str) -> str:
        """Like `class_named`, but `cannot-tell` and `not-a-seed` will do too."""
        return _finding(text) or _among(text, (*self.classes, CANNOT_TELL, NOT_A_SEED))


def spelling(text: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if folded(name) == folded(text)), None)


def _among(text: str, names: tuple[str, ...] | list[str]) -> str:
    if (found := spelling(text, names)) is None:
        raise RefusedError("pool-class-unknown", name=text, classes=names)
    return found


def _finding(text: str) -> str | None:
    return spelling("-".join(text.replace("_", " ").split()), (CANNOT_TELL, NOT_A_SEED))
