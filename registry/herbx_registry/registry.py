"""Everything that can be done to a model version. Each decision is signed and in the ledger."""

import hashlib
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from pydantic import AwareDatetime, JsonValue
from sqlalchemy import select
from tuf.api.metadata import TargetFile

from herbx_protocol.base import Message
from herbx_protocol.errors import RefusedError, UnavailableError
from herbx_protocol.manifest import Manifest
from herbx_protocol.plan import bundle_target, engine_target
from herbx_protocol.trays import ModelRef
from herbx_registry.gates import Gate
from herbx_registry.keys import Keyring, KeyRole
from herbx_registry.ledger import Entry, Sealed, verify
from herbx_registry.publication import Publication, changing
from herbx_registry.rollouts import recall
from herbx_store.schema.base import now
from herbx_store.schema.devices import restores
from herbx_store.schema.releases import ledger, model_versions, release_files
from herbx_store.store import Store

State = Literal["registered", "approved", "rolling out", "stable", "recalled"]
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

    def __str__(self) -> str:
        return f"{self.name} v{self.number}{' (synthetic)' if self.manifest.synthetic else ''}"


class Registry:
    def __init__(
        self,
        store: Store,
        folder: Path,
        tracking_uri: str | None = None,
        clock: Callable[[], datetime] = now,
    ) -> None:
        self.store, self.clock = store, clock
        self._keyring = Keyring(folder / "keys" / "release")
        self._mlflow = (folder / "mlflow", tracking_uri)
        if self.file("root.json") is None:
            with self.changing(even_if_held=True):
                pass

    def held(self) -> bool:
        """After a restore, until the recalls made since the backup are back in force."""
        with self.store.read() as connection:
            return connection.scalar(select(restores).filter_by(resumed_at=None)) is not None

    def changing(self, even_if_held: bool = False) -> AbstractContextManager[Publication]:
        if not even_if_held and self.held():
            raise RefusedError("releases are on hold after a restore: run herbx cloud resume")
        return changing(self.store, self._keyring, self.clock())

    def published(self) -> Publication:
        """The state of this moment, to read."""
        with self.store.read() as connection:
            return Publication(connection, self._keyring, self.clock())

    def file(self, name: str) -> bytes | None:
        with self.store.read() as connection:
            query = select(release_files.c.content).filter_by(name=name)
            content: bytes | None = connection.scalar(query)
        return content

    def root_bytes(self) -> bytes:
        """What a station pins when it enrols."""
        return self.published().stored["root.json"]

    def register(
        self,
        bundle_content: bytes,
        manifest: Manifest,
        graph: bytes,
        params: Mapping[str, object],
        metrics: Mapping[str, float],
        plots: Mapping[str, bytes],
    ) -> Version:
        """Record a bundle as the model's next version, or return the version that it already is."""
        from herbx_registry.tracking import open_tracker

        sha256 = hashlib.sha256(bundle_content).hexdigest()
        with open_tracker(*self._mlflow) as tracker:
            if sha256 not in (known := self.by_hash()):
                last = max((v.number for v in known.values() if v.name == manifest.name), default=0)
                self.store.objects.put(bundle_target(sha256), bundle_content)
                number, run_id = tracker.log_version(
                    last, bundle_content, manifest, graph, params, metrics, plots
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
        return self.by_hash()[sha256]

    def by_hash(self) -> dict[str, Version]:
        """Every version, in order of name and number."""
        published = self.published()
        states: dict[str | None, State] = {
            path.removeprefix("bundles/"): "approved"
            for path in published.repository.targets.targets
        }
        states |= dict.fromkeys(published.repository.recalled, "recalled")
        for track in published.tracks.values():
            states[track.stable] = "stable"
            if track.trial:
                states[track.trial.candidate] = "rolling out"
        with self.store.read() as connection:
            rows = connection.execute(select(model_versions).order_by("name", "number")).mappings()
            return {
                row.sha256: Version(**row, state=states.get(row.sha256, "registered"))
                for row in rows
            }

    def versions(self, name: str | None = None) -> list[Version]:
        """Raises `RefusedError` for a name that has no version."""
        versions = list(self.by_hash().values())
        if name is None:
            return versions
        if named := [each for each in versions if _plain(each.name) == _plain(name)]:
            return named
        known = ", ".join(sorted({each.name for each in versions})) or "none; run herbx train"
        raise RefusedError(f"there is no model {name!r} (the models are: {known})")

    def version(self, name: str, number: int | None = None) -> Version:
        """With no number, the newest."""
        versions = self.versions(name)
        for version in reversed(versions):
            if number in (None, version.number):
                return version
        raise RefusedError(f"{name} has no version {number}: its newest is {versions[-1].number}")

    def bundle(self, version: Version) -> bytes:
        content = self.store.objects.get(bundle_target(version.sha256))
        if hashlib.sha256(content).hexdigest() != version.sha256:
            raise RefusedError(f"the stored bundle of {version} is damaged: restore a backup")
        return content

    def approve(
        self,
        version: Version,
        gates: Sequence[Gate],
        actor: str,
        passphrase: str,
        override: str = "",
    ) -> None:
        """Sign a version in, so that it can be rolled out. A failed gate needs an `override`."""
        faults = [f"{gate.name}: {gate.fault}" for gate in gates if gate.fault]
        if faults and not override.strip():
            raise RefusedError(
                f"{version} is blocked ({'; '.join(faults)}): "
                "to approve it anyway, give --override with the reason"
            )
        target = TargetFile.from_data(bundle_target(version.sha256), self.bundle(version))
        synthetic = version.manifest.synthetic
        ref = ModelRef(
            name=version.name, sha256=version.sha256, version=version.number, synthetic=synthetic
        )
        target.unrecognized_fields["custom"] = ref.model_dump()
        with self.changing() as change, change.repository.approving(passphrase) as targets:
            if version.sha256 in change.repository.recalled:
                raise RefusedError(f"{version} was recalled, for good: train a new version")
            targets.targets[target.path] = target
            action = "approve despite gates" if faults else "approve"
            results: JsonValue = [gate.model_dump() for gate in gates]
            change.record(actor, action, override, version.name, version.sha256, gates=results)

    def attach_engine(
        self, version: Version, profile: str, engine: bytes, actor: str, passphrase: str
    ) -> None:
        """Approve a TensorRT engine, built from this version, for stations with that hardware."""
        target = TargetFile.from_data(engine_target(version.sha256, profile), engine)
        sha256 = target.hashes["sha256"]
        self.store.objects.put(f"engines/{sha256}", engine)
        with self.changing() as change, change.repository.approving(passphrase) as targets:
            if bundle_target(version.sha256) not in targets.targets:
                raise RefusedError(f"{version} is not approved: approve it before its engine")
            targets.targets[target.path] = target
            details = {"profile": profile, "engine": sha256}
            change.record(actor, "attach engine", "", version.name, version.sha256, **details)

    def recall(self, hashes: Iterable[str], actor: str, reason: str, passphrase: str) -> None:
        """Remove bundles and their engines from the targets, and from every plan, for good."""
        if not reason.strip():
            raise RefusedError("a recall needs a reason")
        names = {sha256: version.name for sha256, version in self.by_hash().items()}
        with (
            self.changing(even_if_held=True) as change,
            change.repository.approving(passphrase) as targets,
        ):
            for sha256 in sorted(set(hashes) - set(change.repository.recalled)):
                targets.targets = {p: t for p, t in targets.targets.items() if sha256 not in p}
                targets.unrecognized_fields["recalled"].append(sha256)
                change.tracks = {name: recall(t, sha256) for name, t in change.tracks.items()}
                change.record(actor, "recall", reason, names.get(sha256), sha256)

    def ledger(self) -> list[Entry]:
        """Raises `RefusedError` if it has been tampered with."""
        with self.store.write(lock="releases") as connection:
            published = Publication(connection, self._keyring, self.clock())
            rows = connection.execute(select(ledger).order_by("sequence")).all()
        published.verify()
        keys = published.repository.online_keys()
        return verify(map(Sealed._make, rows), keys, published.plan.ledger_head)

    def needs_first_passphrase(self) -> bool:
        keyid = self.published().repository.keyid("approval")
        return not self._keyring.is_encrypted("approval", keyid)

    def check_passphrase(self, passphrase: str) -> None:
        """Raises `RefusedError` unless it is the approval key's. It never chooses the first."""
        if self.needs_first_passphrase():
            raise RefusedError("the approval key has no passphrase yet: run herbx cloud init")
        self._keyring.signer("approval", self.published().repository.keyid("approval"), passphrase)

    def renew(self, actor: str, passphrase: str) -> None:
        """Sign the approvals again, with a new expiry date."""
        with self.changing(even_if_held=True) as change, change.repository.approving(passphrase):
            change.record(actor, "renew signatures")

    def rotate(self, role: KeyRole, actor: str, root_passphrase: str, passphrase: str) -> None:
        """`passphrase` is the new key's or, since the online key has none, the approval key's."""
        with self.changing() as change:
            retired = self._keyring.path(role, change.repository.keyid(role))
            change.repository.rotate(role, root_passphrase, passphrase)
            change.record(actor, f"rotate {role} key", key=change.repository.keyid(role))
        retired.unlink(missing_ok=True)

    def expiry_warning(self) -> str | None:
        """Expired approvals block every update, rollbacks included, so warn months ahead."""
        repository = self.published().repository
        expires, command = min(
            (repository.root.expires, "rotate-key root"), (repository.targets.expires, "renew")
        )
        if expires - self.clock() > timedelta(days=90):
            return None
        return f"stations take no update after {expires:%Y-%m-%d}: run herbx model {command}"

    def mirror(self, name: str) -> None:
        """Copy a model's states to MLflow. A failure is only logged: MLflow holds up no release."""
        from herbx_registry.tracking import open_tracker

        states = {version.number: version.state for version in self.versions(name)}

        def newest(*wanted: State) -> int | None:
            return max((n for n, state in states.items() if state in wanted), default=None)

        aliases = {
            "approved": newest("approved", "rolling out", "stable"),
            "candidate": newest("rolling out"),
            "stable": newest("stable"),
        }
        try:
            with open_tracker(*self._mlflow) as tracker:
                tracker.mirror(name, aliases, states)
        except UnavailableError as error:
            _log.warning("MLflow's aliases for %s are out of date: %s", name, error)


def mlflow_name(name: str) -> str:
    """A model's name, with the characters that MLflow forbids percent-encoded."""
    return re.sub(r"[%/:]|^[.\s]", lambda found: quote(found[0], "").replace(".", "%2E"), name)


def _plain(name: str) -> str:
    """macOS spells Hangul folder names in pieces, and a keyboard does not."""
    return unicodedata.normalize("NFC", name)
