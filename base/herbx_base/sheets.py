"""CSV files for people's spreadsheets: read as they save them, and written so text stays text."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

from herbx_base.errors import RefusedError
from herbx_base.phrases import Phrase, phrase, some_of

Layout = tuple[str, ...]
"""The titles of the columns that a reader needs, in the order that it wants them."""

_TITLE_ROWS = 50
_ROWS_NAMED = 20
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"


class SheetError(RefusedError):
    """Nothing was taken from the file."""


class Row(NamedTuple):
    number: int
    """As a spreadsheet counts, so a cell of several lines is in one row."""
    wanted: list[str]
    """The layout's cells."""
    cells: list[str]


class SheetReader:
    """Finds the first row near the top that has a layout's titles, and reads the rows beneath.

    Take `rows()`, `reject` the bad ones, and call `check()` before acting on any.
    """

    def __init__(
        self,
        content: bytes,
        name: str,
        layouts: Sequence[Layout],
        max_bytes: int,
        title: Callable[[str], str] = lambda cell: cell.strip().lower(),
    ) -> None:
        """`title` gives a cell as the layouts would spell it."""
        if len(content) > max_bytes:
            raise SheetError("sheet-too-large", name=name, limit=max_bytes)
        try:
            self._lines = io.StringIO(content.decode("utf-8-sig"), newline="").readlines()
        except UnicodeDecodeError as error:
            raise SheetError("sheet-not-utf-8", name=name) from error
        self._name, self._title = name, title
        self._faults: dict[int, Phrase] = {}
        self._above, self._delimiter, self._titles, self.layout = self._find_header(layouts)

    def rows(self) -> Iterator[Row]:
        """Without empty rows and the titles that joined files repeat. Rejects malformed rows."""
        number, width = self._above, len(self._titles)
        columns = [self._titles.index(title) for title in self.layout]
        # Strict, or an unclosed quotation mark would swallow the rows after it.
        rows = csv.reader(
            self._lines[number:], delimiter=self._delimiter, skipinitialspace=True, strict=True
        )
        try:
            for cells in rows:
                number += 1
                wanted = [cells[at] if at < len(cells) else "" for at in columns]
                if "".join(cells[width:]).strip():
                    self.reject(number, phrase("sheet-row-too-wide", titles=width))
                elif "".join(cells).strip() and not self._repeats_header(wanted):
                    yield Row(number, wanted, cells)
        except csv.Error:
            self.reject(number + 1, phrase("sheet-row-malformed"))

    def reject(self, number: int, cause: Phrase) -> None:
        self._faults[number] = cause

    def check(self) -> None:
        """Raises `SheetError`, which names the first of the rejected rows."""
        if self._faults:
            rows = (phrase("sheet-row", row=n, cause=self._faults[n]) for n in sorted(self._faults))
            raise SheetError("sheet-rows-bad", name=self._name, rows=some_of(rows, _ROWS_NAMED))

    def _repeats_header(self, wanted: list[str]) -> bool:
        return all(self._title(a) == b for a, b in zip(wanted, self.layout, strict=True))

    def _find_header(self, layouts: Sequence[Layout]) -> tuple[int, str, list[str], Layout]:
        listed = [f"[{', '.join(layout)}]" for layout in layouts]
        refusal = SheetError("sheet-titles-missing", name=self._name, layouts=listed)
        for number, delimiter, titles in self._candidates():
            for layout in (each for each in layouts if set(each) <= set(titles)):
                if not (twice := [title for title in layout if titles.count(title) > 1]):
                    return number, delimiter, titles, layout
                refusal = SheetError("sheet-title-twice", name=self._name, title=twice[0])
                if len(layout) > 1:  # One word, repeated, may be a heading above the titles.
                    raise refusal
        raise refusal

    def _candidates(self) -> Iterator[tuple[int, str, list[str]]]:
        """Each line near the top, as titles split by each delimiter that it holds."""
        for number, line in enumerate(self._lines[:_TITLE_ROWS], 1):
            # A lone column has no delimiter, so a comma in it is part of a cell.
            for delimiter in [mark for mark in _DELIMITERS if mark in line] or [_NO_DELIMITER]:
                start = line[:100_000].replace("\0", "?")  # Python 3.10's reader refuses it.
                [cells] = csv.reader([start], delimiter=delimiter, skipinitialspace=True)
                yield number, delimiter, list(map(self._title, cells))


def write_sheet(file: TextIO, header: Iterable[str], rows: Iterable[Iterable[object]]) -> int:
    """Returns how many rows it wrote. Open the file with `newline=""`."""
    file.write("\ufeff")  # Without it, Excel reads Korean as a legacy code page.
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_cell, header))
    count = 0
    for row in rows:
        writer.writerow(map(_cell, row))
        count += 1
    return count


def sheet_bytes(header: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    write_sheet(text, header, rows)
    return text.getvalue().encode(errors="replace")  # A file's name need not be valid Unicode.


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@＝＋－＠")):
        return f"'{value}"
    return round(value, 6) if isinstance(value, float) else value
