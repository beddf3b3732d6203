"""Lots as people type and read them on the command line."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from herbx.terminal.streams import percent, stdout
from herbx_base.errors import RefusedError

if TYPE_CHECKING:
    from herbx_lots.report import Format
    from herbx_protocol.lots import LotDetails, LotRecord
    from herbx_protocol.trays import ModelRef
    from herbx_protocol.verdicts import Prediction

Limit = Annotated[str, typer.Option(help="The highest acceptable counterfeit share, such as 2%.")]


def parse_limit(text: str) -> float:
    """A share from `2%`, `2,5 %`, or a bare number that can be read only one way."""
    from herbx_protocol.lots import MAX_LIMIT, MIN_LIMIT

    readings = []
    if match := re.fullmatch(r"\s*(\d*[.,]?\d+)\s*([%％]?)\s*", text):
        number = float(match[1].replace(",", "."))
        readings = [round(number / 100, 10)] + ([] if match[2] else [number])
    shares = [share for share in readings if MIN_LIMIT <= share <= MAX_LIMIT]
    if len(shares) == 2:
        raise RefusedError(f"the limit {text} could be {text}% or {shares[1]:.0%}: add the % sign")
    if not shares:
        raise RefusedError(f"the limit {text!r} is not from {MIN_LIMIT:.1%} to {MAX_LIMIT:.0%}")
    return shares[0]


def lot_details(limit: str, **typed: object) -> "LotDetails":
    from pydantic import ValidationError

    from herbx_protocol.lots import LotDetails

    try:
        return LotDetails.model_validate(typed | {"limit": parse_limit(limit)})
    except ValidationError as error:
        from herbx_base.validation import describe

        raise RefusedError(describe(error.errors())) from error


def report_format(path: Path) -> "Format":
    """Also checks the folder, so that a slip is found before the work is done."""
    forms: dict[str, Format] = {".html": "html", ".htm": "html", ".json": "json", ".csv": "csv"}
    if path.suffix.lower() not in forms:
        raise RefusedError(f"{path}: a report's name ends in .html, .json or .csv")
    if not path.parent.is_dir():
        raise RefusedError(f"{path}: there is no folder {path.parent}")
    return forms[path.suffix.lower()]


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
    stdout.print(f"{wording.HEADLINES[decision.outcome]}. {wording.advice(decision, lot.limit)}")
    for way in [decision, lot.unaided] if lot.amendments else [decision]:
        lead = "" if way is decision else f"Model alone: {wording.HEADLINES[way.outcome].lower()}, "
        share = "no estimate" if way.share is None else f"{percent(way.share)} counterfeit"
        if way.tally.seeds:
            seeds = wording.counted(way.tally.seeds, "seed")
            stdout.print(f"{lead}{share} ({wording.interval_text(way)}) in {seeds}")
    check = "done" if lot.check else "not done"
    stdout.print(f"Model {model_text(lot.model)}; station check {check}")
