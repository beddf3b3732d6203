"""Peak memory of `herbx train` on a small pool and on one of 100,000 labelled specimens.

    python -m benchmarks.large_training

The crops are synthetic and repeat. The default recipe is run in full, to registration.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from herbx_cloud.cloud import Cloud
from herbx_cloud.labelling.pool import labels
from herbx_cloud.labelling.pool.pools import Pool
from herbx_store.packs import write_pack
from herbx_store.schema import records
from herbx_store.schema.base import now
from herbx_store.store import Store
from herbx_vision.evaluate.labelled_folders import whole_seeds
from herbx_vision.photo.cutouts import encode_cutout
from herbx_vision.synthetic.seeds import render_seed_tray

SEEDS_PER_TRAY, TRAYS_PER_LOT = 50, 5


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


def measure(home: Path, specimens: int) -> None:
    store = Cloud.open(home).store
    pool = Pool.declare(store, ["ridged", "scaly"], "ridged", "big", synthetic=True)
    for kind in pool.classes:
        seeds = whole_seeds(render_seed_tray(np.random.default_rng(0), kind, SEEDS_PER_TRAY, 0))
        crops = ([encode_cutout(cutout) for _, cutout in seeds] * 2)[:SEEDS_PER_TRAY]
        lots = fill(store, specimens // (2 * SEEDS_PER_TRAY * TRAYS_PER_LOT), crops)
        labels.record(pool, [labels.lot_label(pool, lot, kind, 1) for lot in lots], "benchmark")
    started = time.perf_counter()
    training = subprocess.Popen(
        [sys.executable, "-m", "herbx", "train", "--json"],
        env=os.environ | {"HERBX_HOME": str(home)},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(training.pid, 0)
    if status:
        sys.exit("training failed")
    seconds = time.perf_counter() - started
    print(
        f"{specimens:,} specimens: peak {usage.ru_maxrss / 1e6:.2f} GB, {seconds:.0f} s", flush=True
    )


def main() -> None:
    for size in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), size)


if __name__ == "__main__":
    main()
