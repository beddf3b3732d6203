"""Find every object in a frame, whatever the tray, the light and the scale, with no settings."""

import math
from collections.abc import Iterable

import numpy as np

from herbx_protocol.verdicts import Box, Reason
from herbx_vision.arrays import Mask, Pixels
from herbx_vision.locator.finder import find
from herbx_vision.locator.networks import Pyramid
from herbx_vision.locator.outliner import outline
from herbx_vision.specimens import Specimen

_CUT_CHORD = 0.4
"""Of a specimen's mean width. A shorter chord takes under 1% off a round seed: it only grazes."""


def locate(frame_rgb: Pixels) -> list[Specimen]:
    """The frame's specimens in reading order. Thread-safe."""
    frame = Pyramid(frame_rgb)
    return in_reading_order(
        Specimen(box, mask, doubt_about(frame_rgb, box, mask, sighting.entangled))
        for sighting, box, mask in outline(frame, find(frame))
    )


def doubt_about(frame_rgb: Pixels, box: Box, mask: Mask, entangled: bool) -> Reason | None:
    height, width = frame_rgb.shape[:2]
    gaps = (box.y, height - box.y - box.height, box.x, width - box.x - box.width)
    if min(gaps) == 0:
        sides = (mask[0], mask[-1], mask[:, 0], mask[:, -1])
        chord = max(
            np.count_nonzero(side) for side, gap in zip(sides, gaps, strict=True) if not gap
        )
        if chord > _CUT_CHORD * np.count_nonzero(mask) / math.hypot(box.width, box.height) * 1.8:
            return "cut-off"
    return "not-separable" if entangled else None


def in_reading_order(specimens: Iterable[Specimen]) -> list[Specimen]:
    """Row by row. A row holds the specimens whose middles are level with its topmost one."""
    rows: list[list[Specimen]] = []
    for specimen in sorted(specimens, key=lambda one: (one.box.y + one.box.height / 2, one.box.x)):
        middle = specimen.box.y + specimen.box.height / 2
        if not rows or middle > rows[-1][0].box.y + rows[-1][0].box.height:
            rows.append([])
        rows[-1].append(specimen)
    return [specimen for row in rows for specimen in sorted(row, key=lambda one: one.box.x)]
