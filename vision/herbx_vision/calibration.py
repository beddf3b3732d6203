"""What a station can learn of its own optics: uneven light, colour cast and scale.

None of it is needed to find or classify seeds. It holds only while the camera, its exposure and
the light stay as they were.
"""

import math

import cv2
import numpy as np
from pydantic import PositiveFloat, PositiveInt

from herbx_base.errors import RefusedError
from herbx_protocol.message import Message
from herbx_protocol.verdicts import Box
from herbx_vision.arrays import Floats, Pixels
from herbx_vision.locate.locator import locate
from herbx_vision.photo.cutouts import Cutout, window
from herbx_vision.photo.quality import check_frame

_GRID = 96
_EVEN_LIGHT = (1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
_PALE_LEVEL = 80
"""A darker tray shows its own sheen more than it shows the light."""


class Calibration(Message):
    width: PositiveInt
    height: PositiveInt
    light: tuple[float, float, float, float, float, float] = _EVEN_LIGHT
    """Relative brightness: the weights of 1, x, y, x², xy and y², with x and y in -1..1."""
    white_balance: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1.0, 1.0, 1.0)
    """The gains on red, green and blue that make the card's grey neutral."""
    mm_per_px: PositiveFloat | None = None

    def fits(self, frame_rgb: Pixels) -> bool:
        return frame_rgb.shape[:2] == (self.height, self.width)

    def correct(self, frame_rgb: Pixels) -> Pixels:
        """The frame under even, neutral light. Raises `RefusedError` unless it `fits`."""
        self._require_fit(frame_rgb)
        light = (_terms() @ self.light).clip(0.55, 2)[..., None]
        gains = np.rint(128 * np.array(self.white_balance) / light).clip(0, 255).astype(np.uint8)
        field = cv2.resize(gains, (self.width, self.height))
        corrected = cv2.multiply(frame_rgb, field, scale=1 / 128)
        # What the sensor clipped has no known colour, and the frame check must still see it.
        return np.asarray(cv2.max(corrected, cv2.threshold(frame_rgb, 253, 255, 0)[1]), np.uint8)

    def _require_fit(self, frame_rgb: Pixels) -> None:
        if not self.fits(frame_rgb):
            raise RefusedError(
                "calibration-size-differs",
                frame=f"{frame_rgb.shape[1]} × {frame_rgb.shape[0]}",
                calibrated=f"{self.width} × {self.height}",
            )


def calibrate(
    empty_tray_rgb: Pixels,
    *,
    card_rgb: Pixels | None = None,
    disc_rgb: Pixels | None = None,
    disc_mm: float | None = None,
) -> Calibration:
    """From frames of the empty tray, of a grey or colour card on it, and of one coin or disc.

    Raises `RefusedError`, with advice, if a frame does not show what it should.
    """
    if found := locate(empty_tray_rgb):
        raise RefusedError("calibration-tray-not-empty", count=len(found))
    height, width = empty_tray_rgb.shape[:2]
    empty = _coarse(empty_tray_rgb)
    calibration = Calibration(width=width, height=height, light=_light(empty))
    measured: dict[str, object] = {}
    if card_rgb is not None:
        calibration._require_fit(card_rgb)
        measured["white_balance"] = _white_balance(_coarse(card_rgb), empty)
    if disc_rgb is not None or disc_mm is not None:
        if disc_rgb is None or disc_mm is None or not 0 < disc_mm < math.inf:
            raise RefusedError("calibration-scale-incomplete")
        calibration._require_fit(disc_rgb)
        measured["mm_per_px"] = disc_mm / _diameter_px(disc_rgb)
    return Calibration.model_validate(calibration.model_dump() | measured)


def size_mm(cutout: Cutout, box: Box, mm_per_px: float) -> tuple[float, float]:
    """A specimen's length and width, along its own axes."""
    points = np.argwhere(cutout.mask)
    _, axes = np.linalg.eigh(np.cov(points.T, bias=True))
    extents_px = (np.ptp(points @ axes, axis=0) + 1) * window(box).width / len(cutout.mask)
    return float(extents_px.max() * mm_per_px), float(extents_px.min() * mm_per_px)


def _coarse(frame_rgb: Pixels) -> Floats:
    return cv2.resize(frame_rgb, (_GRID, _GRID), interpolation=cv2.INTER_AREA).astype(np.float32)


def _terms() -> np.ndarray:
    x, y = np.meshgrid(*[np.linspace(-1, 1, _GRID)] * 2)
    return np.dstack([np.ones_like(x), x, y, x * x, x * y, y * y])


def _light(empty: Floats) -> tuple[float, ...]:
    terms, levels = _terms().reshape(_GRID**2, -1), empty.mean(axis=2).ravel()
    if (typical := np.median(levels)) < _PALE_LEVEL:
        return _EVEN_LIGHT
    misfit = np.abs(levels - typical)
    for _ in range(8):  # Fitted to the cells that agree with it, which leaves out a rim.
        agreeing = misfit <= np.quantile(misfit, 0.6)
        weights = np.linalg.lstsq(terms[agreeing], levels[agreeing])[0]
        misfit = np.abs(levels - terms @ weights)
    return tuple((weights / typical).tolist())


def _white_balance(card: Floats, empty: Floats) -> tuple[float, ...]:
    """A card's greys all have the light's tint, while each of its colours has another."""
    on_card = np.abs(card - empty).max(axis=2) > 12
    colours = card[on_card & (card.min(axis=2) > 40) & (card.max(axis=2) < 250)]
    tints = np.log(colours[:, ::2] / colours[:, 1:2])
    tints = tints[np.abs(tints).max(axis=1) < 0.45]
    if len(tints) < 20:
        raise RefusedError("calibration-no-card")
    tried = tints[:: len(tints) // 200 + 1]
    alike = np.abs(tried[:, None] - tints).max(axis=2) < 0.03
    red, blue = np.exp(-np.median(tints[alike[alike.sum(axis=1).argmax()]], axis=0))
    return float(red), 1.0, float(blue)


def _diameter_px(disc_rgb: Pixels) -> float:
    found = locate(disc_rgb)
    check_frame(disc_rgb, found)
    if len(found) != 1 or found[0].doubt:
        raise RefusedError("calibration-not-one-disc", count=len(found))
    points = np.argwhere(found[0].mask)
    narrow, wide = np.sqrt(np.linalg.eigvalsh(np.cov(points.T)))
    if narrow < 0.94 * wide:
        raise RefusedError("calibration-disc-not-round")
    return 2 * math.sqrt(len(points) / math.pi)
