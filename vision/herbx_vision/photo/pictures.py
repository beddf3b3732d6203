"""Pixels as a file for people to look at."""

from typing import Literal

import cv2

from herbx_vision.arrays import Pixels


def encode_picture(rgb: Pixels, suffix: Literal[".jpg", ".png"]) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, 82] if suffix == ".jpg" else []
    return cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].tobytes()
