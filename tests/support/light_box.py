"""A rendered station: a tray on a box's floor, laid down by hand, under a lamp that flickers."""

from dataclasses import dataclass

import cv2
import numpy as np

from herbx_protocol.verdicts import Box, Prediction
from herbx_vision.photo.conditions import measure
from herbx_vision.synthetic.camera import SimulatedCamera
from herbx_vision.synthetic.seeds import render_seed_tray

_FLOOR = (90, 92, 96)


@dataclass(frozen=True)
class LightBox:
    lamp: tuple = (1, 1, 1)
    shift: float = 0
    """Of the camera, sideways, as a share of the frame."""
    zoom: float = 1
    blur_px: float = 0.6
    rim: float = 0.06
    """How much floor the camera sees around the tray."""

    def photograph(self, rng, kind, lot, seeds=5):
        tray = render_seed_tray(rng, kind, seeds, lot)
        tray = cv2.resize(tray, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        size = np.array(tray.shape[1::-1])
        scale = self.zoom * (1 - 2 * self.rim)
        corner = size * ((1 - scale) / 2 + rng.normal((self.shift, 0), 0.002))
        placing = np.column_stack([scale * np.eye(2), corner])
        scene = cv2.warpAffine(tray, placing, size.tolist(), borderValue=_FLOOR)
        gains = np.multiply(self.lamp, rng.normal(1, 0.008))
        return SimulatedCamera(tuple(gains), blur_px=self.blur_px).shoot(scene, rng)


def conditions_of(frame, specimens, kind):
    """Measured as a station does, with every verdict right."""
    verdict = "authentic" if kind == "ridged" else "counterfeit"
    said = {"label": kind, "probabilities": {kind: 1}}
    seeds = [
        Prediction(box=Box(*s.box), verdict="refer" if s.doubt else verdict, reason=s.doubt, **said)
        for s in specimens
    ]
    return measure(frame, seeds)
