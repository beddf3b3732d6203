"""Measure a pool: importing photos, finding copies, and working among a million specimens.

python benchmarks/pool.py CLASS_FOLDERS [--specimens N]
"""

import argparse
import random
import resource
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from herbx_cloud.pool import freezing, labels, listing
from herbx_cloud.pool.fingerprints import duplicate_pairs, photo_fingerprints
from herbx_cloud.pool.importing import import_folder
from herbx_cloud.pool.pools import Pool
from herbx_store.packs import write_pack
from herbx_store.schema import records
from herbx_store.schema.base import now
from herbx_store.snapshots import Snapshot
from herbx_store.store import Store
from herbx_vision.arrays import Pixels
from herbx_vision.labelled_folders import LabelledFolder, in_threads, read_seeds, whole_seeds
from herbx_vision.photos import read_photo

SEEDS_PER_TRAY, TRAYS_PER_LOT = 50, 5
Result = TypeVar("Result")


def timed(what: str, work: Callable[[], Result]) -> Result:
    start, cpu = time.perf_counter(), time.process_time()
    result = work()
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{what:<52}{wall:8.3f} s{cpu:8.3f} s CPU{peak_mb:6} MB peak so far")
    return result


def importing(store: Store, folder: LabelledFolder) -> None:
    paths, authentic = [photo.path for photo in folder.photos], folder.classes[0]
    timed("floor: read, locate and cut", lambda: sum(1 for _ in in_threads(read_seeds, paths)))
    timed(f"import {len(paths):,} photos", lambda: import_folder(store, folder.path, authentic))
    timed("import them again", lambda: import_folder(store, folder.path, authentic))


def altered(frame: Pixels, rng: random.Random) -> Pixels:
    """Turned by any angle, at half to full size, perhaps mirrored, and saved as a poor JPEG."""
    height, width = frame.shape[:2]
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(0, 360), 0.9)
    copy = cv2.warpAffine(frame, turn, (width, height), borderMode=cv2.BORDER_REPLICATE)
    scale = rng.uniform(0.5, 1)
    copy = cv2.resize(copy, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    copy = cv2.flip(copy, 1) if rng.random() < 0.5 else copy
    _, jpeg = cv2.imencode(".jpg", copy, [cv2.IMWRITE_JPEG_QUALITY, rng.randrange(60, 95)])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8)


def copies(folder: LabelledFolder) -> None:
    rng, prints = random.Random(0), []
    for photo in folder.photos:
        frames = (frame := read_photo(photo.path)), altered(frame, rng)
        pair = [photo_fingerprints([cutout for _, cutout in whole_seeds(f)]) for f in frames]
        prints += pair if all(pair) else []
    pairs = {tuple(sorted(pair)) for pair in duplicate_pairs(prints, 0)}
    found = sum(one // 2 == other // 2 for one, other in pairs)
    joined = {(one // 2, other // 2) for one, other in pairs if one // 2 != other // 2}
    print(f"copies found: {found} of {len(prints) // 2}; other pairs joined: {len(joined)}")


def fill(store: Store, lot_count: int, tray_crops: list[bytes]) -> list[str]:
    """Rows as ingest writes them, with every tray's crops in one shared pack."""
    places = write_pack(store.objects, tray_crops)
    lot_ids = [random.randbytes(16).hex() for _ in range(lot_count)]
    box = {"x": 300, "y": 400, "width": 140, "height": 110}
    with store.write() as connection:
        for number, lot in enumerate(lot_ids):
            origin = {"device_id": "d", "site": f"site {number % 7}", "received_at": now()}
            origin |= {"model_name": "big", "model_sha256": "0" * 64, "record": {}}
            details = {"id": lot, "revision": 0, "reference": lot[:8], "claim": "a"}
            details |= {"supplier": "s", "outcome": "pass"}
            connection.execute(records.lots.insert(), origin | details)
            ids = [random.randbytes(16).hex() for _ in range(TRAYS_PER_LOT)]
            rows = [origin | {"id": i, "lot_id": lot, "specimen_count": len(places)} for i in ids]
            connection.execute(records.trays.insert(), rows)
            keys = [({"tray_id": i, "position": n}, p) for i in ids for n, p in enumerate(places)]
            connection.execute(records.specimens.insert(), [key | box for key, _ in keys])
            connection.execute(records.crops.insert(), [key | p._asdict() for key, p in keys])
    return lot_ids


def large_pool(store: Store, specimens: int) -> None:
    pool = Pool.declare(store, ["a", "b"], "a", "big")
    tray_crops = [random.randbytes(6000) for _ in range(SEEDS_PER_TRAY)]
    lot_ids = fill(store, specimens // (SEEDS_PER_TRAY * TRAYS_PER_LOT), tray_crops)
    results = [labels.lot_label(pool, lot, "ab"[n % 2], 1) for n, lot in enumerate(lot_ids[::10])]
    labels.record(pool, results, "lab")
    print(f"{specimens:,} specimens, a tenth of them labelled:")
    page = timed("a page of specimens", lambda: list(islice(listing.list_specimens(pool), 100)))
    timed("a lot's specimens", lambda: list(listing.list_specimens(pool, lot_ids[-1])))
    timed("label a seed", lambda: labels.label_specimens(pool, [page[0].id], "a", "expert"))
    timed("its history", lambda: labels.history(pool, page[0].id))
    timed("every lot", lambda: listing.list_lots(pool))
    timed("status", lambda: listing.status(pool))
    sha256 = timed("freeze", lambda: freezing.freeze(pool).sha256)
    timed("count new labels", lambda: freezing.new_labels(pool, sha256))
    snapshot = timed("open the snapshot", lambda: Snapshot.open(store.objects, sha256))
    chosen = random.choices(snapshot.examples, k=10_000)
    timed("read 10,000 random crops", lambda: sum(len(snapshot.crop(each)) for each in chosen))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--specimens", type=int, default=1_000_000)
    arguments = parser.parse_args()
    folder = LabelledFolder.read(arguments.folder)
    with tempfile.TemporaryDirectory() as scratch:
        store = Store.in_folder(Path(scratch))
        importing(store, folder)
        copies(folder)
        if arguments.specimens:
            large_pool(store, arguments.specimens)


if __name__ == "__main__":
    main()
