"""Labelled seeds as the trainer reads them: a few crops at a time, so that memory stays flat."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from herbx_protocol.manifest import Preprocessing
from herbx_store.snapshots import Example, Snapshot
from herbx_vision.arrays import Pixels
from herbx_vision.model.inputs import to_input
from herbx_vision.photo.cutouts import Cutout, decode_cutout

_BATCH = 32
_KEPT_CUTOUTS = 1024
"""At most 270 MB. Training shows each seed dozens of times, and decoding is a third of that."""

_decoded = lru_cache(_KEPT_CUTOUTS)(decode_cutout)


@dataclass(frozen=True, eq=False)
class Seeds:
    """Some of a snapshot's examples. Safe in threads."""

    source: Snapshot
    examples: Sequence[Example]
    known: Sequence[str] | None = None
    """The classes that are learned, if not all of the source's."""

    @property
    def classes(self) -> Sequence[str]:
        return self.known or self.source.classes

    def only(self, examples: Sequence[Example]) -> "Seeds":
        return Seeds(self.source, examples, self.known)

    def __len__(self) -> int:
        return len(self.examples)

    @cached_property
    def targets(self) -> NDArray[np.int64]:
        """Each seed's index in `classes`."""
        return np.array([self.classes.index(each.label) for each in self.examples], np.int64)

    @property
    def counts(self) -> list[int]:
        return [int(n) for n in np.bincount(self.targets, minlength=len(self.classes))]

    def cutout(self, index: int) -> Cutout:
        return _decoded(self.source.crop(self.examples[index]))

    def sample(self, most: int) -> list[int]:
        """Up to `most` indices, spread evenly over the classes and through each."""
        members = [np.flatnonzero(self.targets == at) for at in np.unique(self.targets)]
        share = max(1, most // (len(members) or 1))
        return [
            int(each[at])
            for each in members
            for at in np.linspace(0, len(each) - 1, min(share, len(each)), dtype=int)
        ]

    def inputs(self, preprocessing: Preprocessing) -> Iterator[Pixels]:
        """Every seed as a station would see it, in batches."""
        for start in range(0, len(self), _BATCH):
            indices = range(start, min(start + _BATCH, len(self)))
            yield np.stack([to_input(self.cutout(index), preprocessing) for index in indices])

    def balanced_chances(self) -> NDArray[np.float64]:
        """Classes are drawn equally. Within one, a site counts by the root of its seeds."""
        sizes = Counter((each.label, each.site) for each in self.examples)
        weights = np.array([sizes[each.label, each.site] for each in self.examples]) ** -0.5
        chances: NDArray[np.float64] = weights / np.bincount(self.targets, weights)[self.targets]
        return chances / float(chances.sum())
