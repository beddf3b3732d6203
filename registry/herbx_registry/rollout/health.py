"""What stations' reports say of a candidate in the field. Pure.

There are no labels in the field, so the candidate is held against the stable version on the same
crops: an odd lot troubles both. Only trays count as health, and only reports count as faults, so a
silent station moves a rollout neither way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import Field

from herbx_protocol.message import Message
from herbx_protocol.plan import Comparison, LotComparison, ReleaseStatus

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
    min_trays: int = Field(default=10, ge=1)
    min_lots: int = Field(default=3, ge=2, le=20)
    referral_jump: float = Field(default=0.15, gt=0, le=1)
    """The share of a lot's specimens that the candidate may refer beyond the stable version's."""
    reversed: float = Field(default=0.25, gt=0, le=1)
    """The share of a lot's verdicts that may swap between authentic and counterfeit."""
    slowdown: float = Field(default=2.0, ge=1)


def is_enough(comparisons: Sequence[Comparison], limits: Limits) -> bool:
    lots = _lots(comparisons)
    return len(lots) >= limits.min_lots and sum(lot.trays for lot in lots) >= limits.min_trays


def find_regression(comparisons: Mapping[str, Comparison], limits: Limits) -> str | None:
    """Each station is also judged alone, or a large fleet would hide one site's trouble."""
    groups = {f"station {device}": [each] for device, each in comparisons.items()}
    for where, group in {**groups, "the cohort": list(comparisons.values())}.items():
        if is_enough(group, limits) and (fault := _regression(group, limits)):
            return f"on {where}, {fault}"
    return None


def _regression(group: Sequence[Comparison], limits: Limits) -> str | None:
    lots = _lots(group)
    worse = {
        "referrals jumped": sum(
            lot.referred_by_candidate - lot.referred_by_stable
            > limits.referral_jump * lot.specimens
            for lot in lots
        ),
        "verdicts were reversed": sum(
            lot.reversed > limits.reversed * lot.specimens for lot in lots
        ),
    }
    for what, count in worse.items():
        if count >= max(2, len(lots) / 3):
            return f"{what} in {count} of {len(lots)} lots"
    times = [(c.stable_ms, c.candidate_ms) for c in group if c.stable_ms and c.candidate_ms]
    slow = [(old, new) for old, new in times if new > old * limits.slowdown + LATENCY_SLACK_MS]
    if len(slow) > len(times) / 2:
        return "a specimen took {1:.1f} ms instead of {0:.1f}".format(*slow[0])
    return None


def _lots(comparisons: Sequence[Comparison]) -> list[LotComparison]:
    return [lot for comparison in comparisons for lot in comparison.lots if lot.specimens]
