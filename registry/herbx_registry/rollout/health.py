"""What stations' reports say of a candidate in the field. Pure.

There are no labels in the field, so the candidate is held against the stable version on the same
crops: an odd lot troubles both. Only trays count as health, and only reports count as faults, so a
silent station moves a rollout neither way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import Field

from herbx_base.phrases import Phrase, phrase
from herbx_protocol.message import Message
from herbx_protocol.plan import Comparison, LotComparison, ReleaseStatus
from herbx_registry.rollout import defaults

LATENCY_SLACK_MS = 1.0
"""Per specimen. Below this a ratio of times is noise."""


@dataclass(frozen=True)
class StationState:
    id: str
    site: str
    online: bool
    status: ReleaseStatus | None = None
    """None until it first reports."""


class Limits(Message):
    min_trays: int = Field(default=defaults.MIN_TRAYS, ge=1)
    min_lots: int = Field(default=defaults.MIN_LOTS, ge=defaults.FEWEST_LOTS, le=defaults.MOST_LOTS)
    referral_jump: float = Field(default=0.15, gt=0, le=1)
    """The share of a lot's specimens that the candidate may refer beyond the stable version's."""
    reversed: float = Field(default=defaults.MAX_REVERSED_PERCENT / 100, gt=0, le=1)
    """The share of a lot's verdicts that may swap between authentic and counterfeit."""
    slowdown: float = Field(default=2.0, ge=1)


def is_enough(comparisons: Sequence[Comparison], limits: Limits) -> bool:
    lots = _lots(comparisons)
    return len(lots) >= limits.min_lots and sum(lot.trays for lot in lots) >= limits.min_trays


def find_regression(comparisons: Mapping[str, Comparison], limits: Limits) -> Phrase | None:
    """Each station is also judged alone, or a large fleet would hide one site's trouble."""
    for device, each in comparisons.items():
        if fault := _regression([each], limits):
            return phrase("halt-on-station", device=device, cause=fault)
    if fault := _regression(list(comparisons.values()), limits):
        return phrase("halt-on-cohort", cause=fault)
    return None


def _regression(group: Sequence[Comparison], limits: Limits) -> Phrase | None:
    if not is_enough(group, limits):
        return None
    lots = _lots(group)
    many = max(2, len(lots) / 3)
    referring = sum(
        lot.referred_by_candidate - lot.referred_by_stable > limits.referral_jump * lot.specimens
        for lot in lots
    )
    if referring >= many:
        return phrase("halt-referrals", worse=referring, lots=len(lots))
    reversing = sum(lot.reversed > limits.reversed * lot.specimens for lot in lots)
    if reversing >= many:
        return phrase("halt-reversals", worse=reversing, lots=len(lots))
    times = [(c.stable_ms, c.candidate_ms) for c in group if c.stable_ms and c.candidate_ms]
    slow = [(old, new) for old, new in times if new > old * limits.slowdown + LATENCY_SLACK_MS]
    if len(slow) > len(times) / 2:
        return phrase("halt-slow", stable_ms=slow[0][0], candidate_ms=slow[0][1])
    return None


def _lots(comparisons: Sequence[Comparison]) -> list[LotComparison]:
    return [lot for comparison in comparisons for lot in comparison.lots if lot.specimens]
