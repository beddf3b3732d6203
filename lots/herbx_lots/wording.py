"""A decision in phrases, the same on a terminal, on a page and in the report."""

import math

from herbx_base.phrases import Phrase, phrase
from herbx_protocol.lots import Decision, Outcome

_HEADLINES: dict[Outcome, Phrase] = {
    "pass": phrase("outcome-pass"),
    "fail": phrase("outcome-fail"),
    "review": phrase("outcome-review"),
    "more": phrase("outcome-more"),
    "inconclusive": phrase("outcome-inconclusive"),
}


def headline(outcome: Outcome) -> Phrase:
    return _HEADLINES[outcome]


def limit_text(limit: float) -> str:
    return f"{limit * 100:g}%"


def interval_text(decision: Decision) -> Phrase:
    """Rounded outwards, so that it never claims more than the rule."""
    low, high = math.floor(decision.low * 1000), math.ceil(decision.high * 1000)
    return phrase("share-interval", low=low / 1000, high=high / 1000)


def advice(decision: Decision, limit: float) -> list[Phrase]:
    """A sentence each."""
    if decision.outcome == "pass":
        return [phrase("advice-below-limit", limit=limit_text(limit))]
    if decision.outcome == "fail":
        return [phrase("advice-above-limit", limit=limit_text(limit))]
    if decision.outcome == "inconclusive":
        return [phrase("advice-laboratory")]
    if decision.outcome == "review":
        steps = [phrase("advice-review", count=decision.tally.pending)]
    else:
        steps = [phrase("advice-more-seeds", count=decision.more_seeds)]
    if decision.more_sacks > len(decision.thin_sacks):
        steps.append(phrase("advice-more-sacks", count=decision.more_sacks))
        if decision.thin_sacks:
            steps.append(phrase("advice-thin-sacks", sacks=decision.thin_sacks))
    elif decision.more_sacks:
        steps.append(phrase("advice-fill-sacks", sacks=decision.thin_sacks))
    return steps
