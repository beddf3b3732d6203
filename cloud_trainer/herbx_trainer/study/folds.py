"""Folds that no lot, duplicate or second face straddles. Each is a snapshot with its own crops."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from herbx_base.errors import RefusedError
from herbx_store.packs import pack_key
from herbx_store.snapshots import Example, Snapshot
from herbx_trainer.study.sets import INTERNAL, SeedSet

_HELD_OUT_PARTS = 5


@dataclass(frozen=True)
class MemoryObjects:
    """A store that can be sent to a worker which shares no disk."""

    contents: dict[str, bytes]

    def put(self, key: str, content: bytes) -> None:
        self.contents[key] = content

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        return self.contents[key][start : None if length is None else start + length]

    def keys(self, prefix: str = "") -> Iterator[str]:
        return (key for key in self.contents if key.startswith(prefix))


def make_folds(
    snapshot: Snapshot, count: int, sets: Sequence[SeedSet]
) -> list[tuple[Snapshot, list[SeedSet]]]:
    """Each fold with what it is scored on. A single fold keeps the snapshot's own split."""
    examples, same_lot = snapshot.examples, snapshot.same_lot
    keys = {pack_key(each.place.pack) for each in examples}
    packs = MemoryObjects({key: snapshot.objects.get(key) for key in keys})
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
    folds = []
    for at, division in enumerate(divisions):
        tested = {each.place.sha256 for each in division if each.split == "test"}
        tested.update(lost[at :: count if count > 1 else _HELD_OUT_PARTS])
        fold = replace(snapshot, same_lot=same_lot, examples=division, objects=packs)
        folds.append((fold, [_held_out(each, tested) for each in sets]))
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
