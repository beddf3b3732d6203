"""What people's labels, taken together, say a seed is. A model's prediction has no say. No I/O."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from herbx_cloud.labelling.pool.pools import CANNOT_TELL, NOT_A_SEED

Scope = Literal["specimen", "photo", "lot"]
State = Literal["labelled", "unlabelled", "disputed", "cannot-tell", "not-a-seed"]


class Label(NamedTuple):
    scope: Scope
    target: str
    """The tray's id, or the lot's."""
    position: int | None
    label: str
    share: float | None = None
    """Of a lot, the part that is `label`. Only 1 labels its seeds."""
    random_pick: bool = False
    """The seed was drawn at random, not chosen for what a model said of it."""


class Opinion(NamedTuple):
    """A label that still stands."""

    author: str
    batch: int
    scope: Scope
    label: str
    share: float | None
    random_pick: bool


class Truth(NamedTuple):
    state: State
    label: str | None = None
    """A class, when the state is `labelled`."""


def standing(history: Iterable[Opinion]) -> list[Opinion]:
    """Each author's last word on one target, from labels that are not undone, oldest first."""
    labels = list(history)
    last = {each.author: each.batch for each in labels}
    return [each for each in labels if each.batch == last[each.author]]


def lot_truth(opinions: Sequence[Opinion]) -> Truth:
    findings = {each.label if each.share == 1 else None for each in opinions}
    if len(findings) > 1:
        return Truth("disputed")
    pure = findings.pop() if findings else None
    return Truth("labelled", pure) if pure else Truth("unlabelled")


def seed_truth(own: Sequence[Opinion], of_photo: Sequence[Opinion], of_lot: Truth) -> Truth:
    """An expert or a lab overrules a class folder, but neither overrules the other.

    `cannot-tell` is an abstention, and a stone in a pure lot contradicts nobody.
    """
    claims = {each.label for each in own} - {CANNOT_TELL}
    if claims == {NOT_A_SEED}:
        return Truth("not-a-seed")
    if of_lot.label:
        claims.add(of_lot.label)
    elif of_lot.state == "disputed" and not claims:
        return of_lot
    claims = claims or {each.label for each in of_photo}
    if len(claims) > 1:
        return Truth("disputed")
    if claims:
        return Truth("labelled", claims.pop())
    return Truth("cannot-tell" if own else "unlabelled")
