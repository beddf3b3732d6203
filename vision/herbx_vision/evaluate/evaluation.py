"""A bundle against a labelled folder, by the path that a station takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_base.progress import Progress, unwatched
from herbx_base.threads import in_threads
from herbx_protocol.lots import folded
from herbx_protocol.manifest import Scores
from herbx_protocol.verdicts import Box, Prediction
from herbx_vision.evaluate.audit import MAX_SHIFTED, Audit, audit
from herbx_vision.evaluate.labelled_folders import LabelledFolder, read_seeds
from herbx_vision.evaluate.scoring import score
from herbx_vision.model.inference import Model
from herbx_vision.photo.cutouts import Cutout

_BATCH = 32
_MAX_AUDITED = 3 * MAX_SHIFTED


class _Seed(NamedTuple):
    cutout: Cutout
    box: Box
    truth: str


@dataclass
class Evaluation:
    """A class folder that the model does not know is scored as a counterfeit."""

    model: Model
    folder: LabelledFolder
    report: Progress = unwatched
    unreadable: dict[Path, RefusedError] = field(default_factory=dict)
    """Each error names its file."""
    seedless: list[str] = field(default_factory=list)
    """Photos with no whole seed, which no score includes."""

    @property
    def unknown_classes(self) -> list[str]:
        known = set(map(folded, self.model.manifest.classes))
        return [name for name in self.folder.classes if folded(name) not in known]

    def scores(self) -> Scores:
        truths, predictions, batch = [], [], []
        for seed in self._seeds():
            truths.append(seed.truth)
            batch.append(seed)
            if len(batch) == _BATCH:
                predictions += self._predict(batch)
                batch = []
        manifest = self.model.manifest
        if not truths:
            raise RefusedError("score-has-no-seeds")
        return score(
            manifest.classes,
            manifest.claim_named(self.model.claim),
            truths,
            predictions + self._predict(batch),
        )

    def audit(self) -> Audit:
        """Of a large folder, an even random sample, so that memory is bounded."""
        rng, kept = np.random.default_rng(0), list[_Seed]()
        for seen, seed in enumerate(self._seeds()):
            if seen < _MAX_AUDITED:
                kept.append(seed)
            elif (place := rng.integers(seen + 1)) < _MAX_AUDITED:
                kept[place] = seed
        cutouts, boxes = [seed.cutout for seed in kept], [seed.box for seed in kept]
        return audit(self.model, cutouts, boxes, [seed.truth for seed in kept])

    def _predict(self, batch: list[_Seed]) -> list[Prediction]:
        cutouts, boxes = [seed.cutout for seed in batch], [seed.box for seed in batch]
        return list(self.model.classify(cutouts, boxes).predictions)

    def _seeds(self) -> Iterator[_Seed]:
        classes, photos = self.model.manifest.classes, self.folder.photos
        spelling = {folded(name): name for name in classes}
        if len(self.unknown_classes) == len(self.folder.classes):
            raise RefusedError(
                "folder-classes-unknown",
                path=self.folder.path,
                found=self.folder.classes,
                known=classes,
            )
        found = in_threads(lambda photo: read_seeds(photo.path), photos)
        for done, (photo, seeds) in enumerate(found, 1):
            if isinstance(seeds, RefusedError):
                self.unreadable[photo.path] = seeds
            elif not seeds:
                self.seedless.append(str(photo.path))
            else:
                truth = spelling.get(folded(photo.label), photo.label)
                yield from (_Seed(cutout, box, truth) for box, cutout in seeds)
            self.report(phrase("stage-reading"), done, len(photos))
