"""A lot is a list of events that only grows. Each names the hash of the one before, and is signed.

So a changed or removed event breaks the chain, and a restored or cloned station shows as a fork.
Trays and pieces count from 1. `herbx_lots.history` says which events may follow which.
"""

from functools import cached_property
from hashlib import sha256
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, NonNegativeInt, PositiveInt

from herbx_base.phrases import phrase
from herbx_protocol.lots import (
    Act,
    Decision,
    Finding,
    Judge,
    LotDetails,
    LotLink,
    SeedRef,
    Specification,
    StationCheck,
    Typed,
    Weights,
)
from herbx_protocol.message import Id, Message, Name, Sha256, Versioned
from herbx_protocol.verdicts import Prediction

Suspicion = Literal["flagged", "unfamiliar", "referred"]
MAX_FOUND = 10_000
"""Pieces in one finding, so that it fits a packet."""


class Opened(Message):
    kind: Literal["opened"] = "opened"
    details: LotDetails
    judge: Judge
    specification: Specification | None = None
    retest_of: LotLink | None = None
    act: Act | None = None
    """Of a retest."""
    carried: bool = False
    """The events up to `Carried` retell a record of format 1, which nobody had signed."""


class TrayAdded(Message):
    kind: Literal["tray-added"] = "tray-added"
    id: Id
    sack: PositiveInt
    source: Name | None
    pieces: int = Field(ge=1, le=1_000_000)
    suspects: tuple[tuple[PositiveInt, Suspicion, Name], ...]
    """Each piece that was not called authentic: its number, why, and its likeliest class."""
    verdicts_sha256: Sha256
    crops_sha256: Sha256
    photo_sha256: Sha256 | None = None
    """Of its pixels, by which it is known if it is offered again."""
    replaces: PositiveInt | None = None


class TrayVoided(Act):
    kind: Literal["tray-voided"] = "tray-voided"
    tray: PositiveInt


class SackCorrected(Act):
    kind: Literal["sack-corrected"] = "sack-corrected"
    tray: PositiveInt
    sack: PositiveInt


class Found(Act):
    kind: Literal["found"] = "found"
    seeds: tuple[SeedRef, ...] = Field(min_length=1, max_length=MAX_FOUND)
    finding: Finding | None
    """None takes the earlier findings back, so that the model's verdict holds again."""
    species: Typed | None = None


class Weighed(Act):
    kind: Literal["weighed"] = "weighed"
    weights: Weights


class Checked(Message):
    """It replaces what the lot knew of that source."""

    kind: Literal["checked"] = "checked"
    check: StationCheck


class Rescored(Message):
    """Another model's verdicts on the next pieces of a tray. They hold from `JudgedAgain` on."""

    kind: Literal["rescored"] = "rescored"
    tray: PositiveInt
    specimens: tuple[Prediction, ...]


class JudgedAgain(Message):
    kind: Literal["judged-again"] = "judged-again"
    judge: Judge
    backend: Name
    checks: tuple[StationCheck, ...] = ()


class Closed(Act):
    kind: Literal["closed"] = "closed"
    abandoned: bool = False


class LotVoided(Act):
    kind: Literal["lot-voided"] = "lot-voided"


class Released(Act):
    kind: Literal["released"] = "released"


class Retested(Act):
    kind: Literal["retested"] = "retested"
    retest: LotLink


class ClockKnown(Message):
    """Dates every event whose `uptime` is of this boot."""

    kind: Literal["clock-known"] = "clock-known"
    boot: Name
    booted_at: AwareDatetime


class Diverged(Message):
    """The cloud has answered that it holds another history of this lot."""

    kind: Literal["diverged"] = "diverged"
    failed: bool


class Carried(Message):
    """The result that a lot had in format 1, which it keeps until its evidence changes."""

    kind: Literal["carried"] = "carried"
    revision: NonNegativeInt
    decision: Decision
    unaided: Decision


Change = (
    Opened
    | TrayAdded
    | TrayVoided
    | SackCorrected
    | Found
    | Weighed
    | Checked
    | Rescored
    | JudgedAgain
    | Closed
    | LotVoided
    | Released
    | Retested
    | ClockKnown
    | Diverged
    | Carried
)
Formality = Closed | Released | Retested | ClockKnown
"""The changes that cannot make a lot fail."""


class Uptime(Message):
    boot: Name
    seconds: float = Field(ge=0, le=1e10)


class Event(Versioned):
    """Its format also stands for the rule, so that no later release decides an old lot anew."""

    called = phrase("called-lot-record")

    lot: Id
    number: PositiveInt
    previous: Sha256 | None
    at: AwareDatetime
    uptime: Uptime | None = None
    """Given only when the station doubts `at`."""
    change: Annotated[Change, Field(discriminator="kind")]


class SignedEvent(Message):
    text: str
    """The event as JSON. These very characters are hashed and signed."""
    certificate: str | None = None
    """The station's, as PEM. None from files."""
    signature: str | None = None

    @cached_property
    def event(self) -> Event:
        return Event.model_validate_json(self.text)

    @cached_property
    def sha256(self) -> str:
        return sha256(self.text.encode()).hexdigest()

    @property
    def id(self) -> str:
        """The lot's."""
        return self.event.lot
