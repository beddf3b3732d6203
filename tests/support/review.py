"""Trays that a model has judged, sent through the real ingest."""

import zlib

import numpy as np

from herbx_cloud.ingest.storing import Delivery, ingest
from herbx_protocol.packets import crop_packets, tray_packets
from herbx_protocol.verdicts import Prediction
from herbx_vision.photo.cutouts import Cutout, encode_cutout
from tests.support import records

MODEL = records.MODEL.model_copy(update={"name": "real"})
_CROP = encode_cutout(Cutout(np.zeros((8, 8, 3), np.uint8), np.full((8, 8), 255, np.uint8)))


def said(confidence=0.99, reason=None, label="real"):
    verdict = "refer" if reason else "authentic" if label == "real" else "counterfeit"
    fields = {"box": (0, 0, 8, 8), "label": label, "probabilities": {label: confidence}}
    return Prediction(**fields, verdict=verdict, reason=reason)


def said_of(claim, reason=None, **shares):
    """What a library says of a piece under a claim."""
    label = max(shares, key=shares.get)
    verdict = "refer" if reason else "authentic" if label == claim else "counterfeit"
    fields = {"box": (0, 0, 8, 8), "label": label, "probabilities": shares}
    return Prediction(**fields, verdict=verdict, reason=reason)


def send_tray(store, device, key, seeds, crops=None, **changes):
    """Returns the seeds' ids, which `key` decides, and with them the audit sample."""
    tray = records.tray(zlib.crc32(str(key).encode()), 0, **{"model": MODEL} | changes)[0]
    packets = [*tray_packets(tray.model_copy(update={"specimens": tuple(seeds)}))]
    packets += crop_packets(tray.id, [_CROP] * len(seeds) if crops is None else crops)
    ingest(store, [Delivery(device, each) for each in packets])
    return [f"{tray.id}-{position}" for position in range(len(seeds))]
