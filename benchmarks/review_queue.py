"""Retraining on the review queue against retraining on a random pick, at a shifted site.

    python -m benchmarks.review_queue ../shared/data/pistachio

A first model learns from part of `train`. Half of `field`, through another camera, is judged by it
and ingested; the queue or a random pick then gets its true labels. The other half is only scored.
"""

import random
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from herbx_cloud.ingest.storing import Delivery, ingest
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.labelling.review.queue import answer, next_seeds
from herbx_protocol.packets import crop_packets, tray_packets
from herbx_protocol.trays import ModelRef
from herbx_store.packs import read_place, write_pack
from herbx_store.snapshots import Example, Snapshot
from herbx_store.store import Store
from herbx_trainer.recipe import Recipe
from herbx_trainer.training import train
from herbx_vision.evaluate.labelled_folders import whole_seeds
from herbx_vision.model.bundle import Bundle
from herbx_vision.model.inference import Model
from herbx_vision.photo.cutouts import decode_cutout, encode_cutout
from herbx_vision.photo.files import find_photos
from herbx_vision.photo.reading import read_photo
from herbx_vision.synthetic.camera import SimulatedCamera
from tests.support import records
from tests.support.cloud import admit

LABELS, RUNS, HOME_SEEDS, FIELD_SEEDS, PER_TRAY = 30, 3, 160, 640, 20
SITE = SimulatedCamera(
    (1.2, 0.95, 0.6), gamma=1.4, blur_px=1.3, noise=7, jpeg_quality=45, scale=0.6
)


def read(store: Store, folder: Path, count: int, camera: SimulatedCamera | None) -> list[Example]:
    rng, examples = np.random.default_rng(0), []
    for path in random.Random(0).sample(find_photos([folder]), count):
        frame = camera.shoot(read_photo(path), rng) if camera else read_photo(path)
        if found := whole_seeds(frame):
            box, cutout = max(found, key=lambda each: each[0].width * each[0].height)
            [place] = write_pack(store.objects, [encode_cutout(cutout)])
            name, site = f"{folder.name}/{path.name}", camera and "shifted"
            about = (name, path.parent.name, "train", name, name, site)
            examples.append(Example(*about, unbiased=not camera, box=box, place=place))
    return examples


def queued(pool: Pool, model: Model, field: Sequence[Example]) -> list[Example]:
    """What an expert is shown, in pages of `LABELS`, once the site's trays are ingested."""
    device, by_id = admit(pool.store, "shifted"), {}
    ref = ModelRef(name=pool.name, sha256=model.sha256)
    for start in range(0, len(field), PER_TRAY):
        seeds = field[start : start + PER_TRAY]
        crops = [read_place(pool.store.objects, each.place) for each in seeds]
        said = model.classify([*map(decode_cutout, crops)], [each.box for each in seeds])
        tray = records.tray(start, 0, model=ref)[0].model_copy(update={"specimens": said[0]})
        packets = (*tray_packets(tray), *crop_packets(tray.id, crops))
        ingest(pool.store, [Delivery(device, packet) for packet in packets])
        by_id |= {f"{tray.id}-{position}": each for position, each in enumerate(seeds)}
    shown = []
    for _ in range(2):
        for seed in next_seeds(pool, LABELS):
            answer(pool, [seed.id], by_id[seed.id].label, "benchmark")
            shown.append(seed)
    assert len(shown) == 2 * LABELS, "the queue ran dry"
    print("queue:", {why: sum(s.why == why for s in shown) for why in {s.why for s in shown}})
    return [by_id[seed.id] for seed in shown]


def main(data: Path, folder: Path) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    store = Store.in_folder(folder)
    home = read(store, data / "train", HOME_SEEDS, None)
    field = read(store, data / "field", FIELD_SEEDS, SITE)
    offered = field[::2]
    scored = [each._replace(split="test", unbiased=True) for each in field[1::2]]
    print(f"{len(home)} home seeds, {len(offered)} to pick from, {len(scored)} to score")
    pool = Pool.declare(store, {each.label for each in home}, "kirmizi")

    def retrain(labelled: Sequence[Example], seed: int) -> Bundle:
        header = (pool.name, pool.classes, pool.authentic, False, True)
        snapshot = Snapshot(*header, sorted([*home, *labelled, *scored]), store.objects)
        return train(snapshot, Recipe.load("default"), seed, cache=folder / "features").bundle

    first = retrain([], 0)
    print(f"no labels: {first.manifest.held_out.accuracy:.1%}", flush=True)
    from_queue = queued(pool, Model.load(first, folder / "cache", threads=1), offered)
    figures: dict[tuple[str, int], list[float]] = {}
    for run in range(1, RUNS + 1):
        at_random = random.Random(run).sample(offered, 2 * LABELS)
        for count in (LABELS, 2 * LABELS):
            for name, picked in (("queue", from_queue), ("random", at_random)):
                accuracy = retrain(picked[:count], run).manifest.held_out.accuracy
                figures.setdefault((name, count), []).append(accuracy)
                spent = f"{time.process_time():.0f} s of CPU so far"
                print(f"run {run}, {name}, {count} labels: {accuracy:.1%} ({spent})", flush=True)
    for (name, count), each in figures.items():
        spread = f"{min(each):.1%} to {max(each):.1%}"
        print(f"{name}, {count} labels: {statistics.mean(each):.1%} ({spread})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
