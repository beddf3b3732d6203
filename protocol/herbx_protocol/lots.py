"""Where a lot stands: what was claimed, what was sampled, who did what, and the result.

A station stores and sends the lot's events (`lot_events`), from which this record is worked out.
"""

import unicodedata
from typing import Annotated, Literal

from pydantic import AwareDatetime, BeforeValidator, Field, NonNegativeInt, PositiveInt

from herbx_base.phrases import phrase
from herbx_protocol.message import Id, Message, Name, Sha256, Versioned
from herbx_protocol.trays import ModelRef
from herbx_protocol.verdicts import ErrorCounts, Verdict

LOT_FORMAT = 2
"""Format 1 has no events behind it, and is what a station of the first release sends."""
MIN_LIMIT = 0.001
MAX_LIMIT = 0.5
CHECK_SEEDS = 80
"""Of the genuine herb, and of its look-alikes together, before a source counts as measured."""
OTHER = "other"
"""The class of a counterfeit that is none of those that a lot knows."""

Outcome = Literal["pass", "fail", "review", "more", "inconclusive", "no-finding", "void"]
"""`no-finding` is the best that a lot gets without measured error rates. It is no Pass."""
ACCEPTED = ("pass", "no-finding")
"""The outcomes with which a lot may be sold."""
Finding = Literal["authentic", "counterfeit", "not-a-seed"]
"""What a person saw. An object that is no piece of a herb leaves the count."""
Limit = Annotated[float, Field(ge=MIN_LIMIT, le=MAX_LIMIT)]
Grams = Annotated[float, Field(ge=0, le=1e6)]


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
    limit: Limit
    """The highest acceptable share of counterfeit pieces, by count: 0.02 is 2%."""


class Specification(Message):
    """What quality staff require of every lot of one herb."""

    herb: Typed
    limit: Limit
    """By count. An inspector may tighten it."""
    mass_limit: Limit | None = None
    forbidden: tuple[Typed, ...] = Field(default=(), max_length=100)
    """Classes of which one confirmed piece fails a lot."""
    look_alikes: tuple[Typed, ...] = Field(default=(), max_length=100)
    """Classes that a source must be measured on before it can give a Pass."""


class Act(Message):
    """Who did something to a lot. Each person named has given their PIN."""

    by: Typed
    second: Typed | None = None
    reason: Typed | None = None


class DatedAct(Act):
    at: AwareDatetime


class SeedRef(Message):
    """A seed as the report numbers it: both count from 1, so seed 3.17 is `specimens[16]`."""

    tray: PositiveInt
    seed: PositiveInt

    def __str__(self) -> str:
        return f"{self.tray}.{self.seed}"


class Amendment(Message):
    """Amendments are only ever appended; the last one on a specimen holds."""

    tray: Id
    specimen: NonNegativeInt
    """The index in the tray's `specimens`."""
    original: Verdict
    finding: Finding | None
    """None takes the earlier findings back."""
    species: Name | None = None
    """The class of a counterfeit, if the inspector or the model named it."""
    inspector: Name
    second: Name | None = None
    reason: Name
    at: AwareDatetime


class LotTray(Message):
    id: Id
    sack: PositiveInt
    pieces: NonNegativeInt | None = None
    """None in format 1."""
    source: Name | None = None
    """The camera that it was seen through."""
    at: AwareDatetime | None = None
    voided: DatedAct | None = None
    """A voided tray keeps its number, and does not count."""
    replaces: PositiveInt | None = None
    """The number of the tray that this is a retake of."""


class Weights(Message):
    sample_g: Grams = Field(gt=0)
    picked_g: Grams
    """Of what was picked out of the sample as not being the herb."""
    limit: Limit | None = None

    @property
    def share(self) -> float:
        return round(self.picked_g / self.sample_g, 12)  # 0.9 g of 30 is 3%, and not above it.

    @property
    def over(self) -> bool:
        return self.limit is not None and self.share > self.limit


class LotLink(Message):
    id: Id
    reference: Name
    outcome: Outcome | None = None
    """Of a first test, when its retest was opened."""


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


class Failure(Message):
    """Why a lot fails."""

    cause: Literal["share", "sack", "forbidden", "mass", "other-history"]
    tray: PositiveInt | None = None
    """The tray with which the evidence was enough."""
    sack: PositiveInt | None = None
    species: Name | None = None
    lapsed: bool = False
    """The model or rule that found it has been replaced. The Fail stands all the same."""


class Reversal(DatedAct):
    """A Fail that two people undid."""

    failure: Failure


class Decision(Message):
    outcome: Outcome
    tally: Tally
    share: float | None
    """The estimated counterfeit share. None where the error rates do not allow one."""
    low: float
    high: float
    """Each end holds with 95% confidence, however often the lot was looked at."""
    more_seeds: NonNegativeInt = 0
    """About how many more seeds would settle the lot, when the outcome is `more`."""
    more_sacks: NonNegativeInt = 0
    """How many more sacks must be sampled before the lot can pass."""
    thin_sacks: tuple[PositiveInt, ...] = ()
    """Opened, but they gave too few pieces to count as sampled."""
    doubted_sacks: tuple[PositiveInt, ...] = ()
    """Most of their pieces are suspect, so the lot cannot pass as it stands."""
    forbidden_pending: NonNegativeInt = 0
    """Unreviewed pieces that the model takes for a forbidden class."""
    failure: Failure | None = None
    unmeasured: bool = False
    """Nobody knows how many counterfeits the model misses, so `high` is 1."""


class StationCheck(Message):
    """One model's verdicts on known pieces, seen through one source."""

    model: ModelRef
    source: Name | None = None
    """None in a check of the first release, which measures only the lots that it was made for."""
    counts: ErrorCounts
    at: AwareDatetime
    done: bool
    """Enough of the genuine herb and of each look-alike were seen."""
    needs: dict[Name, PositiveInt] = Field(default_factory=dict)
    """How many more pieces of each class it takes."""
    from_test_lots: bool = False
    """The pieces were the model's own test lots, and not shown to the station as a check."""
    unsigned: bool = False
    """It is a station's own and is `done`, but no inspector has vouched for its pieces."""
    signed: DatedAct | None = None
    """Who vouched for them. None of test lots and from files."""
    taken_back: NonNegativeInt = 0
    """How many trays were scored and then taken out of it."""


class Judge(Message):
    """The model that judges a lot, and what is known of it."""

    model: ModelRef
    herb: Name | None = None
    """The claimed class, in the model's spelling. None in format 1."""
    bundle_rates: ErrorCounts
    """From the manifest: the model's verdicts on held-out pieces."""
    same_lot: bool = False
    """The bundle's rates were measured on pieces of its training lots, so they are optimistic."""
    screening: bool = False
    """The claim's error rates are not known, so the lot cannot pass. No check changes that."""
    rivals: tuple[Name, ...] = ()
    """The model's other classes. Empty too in format 1."""
    look_alikes: tuple[Name, ...] = ()
    """Those that a Pass speaks for, and that a source must be measured on."""


class LotRecord(LotDetails, Judge, Versioned):
    """The same at the station, in the cloud and from files."""

    called = phrase("called-lot-record")

    format: PositiveInt = LOT_FORMAT
    id: Id
    revision: NonNegativeInt
    """Rises with each event."""
    head: Sha256 | None = None
    """The hash of the last event, which covers all the others. None in format 1."""
    signed: bool = False
    """A station signed every event as it happened. Not so from files, or if begun in format 1."""
    forked: bool = False
    """The lot has more than one history, as when its station was restored or cloned."""
    clock_doubted: bool = False
    """Some of its times are from a clock that was wrong, and could not be corrected."""
    specification: Specification | None = None
    opened_at: AwareDatetime
    closed_at: AwareDatetime | None = None
    closed_by: Name | None = None
    released: DatedAct | None = None
    """For sale. A later change to the result withdraws it."""
    voided: DatedAct | None = None
    abandoned: bool = False
    """Closed with no model, or with a photo file refused. It is inconclusive unless it failed."""
    retest_of: LotLink | None = None
    retest_act: Act | None = None
    retested_by: LotLink | None = None
    earlier_models: tuple[ModelRef, ...] = ()
    """Withdrawn while the lot was open, whereupon every piece was judged again."""
    checks: tuple[StationCheck, ...] = ()
    """Finished or not, of the sources that the counted trays came through."""
    unmeasured_sources: tuple[Name, ...] = ()
    check: StationCheck | None = None
    """The finished checks as one, whose counts replace `bundle_rates`. None if one is missing."""
    sacks_to_sample: PositiveInt
    trays: tuple[LotTray, ...] = ()
    """In order, voided ones too. One that names this lot but is not here was cut short."""
    amendments: tuple[Amendment, ...] = ()
    reversals: tuple[Reversal, ...] = ()
    weights: Weights | None = None
    recognised: dict[Name, PositiveInt] = Field(default_factory=dict)
    """The flagged and confirmed pieces that count, by class where that is known."""
    not_pieces: NonNegativeInt = 0
    """Objects on counted trays that a person took out of the count."""
    decision: Decision
    """The result that holds: with the amendments."""
    unaided: Decision
    """The result from the model's verdicts alone."""
    with_voided: Decision | None = None
    """The result if voided trays counted. None if there are none."""

    @property
    def rates(self) -> ErrorCounts:
        return self.check.counts if self.check else self.bundle_rates

    @property
    def is_open(self) -> bool:
        return not (self.closed_at or self.voided)

    @property
    def awaits_release(self) -> bool:
        """Never so of a lot of format 1, whose station had no such step."""
        accepted = self.closed_at and self.decision.outcome in ACCEPTED
        return bool(self.head and accepted and not (self.released or self.retested_by))
