"""The seeds that a study scores. One that the locator loses stays in its set, and counts wrong."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_base.progress import Progress
from herbx_base.threads import in_threads
from herbx_protocol.verdicts import Box, Reason
from herbx_vision.arrays import Pixels
from herbx_vision.evaluate.labelled_folders import LabelledPhoto, read_seeds
from herbx_vision.locate.locator import locate
from herbx_vision.photo.cutouts import cut, encode_cutout
from herbx_vision.photo.quality import FrameRefusedError, check_frame
from herbx_vision.photo.reading import read_photo
from herbx_vision.synthetic.camera import SimulatedCamera

INTERNAL = "internal"
_MIN_OVERLAP = 0.5


class StudySeed(NamedTuple):
    key: str
    """The hash of its crop as photographed, which it keeps through every camera."""
    photo: str
    label: str
    box: Box = Box(0, 0, 0, 0)
    crop: bytes = b""
    """Empty if the seed was lost."""
    doubt: Reason | None = None


@dataclass(frozen=True, eq=False)
class SeedSet:
    origin: str
    """`internal`, or an external folder's name."""
    seeds: Sequence[StudySeed]
    scale: float | None = None
    """Set if the photos went through the simulated camera."""

    @property
    def kind(self) -> Literal["internal", "external", "simulated"]:
        return "simulated" if self.scale else "internal" if self.origin == INTERNAL else "external"

    @property
    def name(self) -> str:
        return f"{self.origin}, simulated camera at {self.scale:.0%}" if self.scale else self.origin

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for seed in self.seeds:
            digest.update(f"{seed.key} {seed.label} {seed.doubt}".encode() + seed.crop)
        return digest.hexdigest()

    @cached_property
    def labels(self) -> NDArray[np.str_]:
        return np.array([seed.label for seed in self.seeds], np.str_)

    @cached_property
    def areas(self) -> NDArray[np.float64]:
        """Of the boxes, in square pixels. NaN for a lost seed."""
        return np.array([seed.box.width * seed.box.height or np.nan for seed in self.seeds], float)

    def only(self, keep: Callable[[StudySeed], bool]) -> "SeedSet":
        return replace(self, seeds=list(filter(keep, self.seeds)))


def read_sets(
    origin: str,
    photos: Sequence[LabelledPhoto],
    cameras: Sequence[SimulatedCamera],
    report: Progress,
) -> tuple[list[SeedSet], list[str]]:
    """The photos as they are and then through each camera, and why any could not be read."""
    views: dict[tuple[str, str], tuple[StudySeed, ...]] = {}
    unreadable = []
    for done, (_, found) in enumerate(in_threads(partial(_read, cameras), photos), 1):
        if isinstance(found, RefusedError):
            unreadable.append(f"skipped {found}")
        else:
            for seed in zip(*found, strict=True):
                views.setdefault((seed[0].key, seed[0].label), seed)
        report(phrase("stage-reading-set", name=origin), done, len(photos))
    scales = [None, *(camera.scale for camera in cameras)]
    seeds = [views[key] for key in sorted(views)]
    sets = [SeedSet(origin, [each[at] for each in seeds], scale) for at, scale in enumerate(scales)]
    return sets, unreadable


def _read(cameras: Sequence[SimulatedCamera], photo: LabelledPhoto) -> list[list[StudySeed]]:
    name, seeds = str(photo.path), []
    for box, cutout in read_seeds(photo.path):
        crop = encode_cutout(cutout)
        seeds.append(StudySeed(hashlib.sha256(crop).hexdigest(), name, photo.label, box, crop))
    if not seeds:
        lost = StudySeed(hashlib.sha256(photo.path.read_bytes()).hexdigest(), name, photo.label)
        return [[lost]] * (1 + len(cameras))
    if not cameras:
        return [seeds]
    frame_rgb = read_photo(photo.path)
    return [seeds, *(_through(camera, frame_rgb, seeds) for camera in cameras)]


def _through(camera: SimulatedCamera, frame_rgb: Pixels, seeds: list[StudySeed]) -> list[StudySeed]:
    """Shoot the whole photo, locate afresh as a station would, and look for each seed in place."""
    shot = camera.shoot(frame_rgb, np.random.default_rng(int(seeds[0].key, 16)))
    specimens = locate(shot)
    try:
        check_frame(shot, specimens)
    except FrameRefusedError:
        specimens = []
    boxes = np.array([each.box for each in specimens]).reshape(-1, 4) / camera.scale
    again = []
    for seed in seeds:
        overlaps = _overlaps(np.array(seed.box), boxes)
        if overlaps.max(initial=0) > _MIN_OVERLAP:
            found = specimens[overlaps.argmax()]
            crop = encode_cutout(cut(shot, found))
            again.append(seed._replace(box=found.box, crop=crop, doubt=found.doubt))
        else:
            again.append(StudySeed(seed.key, seed.photo, seed.label))
    return again


def _overlaps(box: NDArray[np.int64], boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Intersection over union."""
    far = np.minimum(box[:2] + box[2:], boxes[:, :2] + boxes[:, 2:])
    shared = (far - np.maximum(box[:2], boxes[:, :2])).clip(min=0).prod(axis=1)
    return np.asarray(shared / (box[2:].prod() + boxes[:, 2:].prod(axis=1) - shared))
