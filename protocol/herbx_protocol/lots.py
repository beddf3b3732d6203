"""The record of one lot: what was claimed, what was sampled, who amended what, and the result."""

import unicodedata
from typing import Annotated, Literal

from pydantic import (
    AwareDatetime,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from herbx_base.phrases import phrase
from herbx_protocol.message import Id, Message, Name, Versioned
from herbx_protocol.trays import ModelRef
from herbx_protocol.verdicts import ErrorCounts, Verdict

LOT_FORMAT = 2
"""Only a screening lot is written in it, since an older reader might let that one pass."""
MIN_LIMIT = 0.001
MAX_LIMIT = 0.5
CHECK_SEEDS = 80
"""Of each kind, before a station check takes the place of the bundle's rates."""

Outcome = Literal["pass", "fail", "review", "more", "inconclusive", "no-finding"]
"""`no-finding` is the best that a screening claim gives. It is no Pass."""
Finding = Literal["authentic", "counterfeit", "not-a-seed"]
"""What a person saw. An object that is not a seed leaves the count."""


def folded(text: str) -> str:
    """What is compared when people name a lot or a claim, so case and spacing do not matter."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _tidy(typed: object) -> object:
    if not isinstance(typed, str):
        return typed
    if not (text := unicodedata.normalize("NFC", typed.strip())):
        raise ValueError(phrase("text-blank"))
    if min(text) < " ":
        raise ValueError(phrase("text-not-one-line"))
    return text


Typed = Annotated[Name, BeforeValidator(_tidy)]
"""A name as typed, without outer spaces and with Hangul composed."""


class LotDetails(Message):
    """What the inspector enters to open a lot."""

    reference: Typed
    """The lot's number on its papers."""
    supplier: Typed
    claim: Typed
    """The species on the label: a class that a model can claim, or that model's name."""
    sacks: int = Field(ge=1, le=100_000)
    inspector: Typed
    limit: float = Field(ge=MIN_LIMIT, le=MAX_LIMIT)
    """The highest acceptable share of counterfeit seeds, by count: 0.02 is 2%."""


class SeedRef(Message):
    """A seed as the report numbers it: both count from 1, so seed 3.17 is `specimens[16]`."""

    tray: PositiveInt
    seed: PositiveInt

    def __str__(self) -> str:
        return f"{self.tray}.{self.seed}"


class Review(Message):
    """A named person's finding on some seeds."""

    seeds: tuple[SeedRef, ...] = Field(min_length=1)
    finding: Finding
    inspector: Typed
    reason: Typed


class Amendment(Message):
    """Amendments are only ever appended; the last one on a specimen holds."""

    tray: Id
    specimen: NonNegativeInt
    """The index in the tray's `specimens`."""
    original: Verdict
    finding: Finding
    inspector: Name
    reason: Name
    at: AwareDatetime


class LotTray(Message):
    id: Id
    sack: PositiveInt


class Tally(Message):
    """A lot's seeds, each in one group. The first four keep the model's verdict, unreviewed."""

    authentic: NonNegativeInt = 0
    flagged: NonNegativeInt = 0
    unfamiliar: NonNegativeInt = 0
    """Referred as unfamiliar or by a model failure: error rates say nothing about these."""
    referred: NonNegativeInt = 0
    """Referred for any other reason."""
    cleared: NonNegativeInt = 0
    """A person found them authentic."""
    confirmed: NonNegativeInt = 0
    """A person found them counterfeit."""

    @property
    def pending(self) -> int:
        return self.flagged + self.unfamiliar + self.referred

    @property
    def seeds(self) -> int:
        return self.authentic + self.pending + self.cleared + self.confirmed

    @property
    def mostly_unfamiliar(self) -> bool:
        """As a lot is of a herb that the model never saw. More of it would teach nothing."""
        return self.unfamiliar >= max(3, 0.75 * self.seeds)


class Decision(Message):
    outcome: Outcome
    tally: Tally
    share: float | None
    """The estimated counterfeit share. None with no judged piece, or in screening until a fail."""
    low: float
    high: float
    """Each end holds with 95% confidence, however often the lot was looked at."""
    more_seeds: NonNegativeInt = 0
    """About how many more seeds would settle the lot, when the outcome is `more`."""
    more_sacks: NonNegativeInt = 0
    """How many more sacks must be sampled before the lot can pass."""
    thin_sacks: tuple[PositiveInt, ...] = ()
    """Opened, but they gave too few seeds to count as sampled."""
    screening: bool = False
    """Nobody knows how many counterfeits the model misses, so `high` is 1."""


class StationCheck(Message):
    """One model's verdicts, at one station, on trays of known seeds."""

    model: ModelRef
    counts: ErrorCounts
    at: AwareDatetime
    done: bool
    """Enough seeds of both kinds were seen, so lots are judged by these counts."""


class LotRecord(LotDetails, Versioned):
    """Sent again whenever it changes; the highest revision holds."""

    called = phrase("called-lot-record")

    format: PositiveInt = LOT_FORMAT
    id: Id
    revision: NonNegativeInt
    """Rises with each change."""
    opened_at: AwareDatetime
    closed_at: AwareDatetime | None = None
    closed_by: Name | None = None
    model: ModelRef
    earlier_models: tuple[ModelRef, ...] = ()
    """Withdrawn while the lot was open. Uploaded trays keep their verdicts; the lot does not."""
    bundle_rates: ErrorCounts
    """From the manifest: the model's verdicts on held-out seeds."""
    same_lot: bool = False
    """The bundle's rates were measured on seeds of its training lots, so they are optimistic."""
    screening: bool = False
    """The claim's error rates are not known, so the lot cannot pass. No check changes that."""
    abandoned: bool = False
    """Closed while no model could judge it. It is inconclusive, whatever its trays had shown."""
    rivals: tuple[Name, ...] = ()
    """The model's other classes. Empty too in a lot that an earlier release opened."""
    check: StationCheck | None = None
    """The finished station check, whose counts replace `bundle_rates`. None if there was none."""
    sacks_to_sample: PositiveInt
    trays: tuple[LotTray, ...] = ()
    """The trays that count, in order. One that names this lot but is not here was cut short."""
    amendments: tuple[Amendment, ...] = ()
    recognised: dict[Name, PositiveInt] = Field(default_factory=dict)
    """The flagged pieces that no review overruled, by the class that they were recognised as."""
    decision: Decision
    """The result that holds: with the amendments."""
    unaided: Decision
    """The result from the model's verdicts alone."""

    @property
    def rates(self) -> ErrorCounts:
        """A check may have been shown only the easiest of several rivals, so theirs still hold."""
        if not self.check:
            return self.bundle_rates
        if len({*self.rivals, *self.bundle_rates.by_rival}) < 2:
            return self.check.counts
        by_rival = self.bundle_rates.by_rival | self.check.counts.rated_rivals
        return self.check.counts.model_copy(update={"by_rival": by_rival})

    @model_validator(mode="after")
    def _take_oldest_format(self) -> "LotRecord":
        object.__setattr__(self, "format", LOT_FORMAT if self.screening else 1)
        return self
