"""A decision in words, the same on the terminal and in the report."""

import math

from herbx_protocol.lots import Decision, Outcome

HEADLINES: dict[Outcome, str] = {
    "pass": "Pass",
    "fail": "Fail",
    "review": "Review needed",
    "more": "More seeds needed",
    "inconclusive": "Inconclusive",
}


def limit_text(limit: float) -> str:
    return f"{limit * 100:g}%"


def interval_text(decision: Decision) -> str:
    """Rounded outwards, so that it never claims more than the rule."""
    low, high = math.floor(decision.low * 1000), math.ceil(decision.high * 1000)
    return f"{low / 10:.1f}% to {high / 10:.1f}%"


def advice(decision: Decision, limit: float) -> str:
    if decision.outcome in ("pass", "fail"):
        side = "below" if decision.outcome == "pass" else "above"
        return f"The counterfeit share is {side} the limit of {limit_text(limit)} by count."
    if decision.outcome == "inconclusive":
        return "Counting did not settle this lot: send a sample to a laboratory."
    if decision.outcome == "review":
        step = f"Review {counted(decision.tally.pending, 'flagged or referred seed')}."
    else:
        step = f"Inspect about {decision.more_seeds:,} more seeds."
    if decision.more_sacks:
        thin = ", ".join(map(str, decision.thin_sacks))
        if decision.more_sacks > len(decision.thin_sacks):
            step += f" Sample {counted(decision.more_sacks, 'more sack')} before the lot can pass."
            step += thin and f" Too few seeds came from sack {thin}."
        else:
            step += f" Take more seeds from sack {thin} before the lot can pass."
    return step


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
