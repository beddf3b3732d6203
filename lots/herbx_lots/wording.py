"""A decision in phrases, the same on a terminal, on a page and in the report."""

import math
from collections import Counter
from collections.abc import Mapping

from herbx_base.phrases import Phrase, phrase, some_of
from herbx_protocol.lots import Decision, LotRecord, Outcome

_HEADLINES: dict[Outcome, Phrase] = {
    "pass": phrase("outcome-pass"),
    "fail": phrase("outcome-fail"),
    "review": phrase("outcome-review"),
    "more": phrase("outcome-more"),
    "inconclusive": phrase("outcome-inconclusive"),
    "no-finding": phrase("outcome-no-finding"),
}


def headline(outcome: Outcome) -> Phrase:
    return _HEADLINES[outcome]


def limit_text(limit: float) -> str:
    return f"{limit * 100:g}%"


def interval_text(decision: Decision) -> Phrase:
    """Rounded outwards, so that it never claims more than the rule."""
    low, high = math.floor(decision.low * 1000), math.ceil(decision.high * 1000)
    if decision.screening:
        return phrase("share-at-least", low=low / 1000) if low else phrase("share-unbounded")
    return phrase("share-interval", low=low / 1000, high=high / 1000)


def advice(decision: Decision, limit: float) -> list[Phrase]:
    """A sentence each."""
    if decision.outcome == "pass":
        return [phrase("advice-below-limit", limit=limit_text(limit))]
    if decision.outcome == "fail":
        return [phrase("advice-above-limit", limit=limit_text(limit))]
    if decision.outcome == "no-finding":
        return [phrase("advice-no-finding"), phrase("advice-pass-needs")]
    tally = decision.tally
    steps = []
    if tally.mostly_unfamiliar:
        steps.append(phrase("advice-unknown-herb", count=tally.unfamiliar, pieces=tally.seeds))
    if decision.outcome == "inconclusive":
        return [*steps, phrase("advice-laboratory")]
    if decision.outcome == "review":
        steps.append(phrase("advice-review", count=tally.pending))
    else:
        steps.append(phrase("advice-more-seeds", count=decision.more_seeds))
    if not tally.mostly_unfamiliar:
        steps += _sacks_needed(decision)
    return [*steps, phrase("advice-screening-only")] if decision.screening else steps


def wrong_delivery(recognised: Mapping[str, int], pieces: int) -> str | None:
    """The other class that most of the pieces were recognised as, if there is one."""
    return next((name for name, count in recognised.items() if 2 * count > pieces), None)


def recognised_as(recognised: Mapping[str, int], pieces: int) -> Phrase | None:
    """Names a wrong delivery, or else lists what was found among the pieces, if anything."""
    if name := wrong_delivery(recognised, pieces):
        return phrase("recognised-delivery", name=name, found=recognised[name], count=pieces)
    ranked = (+Counter(recognised)).most_common()
    found = [phrase("recognised-class", name=name, count=count) for name, count in ranked]
    return phrase("recognised-some", found=some_of(found)) if found else None


def coverage(lot: LotRecord, most: int = 8) -> list[Phrase]:
    """Which look-alikes the result speaks for. A sentence each, which names at most `most`."""
    rates, said = lot.rates, []
    known = [*dict.fromkeys([*lot.rivals, *rates.by_rival])]
    pooled = len(known) == 1 or not rates.by_rival
    rated = [] if lot.screening else known if pooled else [*rates.rated_rivals]
    if rated and pooled and len(rated) > 1:
        said.append(phrase("covers-together", rivals=some_of(rated, most)))
    elif rated:
        said.append(phrase("covers-rivals", rivals=some_of(rated, most)))
    elif lot.screening:
        said.append(phrase("covers-none"))
    if unmeasured := [name for name in known if name not in rated]:
        said.append(phrase("covers-not-measured", rivals=some_of(unmeasured, most)))
    return [*said, phrase("covers-not-unseen")]


def _sacks_needed(decision: Decision) -> list[Phrase]:
    more, thin = decision.more_sacks, decision.thin_sacks
    too_few = [phrase("advice-thin-sacks", sacks=thin)] if thin else []
    if more <= len(thin):
        if decision.screening:
            return too_few if more else []
        return [phrase("advice-fill-sacks", sacks=thin)] if more else []
    if decision.screening:
        return [phrase("advice-screen-more-sacks", count=more), *too_few]
    return [phrase("advice-more-sacks", count=more), *too_few]
