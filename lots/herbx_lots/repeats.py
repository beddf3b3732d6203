"""Recognise a tray that was captured before, though nudged, turned, resized or re-exposed.

Most seeds must lie in the same pattern and look the same, so a tray with wells can be refilled.
Seeds that were stirred, or poured again, cannot be told from new ones.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from herbx_protocol.verdicts import Box
from herbx_vision.photo.cutouts import Cutout, resize, window

_SIDE_PX = 48
_ANGLES, _RINGS = 64, 8
_PROBES = 24
_MATCHED_SHARE = 0.7
_PLACE_TOLERANCE = 0.3
"""In radii of gyration, which for a round seed is a tenth of its width."""
_LOOK_TOLERANCE = 0.08
_LONE_LOOK_TOLERANCE = 0.025
"""With under three seeds there is no pattern, and their looks alone must decide."""

_HARMONICS = 4
_SHORTLIST = 3
_BLOCK_ROWS = 256
"""A larger product wakes BLAS's threads, which then spin and slow the next tray's model."""

SEED_PRINT = np.dtype(
    [
        ("at", "<c8"),  # The centre, as x + iy.
        ("radius", "<f4"),
        ("look", "u1", (_ANGLES, _RINGS)),  # The greys around the centre.
        ("sketch", "<f4", _HARMONICS * _RINGS),  # What no turn or exposure changes of the look.
        ("side", "<c8"),  # From it to its second nearest seed.
        ("shape", "<f4", 4),  # What no move or zoom changes of its triangle with the two nearest.
    ]
)
Fingerprint = NDArray[np.void]
"""A `SEED_PRINT` for each seed. Stations store these, so the layout is part of their format."""


def fingerprint(boxes: Sequence[Box], cutouts: Sequence[Cutout]) -> Fingerprint:
    prints = np.zeros(len(boxes), SEED_PRINT)
    for index, (box, cutout) in enumerate(zip(boxes, cutouts, strict=True)):
        grey = np.asarray(cv2.cvtColor(cutout.rgb, cv2.COLOR_RGB2GRAY), np.uint8) & cutout.mask
        moments = cv2.moments(resize(cutout.mask, _SIDE_PX))
        area = max(moments["m00"], 1)
        x, y = moments["m10"] / area, moments["m01"] / area
        radius = max(((moments["mu20"] + moments["mu02"]) / area) ** 0.5, 1)
        smooth = cv2.GaussianBlur(resize(grey, _SIDE_PX), (0, 0), 1)
        flags = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
        look = cv2.warpPolar(smooth, (_RINGS, _ANGLES), (x, y), 1.6 * radius, flags)
        left, top, side, _ = window(box)
        scale = side / _SIDE_PX
        prints["at"][index] = complex(left, top) + scale * complex(x, y)
        prints["radius"][index], prints["look"][index] = scale * radius, look
    looks = prints["look"].astype(np.float32) + 1
    waves = np.abs(np.fft.rfft(looks, axis=1, norm="ortho")[:, :_HARMONICS])
    lengths = np.linalg.norm(looks, axis=(1, 2))[:, None]
    prints["sketch"] = waves.reshape(-1, _HARMONICS * _RINGS) / lengths
    if len(prints) >= 3:
        prints["side"], prints["shape"] = _triangles(prints)
    return prints


class SeenTrays:
    """The trays of one lot, laid out so that a new one is ranked against all at once."""

    def __init__(self, trays: Iterable[Fingerprint] = ()) -> None:
        self._trays: list[Fingerprint] = []
        self._sizes = array("q")
        # Trays with wells share their pattern, and like seeds their looks, so each gets a say.
        self._rows = {"shape": bytearray(), "sketch": bytearray()}
        for tray in trays:
            self.add(tray)

    def __len__(self) -> int:
        return len(self._trays)

    def add(self, tray: Fingerprint) -> None:
        """Of one seed or more."""
        self._trays.append(tray)
        self._sizes.append(len(tray))
        for field, rows in self._rows.items():
            rows += np.column_stack([-2 * tray[field], (tray[field] ** 2).sum(1)]).tobytes()

    def find(self, tray: Fingerprint) -> int | None:
        """The index of a tray that this one shows again. Only the likeliest are compared."""
        size, sizes = len(tray), np.array(self._sizes)
        # The smaller of two trays may be a part of the larger.
        least, most = (max(3, (size + 1) // 2), 2 * size) if size >= 3 else (size, size)
        peers = np.flatnonzero((least <= sizes) & (sizes <= most))
        if not len(peers):
            return None
        likeliest, starts = {int(peers[-1])}, np.cumsum(sizes) - sizes
        for field, rows in self._rows.items():
            ours = tray[field][_probes(tray)]
            theirs = np.frombuffer(rows, np.float32).reshape(-1, ours.shape[1] + 1)
            probes = np.pad(ours, ((0, 0), (0, 1)), constant_values=1)
            blocks = np.split(theirs, range(_BLOCK_ROWS, len(theirs), _BLOCK_ROWS))
            products = np.hstack([probes @ block.T for block in blocks])
            nearest = np.minimum.reduceat(products, starts, axis=1)[:, peers]
            gaps = np.sort(nearest + (ours**2).sum(1)[:, None], axis=0)[len(ours) // 3]
            best = gaps.argpartition(min(_SHORTLIST, len(peers) - 1))[:_SHORTLIST]
            likeliest.update(peers[best].tolist())
        return next((index for index in sorted(likeliest) if _same(tray, self._trays[index])), None)


def _probes(tray: Fingerprint) -> NDArray[np.int_]:
    return np.linspace(0, len(tray) - 1, min(len(tray), _PROBES)).astype(int)


def _same(tray: Fingerprint, other: Fingerprint) -> bool:
    if len(tray) < 3:
        return bool(_unlikeness(tray["look"], other["look"]).max() < _LONE_LOOK_TOLERANCE)
    if len(tray) > len(other):
        tray, other = other, tray
    probes = _probes(tray)
    for turn, shift in _moves(tray, probes, other):
        gaps = np.abs((tray["at"][probes] * turn + shift)[:, None] - other["at"])
        nearest = other[gaps.argmin(axis=1)]
        placed = gaps.min(axis=1) < _PLACE_TOLERANCE * nearest["radius"]
        if placed.mean() >= _MATCHED_SHARE:
            steps = round(float(np.angle(turn)) / (2 * np.pi) * _ANGLES)
            unlike = _unlikeness(np.roll(tray["look"][probes], steps, axis=1), nearest["look"])
            if (placed & (unlike < _LOOK_TOLERANCE)).mean() >= _MATCHED_SHARE:
                return True
    return False


def _moves(
    tray: Fingerprint, probes: NDArray[np.int_], other: Fingerprint
) -> Iterator[tuple[complex, complex]]:
    """Likely maps z → turn × z + shift: none, then those that lay like triangles on each other."""
    yield 1, 0
    shapes, other_shapes = (each["shape"].copy().view(np.complex64) for each in (tray, other))
    gaps = np.abs(shapes[probes, None] - other_shapes).sum(axis=2)
    for best in gaps.min(axis=1).argsort()[:4]:
        mine, theirs = probes[best], gaps[best].argmin()
        turn = other["side"][theirs] / tray["side"][mine]
        # One triangle is too small to aim by, so refit on the seeds that it nearly places.
        source, target = tray["at"][probes] - tray["at"][mine], other["at"] - other["at"][theirs]
        for _ in range(2):
            misses = np.abs((source * turn)[:, None] - target)
            near = misses.min(axis=1) < 3 * _PLACE_TOLERANCE * other["radius"][theirs]
            if (spread := np.vdot(source[near], source[near]).real) > 0:
                turn = np.vdot(source[near], target[misses.argmin(axis=1)[near]]) / spread
        yield turn, other["at"][theirs] - turn * tray["at"][mine]


def _triangles(tray: Fingerprint) -> tuple[NDArray[np.complex64], NDArray[np.float32]]:
    points = np.stack([tray["at"].real, tray["at"].imag], axis=1)
    _, nearest = cv2.batchDistance(points, points, cv2.CV_32F, normType=cv2.NORM_L2SQR, K=3)
    short, long = tray["at"][np.asarray(nearest, int).T[1:]] - tray["at"] + 1e-3
    shapes = np.stack([short / long, 4 * tray["radius"] / np.abs(long)], axis=1)
    return long, shapes.astype(np.complex64).view(np.float32)


def _unlikeness(looks: NDArray[np.uint8], others: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The sine of the angle between looks, which exposure does not change."""
    ours, theirs = looks.astype(np.float32) + 1, others.astype(np.float32) + 1
    dot = "...ij,...ij->..."
    lengths = np.einsum(dot, ours, ours) * np.einsum(dot, theirs, theirs)
    return np.asarray(np.sqrt(np.abs(1 - np.einsum(dot, ours, theirs) ** 2 / lengths)))
