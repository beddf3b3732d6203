"""Labels to and from spreadsheets. A file is taken whole or not at all, with its bad rows named."""

import csv
import io
import re
from collections.abc import Iterable
from functools import cache
from itertools import product
from typing import NamedTuple, TextIO

from herbx_base.errors import RefusedError
from herbx_base.sheets import write_sheet
from herbx_cloud.labelling.pool.labels import find_specimens, lot_label, parse_share, record
from herbx_cloud.labelling.pool.listing import LotIndex, SpecimenRow
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.labelling.pool.truth import Label
from herbx_protocol.lots import folded

MAX_SHEET_BYTES = 256 * 2**20

_TITLE_ROWS = 50
_ROWS_NAMED = 20
_LAYOUTS = (("specimen", "label"), ("lot", "label", "percent"))


class SheetError(RefusedError):
    def __init__(self, name: str, problems: list[str]) -> None:
        self.problems = problems
        more = len(problems) - _ROWS_NAMED
        named = "; ".join(problems[:_ROWS_NAMED]) + (f"; and {more:,} more" if more > 0 else "")
        super().__init__(f"nothing was imported from {name}: {named}")


class _Row(NamedTuple):
    number: int
    target: str
    label: str
    percent: str = ""


def write_blank_labels(rows: Iterable[SpecimenRow], file: TextIO) -> int:
    """A sheet with an empty `label` column, which hides what the model said. Returns its rows."""
    cells = ((row.id, None, row.label or row.state, row.lot, row.site, row.photo) for row in rows)
    return write_sheet(file, ("specimen", "label", "current", "lot", "site", "photo"), cells)


def import_sheet(pool: Pool, content: bytes, name: str, author: str) -> tuple[int, int]:
    """Returns the batch and how many labels it holds. Raises `SheetError`."""
    problems: dict[int, str] = {}
    layout, rows = _read(content, name, problems)
    lots = LotIndex(pool) if layout[0] == "lot" else None
    seeds = {} if lots else find_specimens(pool, [row.target for row in rows])
    label_named = cache(pool.label_named)

    def parsed(row: _Row) -> Label:
        if lots:
            return lot_label(pool, lots.find(row.target).id, row.label, parse_share(row.percent))
        if row.target not in seeds:
            raise RefusedError(f"{pool.name!r} has no specimen {row.target!r}")
        return Label("specimen", *seeds[row.target], label_named(row.label))

    first: dict[tuple[str, int | None], tuple[int, Label]] = {}
    for row in rows:
        try:
            label = parsed(row)
            number, earlier = first.setdefault((label.target, label.position), (row.number, label))
            if earlier != label:
                raise RefusedError(f"row {number} says otherwise of {row.target!r}")
        except RefusedError as error:
            problems[row.number] = str(error)
    if problems:
        raise SheetError(name, [f"row {n}: {cause}" for n, cause in sorted(problems.items())])
    if not first:
        raise SheetError(name, ["no row has a label"])
    return record(pool, [label for _, label in first.values()], author, note=name), len(first)


def _read(
    content: bytes, name: str, problems: dict[int, str]
) -> tuple[tuple[str, ...], list[_Row]]:
    """The layout, and the rows that have been filled in."""
    if len(content) > MAX_SHEET_BYTES:
        raise SheetError(name, [f"it is past the limit of {MAX_SHEET_BYTES >> 20} MB: split it"])
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SheetError(name, ["it is not UTF-8 text: save it as 'CSV UTF-8'"]) from error
    lines = io.StringIO(text, newline="").readlines()
    delimiter, number, header, layout = _header(lines[:_TITLE_ROWS], name)
    columns = [header.index(title) for title in layout]
    rows = []
    try:
        # Strict, or an unclosed quotation mark would swallow the rows after it.
        for cells in csv.reader(
            lines[number:], delimiter=delimiter, skipinitialspace=True, strict=True
        ):
            number += 1
            wanted = [_plain(cells[at]) if at < len(cells) else "" for at in columns]
            if any(cell.strip() for cell in cells[len(header) :]):
                problems[number] = f"it has more cells than the header's {len(header)}"
            elif any(wanted[1:]) and tuple(map(_title, wanted)) != layout:
                rows.append(_Row(number, *wanted))
    except csv.Error as error:
        problems[number + 1] = f"{error}: check its quotation marks"
    return layout, rows


def _header(lines: list[str], name: str) -> tuple[str, int, list[str], tuple[str, ...]]:
    """The delimiter, the header's row number, its titles and the layout that they show."""
    for (number, line), delimiter, layout in product(enumerate(lines, 1), ",;\t|", _LAYOUTS):
        cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
        titles = [_title(cell) for cell in cells]
        if set(layout) <= set(titles):
            if twice := [title for title in layout if titles.count(title) > 1]:
                raise SheetError(name, [f"two columns are titled {twice[0]!r}"])
            return delimiter, number, titles, layout
    layouts = " or ".join(f"[{', '.join(layout)}]" for layout in _LAYOUTS)
    raise SheetError(name, [f"no row near the top has the column titles {layouts}"])


def _title(cell: str) -> str:
    return re.sub(r"[ _-]id$| ?\(%\)$", "", folded(cell))


def _plain(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a number or formula."""
    return cell.strip().removeprefix("'")
