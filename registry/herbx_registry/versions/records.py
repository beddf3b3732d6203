"""The model versions, and MLflow's copy of them. Nothing here signs or ships anything."""

import hashlib
import json
import logging
import math
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from pydantic import AwareDatetime
from sqlalchemy import ColumnElement, Text, cast, select

from herbx_base.errors import RefusedError, UnavailableError
from herbx_base.phrases import Phrase, phrase
from herbx_protocol.manifest import Manifest
from herbx_protocol.message import Message
from herbx_protocol.plan import bundle_target
from herbx_registry.signing.keys import Keyring
from herbx_registry.signing.publication import Publication, State
from herbx_registry.signing.recalls import recalled_bundles
from herbx_store.schema.base import now
from herbx_store.schema.releases import model_versions
from herbx_store.store import Store

_KEPT_MANIFESTS = 100
_log = logging.getLogger(__name__)


class Version(Message):
    name: str
    number: int
    sha256: str
    state: State
    manifest: Manifest
    metrics: dict[str, float]
    run_id: str
    registered_at: AwareDatetime
    halted: Phrase | None = None
    """Why its last rollout rolled itself back. It is still approved."""

    def __str__(self) -> str:
        return f"{self.name} v{self.number}{' (synthetic)' if self.manifest.synthetic else ''}"

    @property
    def phrase(self) -> Phrase:
        """How it is named as a value of an error."""
        return phrase(
            "version-named-synthetic" if self.manifest.synthetic else "version-named",
            name=self.name,
            number=self.number,
        )


class VersionRecords:
    def __init__(
        self,
        store: Store,
        folder: Path,
        tracking_uri: str | None = None,
        clock: Callable[[], datetime] = now,
    ) -> None:
        self.store, self.clock = store, clock
        self.keyring = Keyring(folder / "keys" / "release")
        self._mlflow_folder, self._tracking_uri = folder / "mlflow", tracking_uri
        # A manifest never changes, and that of 60 herbs takes as long to read as a whole page.
        self.manifest = lru_cache(_KEPT_MANIFESTS)(self._read_manifest)

    def published(self) -> Publication:
        """The release state of this moment, to read."""
        with self.store.read() as connection:
            return Publication(connection, self.keyring, self.clock())

    def register(
        self,
        bundle_content: bytes,
        manifest: Manifest,
        graph: bytes,
        params: Mapping[str, object],
        metrics: Mapping[str, float],
        plots: Mapping[str, bytes],
        beside_graph: Mapping[str, bytes] | None = None,
    ) -> Version:
        """Record a bundle as the model's next version, or return the version that it already is.

        `beside_graph` are the files without which MLflow's copy of the graph could not be run.
        """
        from herbx_registry.versions.tracking import open_tracker

        sha256 = hashlib.sha256(bundle_content).hexdigest()
        with open_tracker(self._mlflow_folder, self._tracking_uri) as tracker:
            if sha256 not in (known := self.numbers()):
                last = max((n for name, n in known.values() if name == manifest.name), default=0)
                self.store.objects.put(bundle_target(sha256), bundle_content)
                number, run_id = tracker.log_version(
                    last,
                    bundle_content,
                    manifest,
                    graph,
                    params,
                    metrics,
                    plots,
                    beside_graph or {},
                )
                row = model_versions.insert().values(
                    sha256=sha256,
                    name=manifest.name,
                    number=number,
                    manifest=manifest.model_dump(mode="json"),
                    metrics={k: float(v) for k, v in metrics.items() if math.isfinite(v)},
                    run_id=run_id,
                    registered_at=self.clock(),
                )
                with self.store.write() as connection:
                    connection.execute(row)
        return self.of_hash(sha256)

    def numbers(self) -> dict[str, tuple[str, int]]:
        """By hash, each version's name and number, without the cost of reading its manifest."""
        query = select(*model_versions.c["sha256", "name", "number"]).order_by("name", "number")
        with self.store.read() as connection:
            return {sha256: (name, number) for sha256, name, number in connection.execute(query)}

    def names(self) -> list[str]:
        """Of the models that have a version, sorted."""
        return sorted({name for name, _ in self.numbers().values()})

    def model_named(self, typed: str) -> str:
        """Its name as it is stored. Raises `RefusedError` if it has no version."""
        hashes = self._hashes(typed)
        return self.numbers()[hashes[max(hashes)]][0]

    def of_hash(self, sha256: str) -> Version:
        """For a hash that is known to be registered."""
        return self.by_hash([sha256])[sha256]

    def by_hash(self, hashes: Iterable[str]) -> dict[str, Version]:
        """Those of `hashes` that are registered."""
        return {each.sha256: each for each in self._read(model_versions.c.sha256.in_(set(hashes)))}

    def made_from(self, sha256: str) -> list[Version]:
        """The version that is this bundle, and those that were imported from it."""
        source = model_versions.c.manifest[("lineage", "imported_from")].as_string()
        return self._read((model_versions.c.sha256 == sha256) | (source == sha256))

    def versions(self, name: str | None = None) -> list[Version]:
        """In order of name and number. Raises `RefusedError` for a name that has no version."""
        if name is None:
            return self._read()
        return self._read(model_versions.c.sha256.in_(self._hashes(name).values()))

    def newest(self, name: str) -> Version | None:
        """Of a model whose exact name is known, and which may have none yet."""
        hashes = [sha256 for sha256, (of, _) in self.numbers().items() if of == name]
        return self.of_hash(hashes[-1]) if hashes else None

    def version(self, name: str, number: int | None = None) -> Version:
        """With no number, the newest."""
        hashes = self._hashes(name)
        if (sha256 := hashes.get(max(hashes) if number is None else number)) is None:
            raise RefusedError("version-unknown", name=name, number=number, newest=max(hashes))
        return self.of_hash(sha256)

    def stable(self, name: str) -> Version | None:
        sha256 = self.published().track(name).stable
        return self.of_hash(sha256) if sha256 else None

    def recalled(self) -> set[str]:
        with self.store.read() as connection:
            return recalled_bundles(connection)

    def bundle(self, version: Version) -> bytes:
        content = self.store.objects.get(bundle_target(version.sha256))
        if hashlib.sha256(content).hexdigest() != version.sha256:
            raise RefusedError("version-bundle-damaged", version=version)
        return content

    def mirror(self) -> None:
        """Copy the versions' states to MLflow, which is imported only if one has changed.

        A failure is only logged: MLflow holds up no release.
        """
        if not self._unmirrored()[1]:
            return
        from herbx_registry.versions.tracking import open_tracker

        try:
            with open_tracker(self._mlflow_folder, self._tracking_uri) as tracker:
                states, changed = self._unmirrored()  # Again, now that no other process can mirror.
                models: dict[str, dict[int, State]] = defaultdict(dict)
                numbers = self.numbers()
                for sha256, (name, number) in numbers.items():
                    models[name][number] = states.get(sha256, "registered")
                changes = {numbers[sha256] for sha256 in changed & numbers.keys()}
                for name in {name for name, _ in changes}:
                    tracker.mirror(name, models[name], [n for of, n in changes if of == name])
                self._mirrored_file.write_text(json.dumps(states))
        except (UnavailableError, OSError) as error:
            _log.warning("MLflow's aliases are out of date: %s", error)

    @property
    def _mirrored_file(self) -> Path:
        """What this MLflow was last told. Without the file, it is told everything."""
        server = hashlib.sha256(str(self._tracking_uri).encode()).hexdigest()
        return self._mlflow_folder / f"mirrored-{server[:8]}.json"

    def _unmirrored(self) -> tuple[dict[str, State], set[str]]:
        states, told = self.published().states(), {}
        with suppress(OSError, ValueError):
            told = json.loads(self._mirrored_file.read_bytes())
        return states, {sha256 for sha256, _ in states.items() ^ told.items()}

    def _hashes(self, name: str) -> dict[int, str]:
        numbers = self.numbers()
        wanted = _plain(name)
        if hashes := {n: sha256 for sha256, (of, n) in numbers.items() if _plain(of) == wanted}:
            return hashes
        if not numbers:
            raise RefusedError("model-none-trained", name=name)
        raise RefusedError("model-not-registered", name=name, models=self.names())

    def _read(self, *conditions: ColumnElement[bool]) -> list[Version]:
        published = self.published()
        states = published.states()
        columns = (each for each in model_versions.c if each.name != "manifest")
        query = select(*columns).where(*conditions).order_by("name", "number")
        with self.store.read() as connection:
            rows = connection.execute(query).mappings().all()
        return [
            Version(
                **row,
                manifest=self.manifest(row.sha256),
                state=states.get(row.sha256, "registered"),
                halted=published.track(row.name).halts.get(row.sha256),
            )
            for row in rows
        ]

    def _read_manifest(self, sha256: str) -> Manifest:
        query = select(cast(model_versions.c.manifest, Text))
        query = query.where(model_versions.c.sha256 == sha256)
        with self.store.read() as connection:
            return Manifest.model_validate_json(connection.execute(query).scalar_one())


def _plain(name: str) -> str:
    """macOS spells Hangul folder names in pieces, and a keyboard does not."""
    return unicodedata.normalize("NFC", name)
