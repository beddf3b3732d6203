"""Find each specimen in a frame by its difference from the background's colour."""

import cv2
import numpy as np

from herbx_protocol.verdicts import Box
from herbx_vision.arrays import Pixels
from herbx_vision.specimens import Specimen


def locate(frame_rgb: Pixels) -> list[Specimen]:
    """The frame's specimens in reading order."""
    height, width = frame_rgb.shape[:2]
    rim = np.concatenate([frame_rgb[0], frame_rgb[-1], frame_rgb[:, 0], frame_rgb[:, -1]])
    background = np.median(rim, axis=0)
    difference = cv2.absdiff(cv2.blur(frame_rgb, (3, 3)), np.array([*background, 0.0])).max(axis=2)
    otsu, _ = cv2.threshold(difference, 0, 255, cv2.THRESH_OTSU)
    found = (difference > (20 if background.max() < 20 else max(otsu * 0.8, 25))).astype(np.uint8)
    outlines, _ = cv2.findContours(found, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    least = max(100, 0.1 * max(map(cv2.contourArea, outlines), default=0))
    specimens = []
    for outline in outlines:
        if cv2.contourArea(outline) >= least:
            x, y, w, h = cv2.boundingRect(outline)
            mask = np.zeros((h, w), np.uint8)
            cv2.drawContours(mask, [outline], 0, 1, cv2.FILLED, offset=(-x, -y))
            cut_off = min(x, y, width - x - w, height - y - h) == 0
            specimens.append(Specimen(Box(x, y, w, h), mask > 0, "cut-off" if cut_off else None))
    return sorted(specimens, key=lambda specimen: (specimen.box.y, specimen.box.x))
