"""The database and the object store. Any number of processes may open them at once."""

import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import (
    ARRAY,
    URL,
    BigInteger,
    Connection,
    Engine,
    Table,
    cast,
    create_engine,
    event,
    func,
    inspect,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from herbx_base.errors import NewerFormatError, RefusedError, UnavailableError
from herbx_store.objects import FolderObjects, Objects

_MIGRATIONS = Path(__file__).with_name("migrations")
_LOCK_WAIT_S = 60
MIGRATING = threading.Lock()
"""Hold it while Alembic runs, for us or for MLflow. Alembic keeps its connection in globals, so
two threads would send their steps to each other's database."""


class Store:
    """Opening brings the schema up to date. An unreachable database is an `UnavailableError`."""

    def __init__(self, database: URL, objects: Objects) -> None:
        self.engine = _engine(database)
        weakref.finalize(self, self.engine.dispose)  # At exit too, so SQLite leaves no journal.
        is_file = self.engine.name == "sqlite"
        self.name = str(database.database if is_file else database.set(query={}))
        """For messages. It shows no password, wherever the URL has one."""
        self.objects = objects
        self._migrate()

    @classmethod
    def in_folder(cls, folder: Path) -> "Store":
        """SQLite and plain files."""
        folder.mkdir(parents=True, exist_ok=True)
        database = URL.create("sqlite", database=str(folder / "herbx.db"))
        return cls(database, FolderObjects(folder / "objects"))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (DataError, IntegrityError):
            raise  # The fault of what was to be stored, which only the caller can judge.
        except UnicodeEncodeError as error:  # As from a terminal in another encoding.
            raise RefusedError("text-not-utf-8", text=error.object[:200]) from error
        except DBAPIError as error:
            cause = " ".join(str(error.orig).split())
            raise UnavailableError("database-failed", database=self.name, cause=cause) from error

    @contextmanager
    def write(self, lock: str | None = None) -> Iterator[Connection]:
        """One transaction, durable on leaving. Those that name the same `lock` take turns."""
        with self.read() as connection, connection.begin():
            if self.engine.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            self.take_turns(connection, [lock] if lock else [])
            yield connection

    def take_turns(self, connection: Connection, locks: Iterable[str]) -> None:
        """Hold `locks` until a `write` ends. Call it before changing a row, or it may deadlock."""
        keys = sorted({zlib.crc32(lock.encode()) for lock in locks})
        if keys and self.engine.name != "sqlite":  # SQLite's writers always take turns.
            each = func.unnest(cast(keys, ARRAY(BigInteger))).column_valued()
            connection.execute(select(func.pg_advisory_xact_lock(each)))

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Reads that all see one moment."""
        with self.read() as connection:
            if self.engine.name == "sqlite":
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An insert that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self.engine.name == "sqlite" else postgresql.insert(table)

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        known = sorted(path.stem for path in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self.read() as connection:
            found = None
            if inspect(connection).has_table("alembic_version"):
                found = connection.exec_driver_sql("SELECT * FROM alembic_version").scalar()
        if found == known[-1]:
            return
        if found is not None and found not in known:
            raise NewerFormatError("database-newer", database=self.name, schema=found)

        from alembic import command
        from alembic.config import Config

        with self.write(lock="migrations") as connection, MIGRATING:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")


def _engine(url: URL) -> Engine:
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, connect_args={"timeout": _LOCK_WAIT_S})
        event.listen(engine, "connect", _prepare_sqlite)
        return engine
    psycopg = url.set(drivername="postgresql+psycopg")
    return create_engine(psycopg, pool_pre_ping=True, connect_args={"connect_timeout": 10})


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # This pragma ignores the busy timeout.
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    connection.execute("PRAGMA synchronous = FULL")  # A receipt must outlive a power cut.
    connection.execute("PRAGMA foreign_keys = ON")
