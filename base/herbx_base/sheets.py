"""CSV files for people's spreadsheets, in which users' text stays text."""

import csv
import io
from collections.abc import Iterable
from typing import TextIO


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
