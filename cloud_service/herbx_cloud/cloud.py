"""One cloud: its settings, store and keys, each made on first use. Any process may open it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import ReadWriteLock, Timeout
from sqlalchemy import URL, make_url

from herbx_base.errors import RefusedError, TooEarlyError
from herbx_cloud.settings import CloudSettings
from herbx_store.locations import open_objects
from herbx_store.objects import Objects
from herbx_store.store import Store

if TYPE_CHECKING:
    from herbx_cloud.authority import Authority
    from herbx_registry.registry import Registry

_STORES = ("database", "objects")


class Cloud:
    def __init__(self, folder: Path, settings: CloudSettings) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        self.settings = settings
        for name in _STORES:
            if (mark := self._mark(name)).exists() and name not in settings.model_fields_set:
                raise RefusedError(
                    "cloud-store-setting-lost",
                    setting=name,
                    variable=f"HERBX_CLOUD_{name.upper()}",
                    mark=mark,
                )
        self.store = Store(self._database(), self._objects())

    @classmethod
    def open(cls, home: Path) -> "Cloud":
        folder = home.absolute() / "cloud"
        return cls(folder, CloudSettings.read(folder / "cloud.toml"))

    @cached_property
    def registry(self) -> "Registry":
        from herbx_registry.registry import Registry

        return Registry(self.store, self.folder, self.settings.mlflow_uri)

    @cached_property
    def authority(self) -> "Authority":
        from herbx_cloud.authority import Authority

        return Authority(self.folder / "keys" / "identity")

    def certify_server(self) -> None:
        settings = self.settings
        dialled = (settings.public_name, settings.broker_name, settings.broker.service_host)
        self.authority.certify_server((*dialled, settings.listen, "localhost"))

    def remember_stores(self) -> None:
        """Or a command that lacks the service's environment would use, and back up, empty ones."""
        for name in self.settings.model_fields_set.intersection(_STORES):
            self._mark(name).touch()

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Services share the folder. What replaces their keys must have it `alone`."""
        # Not the singleton, which would take a second holder in this process for the first.
        with closing(ReadWriteLock(self.folder / ".in-use", is_singleton=False)) as lock:
            try:
                (lock.acquire_write if alone else lock.acquire_read)(blocking=False)
            except Timeout:
                if alone:
                    raise RefusedError("cloud-running", folder=self.folder) from None
                raise TooEarlyError("cloud-in-upkeep", folder=self.folder) from None
            yield

    def _mark(self, setting: str) -> Path:
        return self.folder / f".{setting}-is-set"

    def _database(self) -> URL:
        if self.settings.database is None:
            return URL.create("sqlite", database=str(self.folder / "herbx.db"))
        try:
            return make_url(self.settings.database.get_secret_value())
        except ValueError:  # Its text could show the password.
            raise RefusedError("database-url-invalid") from None

    def _objects(self) -> Objects:
        location = self.settings.objects
        if not location.startswith("s3://"):
            location = str(self.folder / Path(location).expanduser())
        return open_objects(location, self.settings.s3_endpoint)
