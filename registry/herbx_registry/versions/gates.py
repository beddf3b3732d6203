"""Whether a candidate may be approved: a pure function of figures measured elsewhere.

Each figure must be within an absolute limit and, where a version is serving, no worse than that
version's on the same test specimens by more than a margin.
"""

from collections.abc import Callable, Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from herbx_base.phrases import Phrase, phrase, said, verbatim
from herbx_protocol.message import Message
from herbx_protocol.verdicts import ErrorCounts

MIN_GROUP = 20
"""A class with fewer specimens at a site, or in a size group, is too few to rate."""
_UNRATED = "too few to rate"
"""Stored and printed as a gate's figure, so it never changes."""
_TITLES = {
    "test data": phrase("gate-test-data"),
    "missed counterfeits": phrase("gate-missed"),
    "false alarms": phrase("gate-false-alarms"),
    "worst site": phrase("gate-worst-site"),
    "worst size group": phrase("gate-worst-size-group"),
    "referred": phrase("gate-referred"),
    "latency": phrase("gate-latency"),
    "flips under shifts": phrase("gate-flips"),
    "audit": phrase("gate-audit"),
}
Part = Literal["candidate", "serving", "fault"]


class GateSettings(BaseModel):
    """The absolute limits for approving a version. Shares run from 0 to 1."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    min_specimens: int = Field(default=50, ge=1)
    """The fewest authentic test specimens, and the fewest counterfeit ones."""
    min_lots: int = Field(default=2, ge=1)
    """The fewest test lots. A pool that is split by photo counts photos."""
    max_missed: float = Field(default=0.03, ge=0, le=1)
    """The highest share of counterfeits that may be called authentic."""
    max_false_alarms: float = Field(default=0.05, ge=0, le=1)
    """The highest share of authentic seeds that may be called counterfeit."""
    max_referred: float = Field(default=0.25, ge=0, le=1)
    """The highest share of seeds that may be referred."""
    max_group_error: float = Field(default=0.15, ge=0, le=1)
    """The highest share of wrong verdicts at any one site, or in any size group."""
    max_ms_per_specimen: float = Field(default=50, gt=0)
    """The longest that a specimen may take to classify, on the approver's machine."""


class Figures(Message):
    """One bundle's results on the test specimens."""

    lots: int
    same_lot: bool = False
    """`lots` counts photos too, from lots that were also trained on."""
    counts: ErrorCounts
    by_site: dict[str, ErrorCounts]
    by_size: dict[str, ErrorCounts]
    ms_per_specimen: float
    audit: dict[str, float] = Field(default_factory=dict)
    audit_flags: tuple[str, ...] = ()
    audit_flag_phrases: tuple[Phrase, ...] = ()


class Gate(Message):
    name: str
    candidate: str
    serving: str | None = None
    fault: str | None = None
    """Why this gate blocks approval. None if it does not."""
    phrases: dict[Part, Phrase] = Field(default_factory=dict)
    """The three texts above as codes. What the first release stored has none."""

    @property
    def title(self) -> Phrase:
        return said(_TITLES.get(self.name), self.name)

    @property
    def rated(self) -> bool:
        return self.candidate != _UNRATED

    def said(self, part: Part) -> Phrase:
        return said(self.phrases.get(part), getattr(self, part) or "")


def check_gates(
    candidate: Figures | None, serving: Figures | None, limits: GateSettings
) -> list[Gate]:
    """`candidate` is None when there was nothing to test it on, which blocks approval."""
    if candidate is None:
        return [_gate("test data", phrase("gate-nothing"), None, phrase("gate-no-test-data"))]

    def gate(
        name: str,
        measure: Callable[[Figures], float | None],
        limit: float,
        allowed: Callable[[float], float],
        show: Callable[[float], Phrase] = lambda share: phrase("gate-share", share=share),
    ) -> Gate:
        new, old = measure(candidate), measure(serving) if serving else None
        if new is None:
            return Gate(
                name=name, candidate=_UNRATED, phrases={"candidate": phrase("gate-unrated")}
            )
        fault = None
        if new > limit:
            fault = phrase("gate-over-limit", figure=show(new), limit=show(limit))
        elif old is not None and new > allowed(old):
            fault = phrase("gate-worse", figure=show(new), serving=show(old))
        return _gate(name, show(new), None if old is None else show(old), fault)

    group_error = limits.max_group_error
    return [
        _enough_data(candidate, limits),
        gate("missed counterfeits", _missed, limits.max_missed, lambda old: old + 0.005),
        gate("false alarms", _false_alarms, limits.max_false_alarms, lambda old: old + 0.02),
        gate("worst site", lambda f: _worst(f.by_site), group_error, lambda old: old + 0.05),
        gate("worst size group", lambda f: _worst(f.by_size), group_error, lambda old: old + 0.05),
        gate("referred", _referred, limits.max_referred, lambda old: old + 0.05),
        gate(
            "latency",
            lambda figures: figures.ms_per_specimen,
            limits.max_ms_per_specimen,
            lambda old: old * 1.5 + 1,
            lambda ms: phrase("gate-time", ms=ms),
        ),
        gate("flips under shifts", _flipped, 1, lambda old: old + 0.03),
        _audit(candidate, serving),
    ]


def _gate(name: str, candidate: Phrase, serving: Phrase | None, fault: Phrase | None) -> Gate:
    parts: dict[Part, Phrase | None] = {"candidate": candidate, "serving": serving, "fault": fault}
    phrases = {part: each for part, each in parts.items() if each}
    return Gate(name=name, phrases=phrases, **{part: str(each) for part, each in phrases.items()})


def _enough_data(figures: Figures, limits: GateSettings) -> Gate:
    authentic, counterfeit = figures.counts.of_authentic.total, figures.counts.of_counterfeit.total
    seen = phrase(
        "gate-tested-same-lot" if figures.same_lot else "gate-tested",
        authentic=authentic,
        counterfeit=counterfeit,
        lots=figures.lots,
    )
    enough = min(authentic, counterfeit) >= limits.min_specimens and figures.lots >= limits.min_lots
    fault = phrase("gate-too-few", seen=seen, specimens=limits.min_specimens, lots=limits.min_lots)
    return _gate("test data", seen, None, None if enough else fault)


def _audit(candidate: Figures, serving: Figures | None) -> Gate:
    def count(figures: Figures) -> Phrase:
        return phrase("gate-flags", count=len(figures.audit_flags))

    flags = candidate.audit_flag_phrases or tuple(map(verbatim, candidate.audit_flags))
    fault = phrase("listed", items=flags) if flags else None
    return _gate("audit", count(candidate), count(serving) if serving else None, fault)


def _missed(figures: Figures) -> float | None:
    return figures.counts.rate("missed")


def _false_alarms(figures: Figures) -> float | None:
    return figures.counts.rate("false_alarms")


def _referred(figures: Figures) -> float | None:
    real, fake = figures.counts.of_authentic, figures.counts.of_counterfeit
    total = real.total + fake.total
    return (real.refer + fake.refer) / total if total else None


def _flipped(figures: Figures) -> float | None:
    """For the audit's worst shift. The audit's own flags are the absolute limit."""
    return max((v for key, v in figures.audit.items() if key.startswith("flipped_")), default=None)


def _worst(groups: Mapping[str, ErrorCounts]) -> float | None:
    """The highest share of wrong verdicts on either kind of seed in any group."""
    rates = [
        wrong / total
        for group in groups.values()
        for wrong, total in (
            (group.of_authentic.counterfeit, group.of_authentic.total),
            (group.of_counterfeit.authentic, group.of_counterfeit.total),
        )
        if total >= MIN_GROUP
    ]
    return max(rates, default=None)
