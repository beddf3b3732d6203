"""What every name that a pool's classes have had means today. No I/O.

Labels and stations' records keep the names that they were written with. So a name, once used,
stays with its class for good, even if the change that gave it is undone.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from herbx_protocol.lots import folded

Kind = Literal["add", "rename", "merge", "drop"]


class Change(NamedTuple):
    """The fields are columns of `class_changes`."""

    id: int
    kind: Kind
    name: str
    target: str | None
    """The new name, or the class merged into."""
    author: str
    created_at: datetime
    undone_by: str | None = None


class ClassNames:
    """`declared` holds each class under its first name, and `changes` are oldest first."""

    def __init__(self, declared: Iterable[str], changes: Sequence[Change] = ()) -> None:
        self.declared, self.changes = tuple(sorted(declared)), tuple(changes)
        self._first = {folded(name): name for name in self.declared}
        self._spelled = dict(self._first)
        today = {name: name for name in self.declared}
        dropped: set[str] = set()
        met: set[str] = set()
        for _, kind, name, target, _, _, undone_by in self.changes:
            first = self._first[folded(name)]
            if kind == "rename" and target:
                self._first[folded(target)], self._spelled[folded(target)] = first, target
            if undone_by is not None:
                if kind == "add" and first not in met:  # Its labels remain, so it is only dropped.
                    dropped.add(first)
            elif target:
                old, new = today[first], target
                today = {each: new if now == old else now for each, now in today.items()}
            else:
                (dropped.add if kind == "drop" else dropped.discard)(today[first])
            met.add(first)
        self._today = {key: today[first] for key, first in self._first.items()}
        self._exact = {self._spelled[key]: name for key, name in self._today.items()}
        self.dropped = tuple(sorted(dropped))
        self.classes = tuple(sorted(set(today.values()) - dropped))
        """Those that are learned."""

    def spelled(self, text: str) -> str | None:
        """A name of today or of the past, in the pool's spelling."""
        return self._spelled.get(folded(text))

    def first(self, text: str) -> str | None:
        """The first name of the class that was given this one. A merge does not change it."""
        return self._first.get(folded(text))

    def today(self, text: str) -> str:
        """Text that names no class comes back as it is."""
        return self._exact.get(text) or self._today.get(folded(text), text)

    def former(self) -> dict[str, str]:
        """Each name that now means another, and that other."""
        pairs = sorted(self._exact.items())
        return {old: new for old, new in pairs if folded(old) != folded(new)}
