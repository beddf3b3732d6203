"""Recognises a seed's picture after it was saved again, resized, turned or mirrored. No I/O.

A fingerprint is the seed's fine texture, sampled on rings about its centre. Turning the seed only
shifts the rings, so their spectra find candidates and a circular correlation confirms them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from herbx_vision.arrays import Floats
from herbx_vision.cutouts import Cutout, resize

SEEDS_PER_PHOTO = 5
MIN_CORRELATION = 0.87

_SIDE_PX = 64
_RINGS, _ANGLES = 8, 64
_HARMONICS = 16
_MIN_CANDIDATES, _MAX_CANDIDATES = 3, 16
_BLOCK_CELLS = 2**23
_FLAT_LEVELS = 0.3
"""Texture fainter than this many grey levels tells no seed from another."""

_TURNS = np.arange(_ANGLES) * (2 * np.pi / _ANGLES)
_RADII = np.linspace(0.2, 0.95, _RINGS)[:, None]


def fingerprint(cutout: Cutout) -> bytes:
    grey = cv2.cvtColor(resize(cutout.rgb, _SIDE_PX), cv2.COLOR_RGB2GRAY).astype(np.float32)
    mask = resize(cutout.mask, _SIDE_PX)
    # The outline is left out: seeds of one kind share it.
    inside = (cv2.erode(mask, np.ones((5, 5), np.uint8)) > 127).astype(np.float32)

    def smooth(image: Floats, sigma: float) -> Floats:
        weight = cv2.GaussianBlur(inside, (0, 0), sigma) + 1e-3
        return np.asarray(cv2.GaussianBlur(image * inside, (0, 0), sigma) / weight, np.float32)

    texture = smooth(grey - smooth(grey, 2), 1)
    # Evening out the contrast keeps one crack or highlight from deciding the match.
    contrast = smooth(np.abs(texture), 3)
    texture *= inside * (contrast > _FLAT_LEVELS) / (contrast + 1)
    moments = cv2.moments(mask)
    mass = max(moments["m00"], 1)
    radii = _RADII * np.sqrt(mass / 255 / np.pi)
    x = (moments["m10"] / mass + radii * np.cos(_TURNS)).astype(np.float32)
    y = (moments["m01"] / mass + radii * np.sin(_TURNS)).astype(np.float32)
    rings = cv2.remap(texture, x, y, cv2.INTER_LINEAR) * np.sqrt(_RADII)
    return bytes((rings * 40).round().clip(-127, 127).astype(np.int8))


def photo_fingerprints(cutouts: Sequence[Cutout]) -> bytes:
    """Those of the largest few seeds, which are the same ones however the photo is turned."""
    by_size = sorted(cutouts, key=lambda cutout: -np.count_nonzero(cutout.mask))
    return b"".join(map(fingerprint, by_size[:SEEDS_PER_PHOTO]))


def duplicate_pairs(photos: Sequence[bytes], first_new: int) -> Iterator[tuple[int, int]]:
    """The indices of photos of the same seeds, the later first and at least `first_new`."""
    counts = [len(photo) // (_RINGS * _ANGLES) for photo in photos]
    owner = np.repeat(np.arange(len(photos)), counts)
    rings = np.frombuffer(b"".join(photos), np.int8).reshape(-1, _RINGS, _ANGLES)
    spectra = np.empty((len(rings), _RINGS * _HARMONICS), np.float32)
    for start in range(0, len(rings), 1024):
        spectra[start : start + 1024] = _turn_free(rings[start : start + 1024])

    matches: Counter[tuple[int, int]] = Counter()
    step = max(1, min(1024, _BLOCK_CELLS // max(1, len(rings))))
    for start in range(sum(counts[:first_new]), len(rings), step):
        seeds = np.arange(start, min(start + step, len(rings)))
        likeness = spectra[seeds] @ spectra[: seeds[-1] + 1].T
        likeness[:, start:][seeds >= seeds[:, None]] = -np.inf  # Each seed looks only back.
        found: set[tuple[int, int]] = set()
        for tried in range(1, min(_MAX_CANDIDATES + 1, len(rings))):
            nearest = likeness.argmax(axis=1)
            likeness[seeds - start, nearest] = -np.inf
            same = correlation(rings[seeds], rings[nearest]) >= MIN_CORRELATION
            found.update(zip(seeds[same].tolist(), owner[nearest[same]].tolist(), strict=True))
            if tried >= _MIN_CANDIDATES and not same.any():
                break
        matches.update((int(owner[seed]), other) for seed, other in found)
    for (photo, other), seeds_alike in matches.items():
        if photo > other and 2 * seeds_alike >= min(counts[photo], counts[other]):
            yield photo, other


def correlation(rings: NDArray[np.int8], others: NDArray[np.int8]) -> Floats:
    """For each pair, the best correlation over every turn, mirrored or not. At most 1."""
    one, other = _spectra(rings), _spectra(others)
    products = np.stack([(one * other.conj()).sum(axis=1), (one * other).sum(axis=1)])
    turns = np.fft.irfft(products, 4 * _ANGLES) * 4
    return np.asarray(turns.max(axis=(0, 2)), np.float32)


def _spectra(rings: NDArray[np.int8]) -> NDArray[np.complex64]:
    # A ring's mean is dropped: it says only that the seed is round and lit from above.
    centred = rings - rings.mean(axis=2, keepdims=True, dtype=np.float32)
    norms = np.linalg.norm(centred, axis=(1, 2), keepdims=True)
    return np.asarray(np.fft.rfft(centred / np.maximum(norms, 1e-6)), np.complex64)


def _turn_free(rings: NDArray[np.int8]) -> Floats:
    strengths = np.abs(_spectra(rings)[:, :, 1 : _HARMONICS + 1]).reshape(len(rings), -1)
    return np.asarray(strengths / np.maximum(np.linalg.norm(strengths, axis=1), 1e-6)[:, None])
