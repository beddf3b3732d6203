"""What a model says of one specimen, and how often it has been right."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, model_validator

from herbx_base.phrases import phrase
from herbx_protocol.message import Message, Name

Verdict = Literal["authentic", "counterfeit", "refer"]
Reason = Literal["uncertain", "unfamiliar", "cut-off", "not-separable", "model-failure"]
Rate = Literal["missed", "false_alarms", "referred"]
RATES: dict[Rate, tuple[tuple[bool, ...], Verdict]] = {
    "missed": ((False,), "authentic"),
    "false_alarms": ((True,), "counterfeit"),
    "referred": ((True, False), "refer"),
}
"""Each rate is the share of a verdict among the specimens that are, or are not, authentic."""


class Box(NamedTuple):
    """A rectangle in pixels of the upright photo."""

    x: int
    y: int
    width: int
    height: int


class Prediction(Message):
    """`label` is the most probable class even when the verdict is `refer`; `reason` says why."""

    box: Box
    """x, y, width and height, in pixels of the upright frame."""
    label: Name
    probabilities: dict[Name, Annotated[float, Field(ge=0, le=1)]]
    """By class. `label` must be among them."""
    verdict: Verdict
    reason: Reason | None = None
    unfamiliarity: float | None = None
    """Distance from the training seeds, where above 1 is unfamiliar. None if not measured."""

    @model_validator(mode="after")
    def _check_label(self) -> "Prediction":
        if self.label not in self.probabilities:
            raise ValueError(phrase("prediction-without-probability", label=self.label))
        return self


class VerdictCounts(Message):
    """How many specimens got each verdict."""

    authentic: NonNegativeInt = 0
    counterfeit: NonNegativeInt = 0
    refer: NonNegativeInt = 0

    @property
    def total(self) -> int:
        return self.authentic + self.counterfeit + self.refer


class ErrorCounts(Message):
    """Verdicts on specimens whose truth is known. Counts, so that their uncertainty is kept."""

    of_authentic: VerdictCounts
    of_counterfeit: VerdictCounts

    @classmethod
    def of(cls, verdicts: Iterable[tuple[bool, str]]) -> "ErrorCounts":
        """From whether each specimen is truly authentic, and its verdict."""
        counted = {True: Counter[str](), False: Counter[str]()}
        for authentic, verdict in verdicts:
            counted[bool(authentic)][str(verdict)] += 1
        real, fake = (VerdictCounts(**counted[each]) for each in (True, False))
        return cls(of_authentic=real, of_counterfeit=fake)

    def rate(self, name: Rate) -> float | None:
        """None if there was no specimen on which it could be measured."""
        sides = {True: self.of_authentic, False: self.of_counterfeit}
        truths, verdict = RATES[name]
        total = sum(sides[truth].total for truth in truths)
        return sum(getattr(sides[truth], verdict) for truth in truths) / total if total else None
