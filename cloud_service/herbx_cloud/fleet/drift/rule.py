"""Whether a station's latest trays differ from its baseline or from its training data. No I/O.

The light and the camera are judged on what no lot can change, and so within a few trays. What the
seeds themselves show counts only once several lots in a row agree: one odd lot is a finding about
that lot, not about the station.
"""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median
from typing import Literal, NamedTuple

from herbx_protocol.message import Message
from herbx_protocol.trays import Conditions

BASELINE_TRAYS = 10
_WINDOW, _NEEDED = 5, 3
_LOTS = 3
_SPREADS = 6
"""A limit is at least this many of the baseline's median deviations."""
_DARK = 20
"""Added to levels before a ratio, or a black tray's noise would be a large change."""
_LEAST_CELLS = 6
_SHOWN = 40

Measure = Literal[
    "brightness", "colour", "sharpness", "position", "size", "unfamiliarity", "referrals"
]


class Seen(NamedTuple):
    conditions: Conditions
    lot: str
    """Its lot, or for a tray without one, its day."""
    model: str


class Reading(Message):
    measure: Measure
    baseline: float | None
    training: float | None = None
    now: float
    changed: bool
    recent: tuple[float, ...]
    """By tray, oldest first."""


class DriftReport(Message):
    baseline_trays: int
    readings: tuple[Reading, ...] = ()
    """Empty until the baseline is complete and a tray has followed it."""


def assess(
    baseline: Sequence[Seen], latest: Sequence[Seen], trained_referrals: float | None = None
) -> DriftReport:
    """`latest` follows `baseline`, oldest first. `trained_referrals` is the held-out share."""
    if len(baseline) < BASELINE_TRAYS or not latest:
        return DriftReport(baseline_trays=len(baseline))
    before = [each.conditions for each in baseline]
    after = [each.conditions for each in latest[-_SHOWN:]]
    model = latest[-1].model  # Another herb has another size.
    known = [each.conditions for each in baseline if each.model == model]
    since = [each for each in latest if each.model == model]
    readings = (
        _by_tray("brightness", _brightness, before, after, lambda usual: 0.06 * (usual + _DARK)),
        _by_tray("colour", _colour_from(before), before, after, lambda _: 0.03),
        _by_tray("sharpness", lambda c: c.edge_px, before, after, lambda usual: 0.35 * usual),
        _by_tray("position", _backdrop_from(before), before, after, lambda usual: 0.004 + usual),
        _by_lot("size", lambda c: c.size_px, known, since, None),
        _by_lot("unfamiliarity", lambda c: c.unfamiliarity, known, since, 1),
        _by_lot("referrals", lambda c: c.referred, known, since, trained_referrals),
    )
    return DriftReport(baseline_trays=len(baseline), readings=tuple(filter(None, readings)))


_Read = Callable[[Conditions], float | None]


def _values(read: _Read, trays: Sequence[Conditions]) -> list[float]:
    return [value for each in trays if (value := read(each)) is not None]


def _by_tray(
    measure: Measure,
    read: _Read,
    before: Sequence[Conditions],
    after: Sequence[Conditions],
    least_limit: Callable[[float], float],
) -> Reading | None:
    old, new = _values(read, before), _values(read, after)
    if len(old) < BASELINE_TRAYS // 2 or not new:
        return None
    usual = median(old)
    limit = max(least_limit(usual), _SPREADS * median(abs(value - usual) for value in old))
    changed = sum(abs(value - usual) > limit for value in new[-_WINDOW:]) >= _NEEDED
    now = median(new[-_WINDOW:])
    return Reading(measure=measure, baseline=usual, now=now, changed=changed, recent=tuple(new))


def _by_lot(
    measure: Measure,
    read: _Read,
    before: Sequence[Conditions],
    after: Sequence[Seen],
    training: float | None,
) -> Reading | None:
    lots: dict[str, list[float]] = {}
    for each in reversed(after):
        if (value := read(each.conditions)) is not None:
            lots.setdefault(each.lot, []).append(value)
    if not lots:
        return None
    old = _values(read, before)
    usual = median(old) if old else None
    last = [median(values) for values in lots.values()][:_LOTS]
    low, high = -math.inf, math.inf
    if measure == "size" and usual:
        low, high = usual / 1.25, usual * 1.25
    elif measure == "unfamiliarity":
        high = min(training or math.inf, math.inf if usual is None else usual + 0.25)
    elif measure == "referrals":
        high = 0.25 + min((each for each in (usual, training) if each is not None), default=1)
    return Reading(
        measure=measure,
        baseline=usual,
        training=training,
        now=median(last),
        changed=len(last) == _LOTS and (min(last) > high or max(last) < low),
        recent=tuple(_values(read, [each.conditions for each in after[-_SHOWN:]])),
    )


def _brightness(tray: Conditions) -> float | None:
    return fmean(tray.tray_rgb) if tray.tray_rgb else None


def _colour_from(baseline: Sequence[Conditions]) -> _Read:
    """The largest change in the balance of two channels, as a share."""
    colours = [each.tray_rgb for each in baseline if each.tray_rgb]
    usual = [median(channel) for channel in zip(*colours, strict=True)]

    def distance(tray: Conditions) -> float | None:
        if not (tray.tray_rgb and usual):
            return None
        gains = [_gain(*pair) for pair in zip(tray.tray_rgb, usual, strict=True)]
        return max(gains) - min(gains)

    return distance


def _backdrop_from(baseline: Sequence[Conditions]) -> _Read:
    """The mean change in the backdrop's pattern, beyond what a change of lamp explains."""
    cells = zip(*(each.backdrop for each in baseline), strict=True)
    seen = ([level for level in cell if level is not None] for cell in cells)
    usual = [median(levels) if len(levels) > 1 else None for levels in seen]

    def distance(tray: Conditions) -> float | None:
        pairs = [(new, old) for new, old in zip(tray.backdrop, usual, strict=True) if new and old]
        if len(pairs) < _LEAST_CELLS:
            return None
        lamp = median(new / old for new, old in pairs)
        return fmean(abs(_gain(new / lamp, old)) for new, old in pairs)

    return distance


def _gain(new: float, old: float) -> float:
    return math.log((new + _DARK) / (old + _DARK))
