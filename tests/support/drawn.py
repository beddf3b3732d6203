"""Plain drawn trays whose truth is exact, and which share no code with the locator's renderer."""

import cv2
import numpy as np

from herbx_vision.synthetic.camera import SimulatedCamera

BROWN = (150, 95, 55)


def blank(colour, width=900, height=600):
    return np.full((height, width, 3), colour, np.uint8)


def lay_seed(frame, centre, radii=(60, 42), turn=0, colour=BROWN):
    """Draw an ellipse that darkens towards its edge, and return its frame-sized mask."""
    for size in np.linspace(1, 0.1, 16):
        shade = [level * (0.6 + 0.4 * (1 - size**2) ** 0.5) for level in colour]
        cv2.ellipse(frame, (centre, [2 * radius * size for radius in radii], turn), shade, -1)
    mask = np.zeros(frame.shape[:2], np.uint8)
    cv2.ellipse(mask, (centre, [2 * radius for radius in radii], turn), 1, -1)
    return mask.view(bool)


def shot(frame, **camera):
    return SimulatedCamera(**camera).shoot(frame, np.random.default_rng(0))
