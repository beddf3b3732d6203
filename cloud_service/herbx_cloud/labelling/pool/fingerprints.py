"""Recognises a seed's picture after it was saved again, resized, turned or mirrored. No I/O.

A fingerprint is the seed's fine texture, sampled on rings about its centre, and some keys made from
it. Sorting by a key tends to put a copy beside its original, so each seed meets a fixed number of
others however many there are (an LSH forest). Turning a seed only shifts its rings, so a circular
correlation confirms a copy.

Fingerprints are stored: a change to how they are made needs a migration that makes them again.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from herbx_vision.arrays import Floats
from herbx_vision.photo.cutouts import Cutout, resize

SEEDS_PER_PHOTO = 5
MIN_CORRELATION = 0.87

_SIDE_PX = 64
_RINGS, _ANGLES = 8, 64
_FLAT_LEVELS = 0.3
"""Texture fainter than this many grey levels tells no seed from another."""
_TURNS = np.arange(_ANGLES) * (2 * np.pi / _ANGLES)
_RADII = np.linspace(0.2, 0.95, _RINGS)[:, None]

_KEYS, _DIGITS, _DIRECTIONS = 32, 4, 32
_KEY_RINGS, _HARMONICS = 6, np.arange(1, 17)
"""The outer rings and the finest detail change most from copy to copy."""
_POSES = 4 * _ANGLES
_NEIGHBOURS = 16
"""On each side, in the order of each key."""
_MIN_SHARED_DIGITS = 12
"""Two different seeds share about 2 by chance, and a poor copy about 30 with its original."""
_BLOCK = 1024

_FINGERPRINT = np.dtype(
    [("rings", np.int8, (_RINGS, _ANGLES)), ("keys", np.uint8, _KEYS * _DIGITS)]
)


def photo_fingerprints(cutouts: Sequence[Cutout]) -> bytes:
    """Those of the largest few seeds, which are the same ones however the photo is turned."""
    by_size = sorted(cutouts, key=lambda cutout: -np.count_nonzero(cutout.mask))
    return b"".join(fingerprint(_rings(cutout)) for cutout in by_size[:SEEDS_PER_PHOTO])


def fingerprint(rings: NDArray[np.int8]) -> bytes:
    return np.array((rings, _keys(rings)), _FINGERPRINT).tobytes()


def duplicate_pairs(photos: Sequence[bytes], first_new: int) -> Iterator[tuple[int, int]]:
    """The indices of photos of the same seeds, the later first and at least `first_new`."""
    counts = [len(photo) // _FINGERPRINT.itemsize for photo in photos]
    owner = np.repeat(np.arange(len(photos)), counts)
    seeds = np.frombuffer(b"".join(photos), _FINGERPRINT)
    likely = _likely_pairs(np.ascontiguousarray(seeds["keys"]), sum(counts[:first_new]))
    found: set[tuple[int, int]] = set()
    for start in range(0, len(likely), _BLOCK):
        later, earlier = likely[start : start + _BLOCK].T
        same = _correlation(seeds["rings"][later], seeds["rings"][earlier]) >= MIN_CORRELATION
        found.update(zip(later[same].tolist(), owner[earlier[same]].tolist(), strict=True))
    for (photo, other), alike in Counter((int(owner[s]), other) for s, other in found).items():
        if photo > other and 2 * alike >= min(counts[photo], counts[other]):
            yield photo, other


def _rings(cutout: Cutout) -> NDArray[np.int8]:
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
    return np.asarray((rings * 40).round().clip(-127, 127), np.int8)


def _keys(rings: NDArray[np.int8]) -> NDArray[np.uint8]:
    """For each key, turn the seed to fit its pattern. A digit names the direction nearest then."""
    patterns, directions = _random_patterns()
    spectrum = _spectra(rings[None])[0, :_KEY_RINGS, 1 : len(_HARMONICS) + 1]
    # Every ring and harmonic gets a like say, or the coarse shape that seeds share would decide.
    spectrum *= np.sqrt(_HARMONICS + 3) / (np.linalg.norm(spectrum, axis=1, keepdims=True) + 1e-6)
    sides = np.stack([spectrum, spectrum.conj()])  # As it is, and mirrored.
    fits = np.einsum("srh,krh->ksh", sides, patterns)
    fits = np.fft.irfft(np.insert(fits, 0, 0, axis=2), _POSES).reshape(_KEYS, -1)
    side, turn = np.divmod(fits.argmax(axis=1), _POSES)
    turned = sides[side] * np.exp(2j * np.pi / _POSES * turn[:, None, None] * _HARMONICS)
    along = directions @ turned.astype(np.complex64).view(np.float32).reshape(_KEYS, -1, 1)
    along = along.reshape(-1, _DIRECTIONS)
    return np.asarray(np.hstack([along, -along]).argmax(axis=1), np.uint8)


@cache
def _random_patterns() -> tuple[NDArray[np.complex64], Floats]:
    draw = np.random.RandomState(0).standard_normal  # NumPy promises never to change this stream.
    patterns = draw((_KEYS, _KEY_RINGS, 2 * len(_HARMONICS))).view(complex) / (_HARMONICS + 3)
    directions = draw((_KEYS, _DIGITS * _DIRECTIONS, 2 * patterns[0].size))
    # Every seed has been turned towards the pattern, so that direction tells nothing.
    fitted = patterns.conj().view(float).reshape(_KEYS, 1, -1)
    fitted /= np.linalg.norm(fitted, axis=2, keepdims=True)
    directions -= (directions * fitted).sum(axis=2, keepdims=True) * fitted
    return patterns.astype(np.complex64), directions.astype(np.float32)


def _likely_pairs(digits: NDArray[np.uint8], first_new: int) -> NDArray[np.intp]:
    """Rows of a new seed and an earlier one that lie close by some key and share many digits."""
    steps = np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
    pairs = [np.empty((0, 2), np.intp)]
    for key in digits.view(">u4").T:
        order = np.argsort(key, kind="stable")
        new = np.flatnonzero(order >= first_new)
        for start in range(0, len(new), _BLOCK):
            places = new[start : start + _BLOCK, None]
            seeds, near = order[places], order.take(places + steps, mode="clip")
            pair = np.stack([np.broadcast_to(seeds, near.shape), near], axis=2)[near < seeds]
            shared = (digits[pair[:, 0]] == digits[pair[:, 1]]).sum(axis=1, dtype=np.uint8)
            pairs.append(pair[shared >= _MIN_SHARED_DIGITS])
    return np.unique(np.concatenate(pairs), axis=0)


def _correlation(rings: NDArray[np.int8], others: NDArray[np.int8]) -> Floats:
    """For each pair, the best correlation over every turn, mirrored or not. At most 1."""
    one, other = _spectra(rings), _spectra(others)
    products = np.stack([(one * other.conj()).sum(axis=1), (one * other).sum(axis=1)])
    turns = np.fft.irfft(products, _POSES) * (_POSES / _ANGLES)
    return np.asarray(turns.max(axis=(0, 2)), np.float32)


def _spectra(rings: NDArray[np.int8]) -> NDArray[np.complex64]:
    # A ring's mean is dropped: it says only that the seed is round and lit from above.
    centred = rings - rings.mean(axis=2, keepdims=True, dtype=np.float32)
    norms = np.linalg.norm(centred, axis=(1, 2), keepdims=True)
    return np.asarray(np.fft.rfft(centred / np.maximum(norms, 1e-6)), np.complex64)
