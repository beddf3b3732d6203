"""A bundle's manifest: everything about a model but its graph.

The version number is not here. The registry gives it after the bundle is sealed.
"""

from typing import Literal

from pydantic import AwareDatetime, Field, PositiveInt, model_validator

from herbx_base.phrases import Phrase, phrase, verbatim
from herbx_protocol.message import Message, Name, Sha256, Versioned
from herbx_protocol.verdicts import ErrorCounts

BUNDLE_FORMAT = 1

Channels = Literal["rgb", "grey", "rgb-ge"]


class Preprocessing(Message):
    """How a specimen becomes the graph's input: centred on black, `size_px` square."""

    size_px: PositiveInt = Field(le=1024)
    channels: Channels = "rgb"
    aligned: bool = False
    """Lay the long axis level and crop to it, which hides how the seed fell on the tray."""
    fill: float = Field(default=1, gt=0, le=1)
    """The share of the input's side that every cutout is scaled to, which hides its size."""
    window_px: PositiveInt | None = None
    """If set, the input covers this many pixels of the photo instead, and the model sees size."""


class Thresholds(Message):
    """When a prediction becomes a verdict instead of a referral."""

    temperature: float = Field(gt=0)
    """Logits are divided by this before the softmax."""
    authentic: float = Field(ge=0.5, le=1)
    """The authentic class's probability must be above this for `authentic`."""
    counterfeit: float = Field(ge=0.5, le=1)
    """The other classes' summed probability must be above this for `counterfeit`."""
    distance: float | None = Field(default=None, gt=0)
    """A specimen further than this from the training seeds is unfamiliar."""


class Scores(Message):
    """A bundle's results on labelled specimens. Shares run from 0 to 1."""

    specimens: int
    accuracy: float
    """The share whose most probable class is right, referred or not."""
    confusion: dict[Name, dict[Name, int]]
    """Counts by true class, then by most probable class."""
    counts: ErrorCounts
    missed: float | None
    """Counterfeits called authentic. None when there was no counterfeit."""
    false_alarms: float | None
    """Authentic seeds called counterfeit. None when there was no authentic seed."""
    referred: float


class Lineage(Message):
    """Enough to train the same model again."""

    recipe: Name
    seed: int
    snapshot: Sha256
    trained_at: AwareDatetime
    herbx_version: str


class Manifest(Versioned):
    called = phrase("called-bundle")

    format: PositiveInt = BUNDLE_FORMAT
    name: Name
    classes: tuple[Name, ...] = Field(min_length=2)
    authentic: Name
    synthetic: bool = False
    """Trained on rendered seeds: whatever shows this model must say so."""
    preprocessing: Preprocessing
    thresholds: Thresholds
    held_out: Scores
    """Measured on specimens that neither training nor calibration saw."""
    same_lot: bool
    """Held-out specimens share lots with the training ones, so the scores are optimistic."""
    caveats: tuple[str, ...] = ()
    """In English."""
    caveat_phrases: tuple[Phrase, ...] = ()
    """The same caveats as codes, for other languages. Early bundles have none."""
    lineage: Lineage

    @property
    def caveats_said(self) -> tuple[Phrase, ...]:
        coded = self.caveat_phrases
        if len(coded) == len(self.caveats) and all(each.known for each in coded):
            return coded
        return tuple(map(verbatim, self.caveats))

    @model_validator(mode="after")
    def _check_classes(self) -> "Manifest":
        if len(set(self.classes)) != len(self.classes):
            raise ValueError(f"classes {self.classes} repeat a name")
        if self.authentic not in self.classes:
            raise ValueError(f"the authentic class {self.authentic!r} is not in {self.classes}")
        return self
