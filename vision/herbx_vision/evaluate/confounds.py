"""Classes that can be told apart by how they were photographed. It needs no model.

A backdrop or a camera belongs to a photo, so each photo counts once, and is classed by the other
photos that are most like it. A class is named only if that works well, and better than it does for
any class and cue in nearly all shuffles of the labels, so many classes name none by chance.
A class with too few photos for that is named only for a backdrop that is plainly its own.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from herbx_base.phrases import Phrase, phrase, some_of
from herbx_base.threads import across_cores
from herbx_vision.arrays import Mask
from herbx_vision.photo.cutouts import Cutout

Cue = Literal["backdrop", "site", "noise", "sharpness"]
Source = tuple[str, str | None]
"""A piece's photo (with its duplicates), and its site or whatever else stands for its camera."""

_NEAREST = 3
_MIN_ACCURACY = 0.8
_SHUFFLES, _RISK = 400, 0.02
_PIECES_A_PHOTO = 5
_ANOTHER_CLOTH = 60
"""A distance in RGB levels that no change of exposure between two shots of one tray explains."""
_SLACK = np.array([4, 4, 4, 0.12, 0.03])
"""Of red, green, blue, log noise and log sharpness: a smaller difference tells nothing."""
_CUES: dict[Cue, Phrase] = {
    "backdrop": phrase("audit-cue-backdrop"),
    "site": phrase("audit-cue-site"),
    "noise": phrase("audit-cue-noise"),
    "sharpness": phrase("audit-cue-sharpness"),
}


class Sample(NamedTuple):
    """Labelled pieces, with where each came from."""

    cutouts: Sequence[Cutout]
    truths: Sequence[str]
    sources: Sequence[Source]


class Confound(NamedTuple):
    cue: Cue
    classes: tuple[str, ...]
    accuracy: float
    """The lowest of those classes': the mean of its own photos' and the other photos'."""

    @property
    def said(self) -> Phrase:
        cue, classes = _CUES[self.cue], some_of(self.classes)
        return phrase("audit-confound", cue=cue, classes=classes, accuracy=self.accuracy)


def find_confounds(sample: Sample) -> list[Confound]:
    """At most one for each cue."""
    pieces = defaultdict[tuple[Source, str], list[Cutout]](list)
    for cutout, truth, source in zip(*sample, strict=True):
        pieces[source, truth].append(cutout)
    classes, members = np.unique([truth for _, truth in pieces], return_inverse=True)
    if len(classes) < 2:
        return []
    some = [each[:_PIECES_A_PHOTO] for each in pieces.values()]
    looks = np.array(across_cores(lambda of: np.median([*map(_look, of)], axis=0), some))
    told: dict[Cue, dict[int, float]] = {cue: {} for cue in _CUES}
    told["backdrop"] = dict.fromkeys(_on_their_own_cloth(looks[:, :3], members), 1.0)
    if len({photo for (photo, _), _ in pieces}) > _NEAREST:
        rng = np.random.default_rng(0)
        nearest = _nearest([source for source, _ in pieces], looks, rng)
        every = np.stack(list(nearest.values()))
        by_chance = [_huddling(every, rng.permutation(members)).max() for _ in range(_SHUFFLES)]
        beyond_chance = _huddling(every, members) > np.quantile(by_chance, 1 - _RISK)
        for (cue, near), supported in zip(nearest.items(), beyond_chance, strict=True):
            for at in np.flatnonzero(supported).tolist():
                if (share := _accuracy(near, members == at)) >= _MIN_ACCURACY:
                    told[cue][at] = share
    return [
        Confound(cue, tuple(str(classes[at]) for at in sorted(shares)), min(shares.values()))
        for cue, shares in told.items()
        if shares
    ]


def _on_their_own_cloth(colours: NDArray[np.float64], members: NDArray[np.intp]) -> list[int]:
    """The classes whose few photos are far nearer to each other than to any other class's."""
    found = []
    for at in np.flatnonzero(np.bincount(members) <= _NEAREST + 1).tolist():
        own = members == at
        gaps = np.linalg.norm(colours[own, None] - colours, axis=2)
        if gaps[:, ~own].min() > max(_ANOTHER_CLOTH, 2 * gaps[:, own].max()):
            found.append(at)
    return found


def _nearest(
    sources: Sequence[Source], looks: NDArray[np.float64], rng: np.random.Generator
) -> dict[Cue, NDArray[np.intp]]:
    """For each photo, the most alike of the others. Chance breaks ties, never their order."""
    looks = looks + rng.normal(size=looks.shape) * _SLACK
    squares = [np.subtract.outer(each, each) ** 2 for each in looks.T.astype(np.float32)]
    photos, sites = (
        np.unique([str(each) for each in names], return_inverse=True)[1]
        for names in zip(*sources, strict=True)
    )
    same_photo = photos[:, None] == photos
    gaps: dict[Cue, NDArray[np.floating]] = {
        "backdrop": squares[0] + squares[1] + squares[2],
        "site": (sites[:, None] != sites) + rng.random(same_photo.shape),
        "noise": squares[3],
        "sharpness": squares[4],
    }
    return {
        cue: np.where(same_photo, np.inf, each).argpartition(_NEAREST - 1)[:, :_NEAREST]
        for cue, each in gaps.items()
    }


def _look(cutout: Cutout) -> list[float]:
    """What `_SLACK` lists. None is read from the piece's surface, which belongs to its herb."""
    grey = cv2.cvtColor(cutout.rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    soft, square = cv2.GaussianBlur(grey, (0, 0), 2), np.ones((7, 7), np.uint8)
    reach = cv2.dilate(cutout.mask, square)
    backdrop, outline = _some(reach == 0), _some(reach > cv2.erode(cutout.mask, square))
    if not len(backdrop[0]) or not len(outline[0]):
        return [0] * len(_SLACK)
    grain = np.abs(grey[backdrop] - cv2.blur(grey, (3, 3))[backdrop])
    crisp, blurred = (
        np.hypot(*(cv2.Sobel(each, -1, *way)[outline] for way in ((1, 0), (0, 1))))
        for each in (grey, soft)
    )
    sharpness = (np.quantile(crisp, 0.9) + 1) / (np.quantile(blurred, 0.9) + 1)
    colour = np.median(cutout.rgb[backdrop], axis=0)
    return [*colour, np.log(np.median(grain) + 0.5), np.log(sharpness)]


def _some(mask: Mask) -> tuple[NDArray[np.intp], ...]:
    """The rows and columns of up to about a thousand of its pixels."""
    places = np.flatnonzero(mask)
    return np.unravel_index(places[:: 1 + len(places) // 1000], mask.shape)


def _huddling(nearest: NDArray[np.intp], members: NDArray[np.intp]) -> NDArray[np.float64]:
    """(cues, classes): how much more often than by chance a photo's nearest are of its class."""
    sizes = np.bincount(members)
    alike = (members[nearest] == members[:, None]).sum(axis=2)
    counted = np.array([np.bincount(members, each) for each in alike])
    chance = (sizes - 1) / (len(members) - 1)
    expected = sizes * _NEAREST * chance
    return np.asarray((counted - expected) / np.sqrt(expected * (1 - chance) + 1))


def _accuracy(nearest: NDArray[np.intp], own: NDArray[np.bool_]) -> float:
    voted = own[nearest].mean(axis=1) > 0.5
    return float(voted[own].mean() + (~voted[~own]).mean()) / 2
