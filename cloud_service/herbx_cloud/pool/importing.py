"""Class folders into a pool. A photo is known by its bytes, so importing it again adds nothing.

Photos are stored a pack at a time: an import that is killed goes on from there when run again.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, String, Table, bindparam, select, update

from herbx_cloud.pool.fingerprints import duplicate_pairs, photo_fingerprints
from herbx_cloud.pool.labels import add_to_batch, in_chunks, open_batch, opinions, specimen_id
from herbx_cloud.pool.listing import list_specimens
from herbx_cloud.pool.pools import Pool
from herbx_cloud.pool.survey import survey
from herbx_cloud.pool.truth import Label, Opinion
from herbx_protocol.errors import RefusedError
from herbx_protocol.lots import folded
from herbx_protocol.verdicts import Box
from herbx_store.packs import write_pack
from herbx_store.schema.base import now
from herbx_store.schema.pool import duplicates, photos
from herbx_store.schema.records import crops, specimens, trays
from herbx_store.store import Store
from herbx_trainer.seeds import Report
from herbx_vision.cutouts import encode_cutout
from herbx_vision.labelled_folders import LabelledFolder, LabelledPhoto, in_threads, read_seeds

_PACK_BYTES = 4 * 2**20
_FACE_SUFFIX = re.compile(
    r"[-_. ]+(a|b|front|back|(face|side)[-_ ]?[ab12])$"
    r"|(?<=^[0-9a-f]{32})_view[0-9]+$"  # The crops of one photo, in an export.
)


@dataclass
class Imported:
    pool: Pool
    batch: int | None = None
    """Undoing it withdraws this import's labels. None if it changed no label."""
    new_photos: int = 0
    new_seeds: int = 0
    known_photos: int = 0
    unreadable: list[str] = field(default_factory=list)
    """A sentence each, which starts with the path."""
    seedless: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)

    def warnings(self) -> list[str]:
        return [
            *(f"skipped {cause}" for cause in self.unreadable),
            *(f"skipped {path}: no whole seed was found in it" for path in self.seedless),
            *(f"left out of training: {conflict}" for conflict in self.conflicts),
        ]


class _Cut(NamedTuple):
    boxes: list[Box]
    crops: list[bytes]
    fingerprints: bytes


def import_folder(
    store: Store,
    path: Path,
    authentic: str | None = None,
    name: str | None = None,
    synthetic: bool = False,
    report: Report = lambda stage, done, total: None,
) -> Imported:
    """Raises `RefusedError`, before any photo is read, if the folder does not suit the pool."""
    folder = LabelledFolder.read(path)
    pool = Pool.declare(store, folder.classes, authentic, name, synthetic or folder.synthetic)
    job = _Import(pool, folder, report)
    job.relabel_own_crops()
    job.refile_known()
    job.add_new()
    _compare_new(pool, report)
    job.result.conflicts = survey(pool).conflicts
    return job.result


class _Import:
    def __init__(self, pool: Pool, folder: LabelledFolder, report: Report) -> None:
        self.result = Imported(pool)
        self._pool, self._report = pool, report
        self._author = f"folder {path_text(folder.path.resolve())}"
        self._classes = {name: pool.class_named(name) for name in folder.classes}
        self._waiting: dict[str, list[LabelledPhoto]] = {}
        """By tray id, each file that has those bytes."""
        self._exported: dict[str, str] = {}
        """The tray id of each file that looks like a stored crop, by its hash."""
        for done, photo in enumerate(folder.photos, 1):
            try:
                sha256, head = _hash_and_head(photo.path)
            except OSError as error:
                self.result.unreadable.append(f"{path_text(photo.path)}: {error.strerror}")
            else:
                self._waiting.setdefault(tray_id := self._key("photo", sha256), []).append(photo)
                if b"\x89PNG" in head[1:]:
                    self._exported[sha256] = tray_id
            report("Listing photos", done, len(folder.photos))

    def relabel_own_crops(self) -> None:
        """A crop that came from this pool labels its specimen, or it could leak across a split."""
        if not self._exported:
            return
        query = select(*crops.c["sha256", "tray_id", "position"]).join_from(
            trays, crops, (crops.c.tray_id == trays.c.id) & (trays.c.model_name == self._pool.name)
        )
        with self._pool.store.read() as connection:
            rows = connection.execution_options(yield_per=10_000).execute(query)
            own = [
                (self._exported[sha256], tray, position)
                for sha256, tray, position in rows
                if self._exported.get(sha256, tray) != tray
            ]
        now_said = {
            row.id: {row.label} if row.label else self._said_here(row.opinions)
            for row in list_specimens(self._pool, tray_ids={tray for _, tray, _ in own})
        }
        new = []
        for file_id, tray, position in own:
            if (filed := self._filed_under(file_id)) != now_said[specimen_id(tray, position)]:
                new += [Label("specimen", tray, position, label) for label in sorted(filed)]
        with self._pool.store.write() as connection:
            self._record(connection, new)
        for file_id in {file_id for file_id, _, _ in own}:
            self.result.known_photos += len(self._waiting.pop(file_id))

    def refile_known(self) -> None:
        """Follow the photos that have been moved to another class or lot since they came in."""
        columns = photos.c["tray_id", "path", "lot", "face_key"]
        for some in in_chunks(self._waiting):
            with self._pool.store.read() as connection:
                known = connection.execute(select(*columns).where(photos.c.tray_id.in_(some))).all()
            said, new, moved = opinions(self._pool, [row.tray_id for row in known]), [], []
            for row in known:
                if self._filed_under(row.tray_id) != self._said_here(
                    said.get((row.tray_id, None), ())
                ):
                    new += self._photo_labels(row.tray_id)
                whereabouts = self._whereabouts(row.tray_id)
                if whereabouts["lot"] is not None and whereabouts["lot"] != row.lot:
                    moved.append(whereabouts | {"photo": row.tray_id})
                self.result.known_photos += len(self._waiting.pop(row.tray_id))
            if new or moved:
                with self._pool.store.write() as connection:
                    self._record(connection, new)
                    if moved:
                        lots = [
                            {"photo": m["photo"], "lot_id": self._lot_id(m["lot"])} for m in moved
                        ]
                        photo = bindparam("photo", type_=String)
                        connection.execute(update(photos).filter_by(tray_id=photo), moved)
                        connection.execute(update(trays).filter_by(id=photo), lots)

    def add_new(self) -> None:
        pack: dict[str, _Cut] = {}
        size = 0
        for tray_id, cut in self._cuts():
            pack[tray_id] = cut
            size += sum(map(len, cut.crops))
            if size >= _PACK_BYTES:
                self._store(pack)
                pack, size = {}, 0
        if pack:
            self._store(pack)

    def _cuts(self) -> Iterator[tuple[str, _Cut]]:
        cuts = in_threads(lambda tray_id: _cut(self._waiting[tray_id][0].path), self._waiting)
        for done, (tray_id, cut) in enumerate(cuts, 1):
            if isinstance(cut, RefusedError):
                self.result.unreadable.append(path_text(str(cut)))
            elif cut.crops:
                yield tray_id, cut
            else:
                self.result.seedless += [path_text(photo.path) for photo in self._waiting[tray_id]]
            self._report("Finding seeds", done, len(self._waiting))

    def _store(self, pack: dict[str, _Cut]) -> None:
        pool, store = self._pool, self._pool.store
        images = [crop for cut in pack.values() for crop in cut.crops]
        places = iter(write_pack(store.objects, images))
        shared = {"site": "", "model_name": pool.name, "synthetic": pool.synthetic}
        rows: dict[Table, list[dict[str, object]]] = defaultdict(list)
        for tray_id, cut in pack.items():
            where = self._whereabouts(tray_id)
            own = {"id": tray_id, "lot_id": self._lot_id(where["lot"]), "received_at": now()}
            rows[trays].append({**shared, **own, "specimen_count": len(cut.boxes)})
            prints = {"fingerprints": cut.fingerprints, "compared": False}
            rows[photos].append({"tray_id": tray_id, "pool": pool.name, **where, **prints})
            for position, box in enumerate(cut.boxes):
                key = {"tray_id": tray_id, "position": position}
                rows[specimens].append(key | box._asdict())
                rows[crops].append(key | next(places)._asdict())
        with store.write(lock="import") as connection:
            for table, values in rows.items():
                connection.execute(store.insert(table).on_conflict_do_nothing(), values)
            self._record(connection, [each for id_ in pack for each in self._photo_labels(id_)])
        self.result.new_photos += len(pack)
        self.result.new_seeds += len(images)
        self.result.known_photos += sum(len(self._waiting[tray_id]) - 1 for tray_id in pack)

    def _record(self, connection: Connection, new: list[Label]) -> None:
        if new:
            if self.result.batch is None:
                self.result.batch = open_batch(connection, self._pool, self._author)
            add_to_batch(connection, self.result.batch, new)

    def _filed_under(self, tray_id: str) -> set[str]:
        return {self._classes[photo.label] for photo in self._waiting[tray_id]}

    def _photo_labels(self, tray_id: str) -> list[Label]:
        return [Label("photo", tray_id, None, each) for each in sorted(self._filed_under(tray_id))]

    def _said_here(self, said: Sequence[Opinion]) -> set[str]:
        return {each.label for each in said if each.author == self._author}

    def _whereabouts(self, tray_id: str) -> dict[str, str | None]:
        photo = min(self._waiting[tray_id], key=lambda photo: photo.lot is None)
        seed = _FACE_SUFFIX.sub("", folded(path_text(photo.path.stem)))
        face_key = self._key("face", folded(photo.label), folded(photo.lot or ""), seed)
        return {"path": path_text(photo.path.absolute()), "lot": photo.lot, "face_key": face_key}

    def _lot_id(self, lot: str | None) -> str | None:
        return lot and self._key("lot", folded(lot))

    def _key(self, *parts: str) -> str:
        return hashlib.sha256("\0".join((self._pool.name, *parts)).encode()).hexdigest()[:32]


def _cut(path: Path) -> _Cut:
    seeds = read_seeds(path)
    cutouts = [cutout for _, cutout in seeds]
    encoded = [encode_cutout(cutout) for cutout in cutouts]
    return _Cut([box for box, _ in seeds], encoded, photo_fingerprints(cutouts))


def _compare_new(pool: Pool, report: Report) -> None:
    """Record which of the photos not yet compared are copies of any other."""
    query = select(*photos.c["compared", "tray_id", "fingerprints"]).filter_by(pool=pool.name)
    with pool.store.read() as connection:
        if connection.execute(query.filter_by(compared=False).limit(1)).first() is None:
            return
        report("Looking for duplicates", 0, 1)
        rows = sorted(connection.execute(query), key=lambda row: (not row.compared, row.tray_id))
    ids, first_new = [row.tray_id for row in rows], sum(row.compared for row in rows)
    found = duplicate_pairs([row.fingerprints for row in rows], first_new)
    pairs = {tuple(sorted((ids[one], ids[other]))) for one, other in found}
    with pool.store.write(lock="import") as connection:
        if pairs:
            new = [{"pool": pool.name, "tray_id": one, "other_id": other} for one, other in pairs]
            connection.execute(pool.store.insert(duplicates).on_conflict_do_nothing(), new)
        for some in in_chunks(ids[first_new:]):
            connection.execute(
                update(photos).where(photos.c.tray_id.in_(some)).values(compared=True)
            )
    report("Looking for duplicates", 1, 1)


def _hash_and_head(path: Path) -> tuple[str, bytes]:
    with path.open("rb") as file:
        digest = hashlib.sha256(head := file.read(64))
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest(), head


def path_text(path: Path | str) -> str:
    """A path that a database or a terminal will take, whatever bytes its name holds."""
    return os.fsencode(path).decode(errors="replace")
