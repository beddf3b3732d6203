"""Folds that no lot, duplicate or second face straddles. Each carries its own crops."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from herbx_protocol.errors import RefusedError
from herbx_store.snapshots import Example, Snapshot
from herbx_trainer.study.sets import INTERNAL, SeedSet

_HELD_OUT_PARTS = 5


@dataclass(frozen=True, eq=False)
class Fold:
    """A `Source` that can be sent to a worker which shares no disk."""

    name: str
    classes: tuple[str, ...]
    authentic: str
    synthetic: bool
    same_lot: bool
    examples: Sequence[Example]
    crops: Mapping[str, bytes]
    """By their hashes."""

    @cached_property
    def sha256(self) -> str:
        header = (self.name, self.classes, self.authentic, self.synthetic, self.same_lot)
        rows = [(*each[:-1], each.place.sha256) for each in self.examples]
        return hashlib.sha256(json.dumps([header, rows]).encode()).hexdigest()

    def crop(self, example: Example) -> bytes:
        return self.crops[example.place.sha256]


def make_folds(
    snapshot: Snapshot, count: int, sets: Sequence[SeedSet]
) -> list[tuple[Fold, list[SeedSet]]]:
    """Each fold with what it is scored on. A single fold keeps the snapshot's own split."""
    examples, same_lot = snapshot.examples, snapshot.same_lot
    crops = {each.place.sha256: snapshot.crop(each) for each in examples}
    divisions = [examples]
    if count > 1:
        places = deal(examples, count)
        same_lot = any(each.group == each.photo_group for each in examples)
        divisions = [
            [e._replace(split="test" if places[e.group] == at else "train") for e in examples]
            for at in range(count)
        ]
    # A photo that gave no seed has nothing to leak, and each fold answers for its share of them.
    lost = [seed.key for seed in sets[0].seeds if not seed.crop]
    header = (snapshot.name, snapshot.classes, snapshot.authentic, snapshot.synthetic, same_lot)
    folds = []
    for at, division in enumerate(divisions):
        tested = {each.place.sha256 for each in division if each.split == "test"}
        tested.update(lost[at :: count if count > 1 else _HELD_OUT_PARTS])
        folds.append((Fold(*header, division, crops), [_held_out(each, tested) for each in sets]))
    return folds


def deal(examples: Sequence[Example], count: int) -> dict[str, int]:
    """Each group's fold. The largest go first, each to where its classes are scarcest."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for each in examples:
        groups[each.group][each.label] += 1
    for label, found in sorted(Counter(n for seeds in groups.values() for n in seeds).items()):
        if found < count:
            raise RefusedError(
                f"{label} has {found} lots or separate photos, too few for {count} folds: "
                f"give --folds {found} or fewer"
            )
    totals = Counter(each.label for each in examples)
    held = [Counter[str]() for _ in range(count)]
    places = {}
    for name in sorted(groups, key=lambda name: (-groups[name].total(), _shuffled(name))):
        crowding = [
            sum(fold[label] * seeds / totals[label] ** 2 for label, seeds in groups[name].items())
            for fold in held
        ]
        places[name] = crowding.index(min(crowding))
        held[places[name]] += groups[name]
    return places


def _held_out(seeds: SeedSet, keys: set[str]) -> SeedSet:
    return seeds.only(lambda seed: seed.key in keys) if seeds.origin == INTERNAL else seeds


def _shuffled(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()
