"""Whether a candidate may be approved: a pure function of figures measured elsewhere.

Each figure must be within an absolute limit and, where a version is serving, no worse than that
version's on the same test specimens by more than a margin.
"""

from collections.abc import Callable, Mapping

from pydantic import BaseModel, ConfigDict, Field

from herbx_protocol.message import Message
from herbx_protocol.verdicts import ErrorCounts

MIN_GROUP = 20
"""A class with fewer specimens at a site, or in a size group, is too few to rate."""
UNRATED = "too few to rate"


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


class Gate(Message):
    name: str
    candidate: str
    serving: str | None = None
    fault: str | None = None
    """Why this gate blocks approval. None if it does not."""


def check_gates(
    candidate: Figures | None, serving: Figures | None, limits: GateSettings
) -> list[Gate]:
    """`candidate` is None when there was nothing to test it on, which blocks approval."""
    if candidate is None:
        return [Gate(name="test data", candidate="none", fault="the pool has no test specimens")]

    def gate(
        name: str,
        measure: Callable[[Figures], float | None],
        limit: float,
        allowed: Callable[[float], float],
        show: Callable[[float], str] = "{:.1%}".format,
    ) -> Gate:
        new, old = measure(candidate), measure(serving) if serving else None
        if new is None:
            return Gate(name=name, candidate=UNRATED)
        fault = None
        if new > limit:
            fault = f"{show(new)} is over the limit of {show(limit)}"
        elif old is not None and new > allowed(old):
            fault = f"{show(new)} is worse than the serving version's {show(old)}"
        before = None if old is None else show(old)
        return Gate(name=name, candidate=show(new), serving=before, fault=fault)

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
            "{:.1f} ms a specimen".format,
        ),
        gate("flips under shifts", _flipped, 1, lambda old: old + 0.03),
        Gate(
            name="audit",
            candidate=_flags(candidate),
            serving=_flags(serving) if serving else None,
            fault="; ".join(candidate.audit_flags) or None,
        ),
    ]


def _enough_data(figures: Figures, limits: GateSettings) -> Gate:
    authentic, counterfeit = figures.counts.of_authentic.total, figures.counts.of_counterfeit.total
    unit = "photos or lots (same-lot, so optimistic)" if figures.same_lot else "lots"
    seen = f"{authentic} authentic and {counterfeit} counterfeit in {figures.lots} {unit}"
    enough = min(authentic, counterfeit) >= limits.min_specimens and figures.lots >= limits.min_lots
    fault = f"{seen}; it takes {limits.min_specimens} of each, in {limits.min_lots} lots"
    return Gate(name="test data", candidate=seen, fault=None if enough else fault)


def _flags(figures: Figures) -> str:
    count = len(figures.audit_flags)
    return f"{count} flag{'s' * (count != 1)}"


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
