"""Lots as people read them on the command line."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from herbx.terminal.streams import percent, stdout

if TYPE_CHECKING:
    from herbx_protocol.lots import LotRecord
    from herbx_protocol.trays import ModelRef
    from herbx_protocol.verdicts import Prediction

Limit = Annotated[str, typer.Option(help="The highest acceptable counterfeit share, such as 2%.")]
ClaimOption = Annotated[
    str | None,
    typer.Option(
        "--claim",
        metavar="CLASS",
        help="The herb on the label. The default is the bundle's authentic class, if it has one.",
    ),
]


def model_text(model: "ModelRef") -> str:
    version = f" version {model.version}" if model.version else ""
    return f"{model.name}{version} ({model.sha256[:12]}{', synthetic' if model.synthetic else ''})"


def verdict_counts(predictions: Iterable["Prediction"]) -> str:
    count = [prediction.verdict for prediction in predictions].count
    return (
        f"{count('authentic')} authentic, {count('counterfeit')} counterfeit,"
        f" {count('refer')} referred"
    )


def print_result(lot: "LotRecord") -> None:
    from herbx_lots import wording

    decision = lot.decision
    if found := wording.recognised_as(lot.recognised, decision.tally.seeds):
        stdout.print(found.sentences("en"))
    steps = (step.sentences("en") for step in wording.advice(decision, lot.limit))
    stdout.print(f"{wording.headline(decision.outcome)}. {' '.join(steps)}")
    for way in [decision, lot.unaided] if lot.amendments else [decision]:
        headline = str(wording.headline(way.outcome))
        lead = "" if way is decision else f"Model alone: {headline.lower()}, "
        share = "no estimate" if way.share is None else f"{percent(way.share)} counterfeit"
        if count := way.tally.seeds:
            seeds = f"{count:,} seed{'s' * (count != 1)}"
            stdout.print(f"{lead}{share} ({wording.interval_text(way)}) in {seeds}")
    if lot.rivals:
        stdout.print(" ".join(each.sentences("en") for each in wording.coverage(lot)))
    check = "done" if lot.check else "not done"
    stdout.print(f"Model {model_text(lot.model)}; station check {check}")
