"""A specimen apart from its frame: what is uploaded, labelled, trained on and classified.

Stations and the trainer both go frame → `cut` → `inputs.to_input`, so a model is trained on just
what it will be shown. A stored cutout is an ordinary JPEG, with its scale and mask in its comment.
"""

import io
import struct
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from herbx_base.errors import RefusedError
from herbx_protocol.verdicts import Box
from herbx_vision.arrays import Pixels
from herbx_vision.photo.specimens import Specimen

MAX_SIDE_PX = 256
WINDOW_SCALE = 1.1
"""A cutout's side over its specimen's longer side."""
_JPEG_QUALITY = 92
_SCALE = struct.Struct(">f")


@dataclass(frozen=True, eq=False)
class Cutout:
    """The square `window` around a specimen, at most `MAX_SIDE_PX` wide, background and all."""

    rgb: Pixels
    mask: Pixels
    """(side, side): 255 on the specimen and 0 off it."""
    scale: float = 1.0
    """Pixels of the frame to one of the cutout."""


def window(box: Box) -> Box:
    """The part of the frame that a box's cutout and heatmap cover. It may overhang the frame."""
    side = round(max(box.width, box.height) * WINDOW_SCALE) + 2
    return Box(box.x - (side - box.width) // 2, box.y - (side - box.height) // 2, side, side)


def cut(frame_rgb: Pixels, specimen: Specimen) -> Cutout:
    box, (x, y, side, _) = specimen.box, window(specimen.box)
    rgb = frame_rgb[max(y, 0) : y + side, max(x, 0) : x + side]
    if rgb.shape[:2] != (side, side) or side <= MAX_SIDE_PX:  # A view would keep the frame alive.
        seen, rgb = rgb, np.zeros((side, side, 3), np.uint8)
        rgb[max(-y, 0) :, max(-x, 0) :][: seen.shape[0], : seen.shape[1]] = seen
    mask = np.zeros((side, side), np.uint8)
    mask[box.y - y :, box.x - x :][: box.height, : box.width] = specimen.mask * np.uint8(255)
    if side > MAX_SIDE_PX:
        rgb = resize(rgb, MAX_SIDE_PX)
        mask = (resize(mask, MAX_SIDE_PX) > 127) * np.uint8(255)
    return Cutout(rgb, mask, side / len(rgb))


def paste(cutout: Cutout, under_rgb: Pixels) -> None:
    """Lay the specimen over a square of the cutout's size, in place, with a lens's soft edge."""
    alpha = cv2.GaussianBlur(cutout.mask, (0, 0), 0.7)[..., None] / np.float32(255)
    under_rgb[:] = alpha * cutout.rgb + (1 - alpha) * under_rgb


def resize(square: Pixels, side_px: int) -> Pixels:
    while len(square) >= 2 * side_px:
        square = halved(square)
    return np.asarray(cv2.resize(square, (side_px, side_px)), np.uint8)


def halved(image: Pixels) -> Pixels:
    """Bilinear sampling aliases beyond a halving, and exact halvings are OpenCV's fast path."""
    height, width = image.shape[0] // 2, image.shape[1] // 2
    even = image[: 2 * height, : 2 * width]
    return np.asarray(cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def encode_cutout(cutout: Cutout) -> bytes:
    _, mask_png = cv2.imencode(".png", cutout.mask, [cv2.IMWRITE_PNG_BILEVEL, 1])
    jpeg = io.BytesIO()
    comment = _SCALE.pack(cutout.scale) + mask_png.tobytes()
    Image.fromarray(cutout.rgb).save(jpeg, "JPEG", quality=_JPEG_QUALITY, comment=comment)
    return jpeg.getvalue()


def decode_cutout(content: bytes) -> Cutout:
    """Raises `RefusedError` for anything that `encode_cutout` could not have written."""
    try:
        image = Image.open(io.BytesIO(content), formats=["JPEG"])
        mask = Image.open(io.BytesIO(image.info["comment"][_SCALE.size :]), formats=["PNG"])
        (scale,) = _SCALE.unpack_from(image.info["comment"])
        if not 0 < scale < 1000:
            raise ValueError(f"scale {scale}")
        if not image.width == image.height == mask.width == mask.height <= MAX_SIDE_PX:
            raise ValueError(f"image {image.size} and mask {mask.size}")
        return Cutout(np.asarray(image.convert("RGB")), np.asarray(mask.convert("L")), scale)
    except (OSError, KeyError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RefusedError("crop-damaged", cause=error) from error
