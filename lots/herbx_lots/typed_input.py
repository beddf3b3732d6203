"""A lot's limit, details and report file, as people type them. Quick to import, for commands."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from herbx_base.errors import RefusedError
from herbx_base.validation import describe

if TYPE_CHECKING:
    from herbx_lots.report import Format
    from herbx_protocol.lots import LotDetails


def parse_limit(text: str) -> float:
    """A share from `2%`, `2,5 %`, or a bare number that can be read only one way."""
    from herbx_protocol.lots import MAX_LIMIT, MIN_LIMIT

    readings = []
    if match := re.fullmatch(r"\s*(\d*[.,]?\d+)\s*([%％]?)\s*", text):
        number = float(match[1].replace(",", "."))
        readings = [round(number / 100, 10)] + ([] if match[2] else [number])
    shares = [share for share in readings if MIN_LIMIT <= share <= MAX_LIMIT]
    if len(shares) == 2:
        raise RefusedError("limit-ambiguous", text=text, share=shares[1])
    if not shares:
        raise RefusedError("limit-out-of-range", text=text, least=MIN_LIMIT, most=MAX_LIMIT)
    return shares[0]


def lot_details(limit: str, **typed: object) -> "LotDetails":
    from pydantic import ValidationError

    from herbx_protocol.lots import LotDetails

    try:
        return LotDetails.model_validate(typed | {"limit": parse_limit(limit)})
    except ValidationError as error:
        raise RefusedError("invalid-values", causes=describe(error.errors())) from error


def report_format(path: Path) -> "Format":
    """Also checks the folder, so that a slip is found before the work is done."""
    forms: dict[str, Format] = {".html": "html", ".htm": "html", ".json": "json", ".csv": "csv"}
    if path.suffix.lower() not in forms:
        raise RefusedError("report-format-unknown", about=path)
    if not path.parent.is_dir():
        raise RefusedError("report-folder-missing", folder=path.parent, about=path)
    return forms[path.suffix.lower()]
