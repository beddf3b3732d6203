"""Class folders of rendered seeds, and stations' lots that reach a pool through the real ingest."""

import uuid
import zlib
from functools import cache

import numpy as np
from PIL import Image

from herbx_cloud.ingest import Delivery, ingest
from herbx_protocol.lots import Decision, LotRecord, Tally
from herbx_protocol.packets import crop_packets, lot_packet, tray_packets
from herbx_protocol.trays import ModelRef, TrayRecord
from herbx_protocol.verdicts import ErrorCounts, Prediction, VerdictCounts
from herbx_store.schema.base import now
from herbx_store.schema.devices import devices
from herbx_vision.cutouts import Cutout, encode_cutout
from herbx_vision.synthetic.seeds import render_seed_tray


@cache
def seed_photo(key, count=1):
    """The same photo for the same key, and other seeds for another."""
    rng = np.random.default_rng(zlib.crc32(key.encode()))
    return Image.fromarray(render_seed_tray(rng, "scaly", count, lot_seed=0))


def put_photo(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)
    return path


def class_folders(root, photos=5, lots=("",), classes=("real", "fake"), count=1):
    for label in classes:
        for lot in lots:
            for number in range(photos):
                image = seed_photo(f"{label}{lot}{number}", count)
                put_photo(root / label / (lot and f"{label}-{lot}") / f"{number}.jpg", image)
    return root


def station_lot(store, reference, site="Seoul", trays=1, reasons=(None,) * 4, **options):
    """Returns the lot's id, its specimens' ids, and the deliveries named in `withhold`."""
    model = ModelRef(name=options.get("model", "real"), sha256="0" * 64)
    device, lot_id = uuid.uuid4().hex, uuid.uuid4().hex
    with store.write() as connection:
        row = {"id": device, "site": site, "key_sha256": "0" * 64, "enrolled_at": now()}
        connection.execute(devices.insert().values(key_set_at=now()), row)
    decision = Decision(outcome="more", tally=Tally(), share=None, low=0, high=1)
    lot = LotRecord(
        reference=reference,
        supplier="s",
        claim="real",
        inspector="i",
        sacks=1,
        limit=0.02,
        sacks_to_sample=1,
        revision=0,
        id=lot_id,
        opened_at=now(),
        model=model,
        bundle_rates=ErrorCounts(of_authentic=VerdictCounts(), of_counterfeit=VerdictCounts()),
        decision=decision,
        unaided=decision,
    )
    packets, ids = {"lot": [lot_packet(lot)], "trays": [], "crops": []}, []
    said = {"box": (0, 0, 14, 14), "label": "real", "probabilities": {"real": 1, "fake": 0}}
    for _ in range(trays):
        tray = TrayRecord(
            sequence=0,
            backend="cpu",
            latency_ms=1,
            width=99,
            height=99,
            id=uuid.uuid4().hex,
            captured_at=now(),
            lot=lot_id,
            model=model,
            specimens=[
                Prediction(**said, verdict="refer" if reason else "authentic", reason=reason)
                for reason in reasons
            ],
        )
        rng = np.random.default_rng(int(tray.id, 16))
        mask = np.full((16, 16), 255, np.uint8)
        cutouts = [Cutout(rng.integers(0, 256, (16, 16, 3), np.uint8), mask) for _ in reasons]
        packets["trays"] += tray_packets(tray)
        packets["crops"] += crop_packets(tray.id, list(map(encode_cutout, cutouts)))
        ids += [f"{tray.id}-{position}" for position in range(len(reasons))]
    withheld = [Delivery(device, each) for each in packets.pop(options.get("withhold"), [])]
    ingest(store, [Delivery(device, each) for kind in packets.values() for each in kind])
    return lot_id, ids, withheld
