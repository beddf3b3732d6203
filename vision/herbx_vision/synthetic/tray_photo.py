"""A tray of synthetic seeds as a station's camera would save it, for timing."""

import cv2
import numpy as np

from herbx_vision.synthetic.camera import SimulatedCamera
from herbx_vision.synthetic.seeds import Kind, render_mixed_tray

_WIDTH, _HEIGHT = 4032, 3024


def tray_jpeg(seeds: int, seed: int) -> bytes:
    """12 megapixels, however many seeds fill it."""
    rng = np.random.default_rng([seeds, seed])
    kinds: list[Kind] = ["scaly" if number % 2 else "ridged" for number in range(seeds)]
    tray = render_mixed_tray(rng, kinds, seed)
    zoom = min(_WIDTH / tray.shape[1], _HEIGHT / tray.shape[0])
    near = cv2.resize(tray, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    spare = (0, _HEIGHT - near.shape[0], 0, _WIDTH - near.shape[1])
    frame = np.asarray(cv2.copyMakeBorder(near, *spare, cv2.BORDER_REPLICATE), np.uint8)
    frame_bgr = SimulatedCamera().shoot(frame, rng)[..., ::-1]
    return cv2.imencode(".jpg", frame_bgr, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()
