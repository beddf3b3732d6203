"""Sites' names, as typed or as listed in a spreadsheet."""

import csv
import io
import re
import unicodedata
from pathlib import Path

from herbx_base.errors import RefusedError

MAX_LIST_BYTES = 10_000_000
_INVISIBLE = dict.fromkeys(map(ord, "\xad\u200b\u200e\u200f\u2060\ufeff"))  # Pasted with a name.
_SUM = re.compile(r"((grand|sub-?)?totals?|sum|총?합계|총계|소계|계)[\d:=,;.()]*", re.IGNORECASE)


def tidy_site(name: str) -> str:
    """Stations of one site must get the very same name: cohorts and ownership go by it."""
    tidy = unicodedata.normalize("NFC", " ".join(name.translate(_INVISIBLE).split()))
    unprintable = any(unicodedata.category(character) in ("Cc", "Cs") for character in tidy)
    if unprintable or len(tidy) > 200 or not any(map(str.isalnum, tidy)):
        raise RefusedError(
            "a site's name is up to 200 printable characters, with a letter or digit among them,"
            f" not {name[:250]!r}"
        )
    return tidy


def read_sites(path: Path) -> list[str]:
    """The column titled `site`, a row for each station. A bad row refuses the whole file."""
    if path.stat().st_size > MAX_LIST_BYTES:
        raise RefusedError(f"{path} is past the limit of {MAX_LIST_BYTES:,} bytes: split it")
    try:
        lines = io.StringIO(path.read_text("utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        raise RefusedError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    above, delimiter, titles = _find_titles(path, lines)
    column, sites = titles.index("site"), []
    rows = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in filter(lambda cells: "".join(cells).strip(), rows):
            if "".join(cells[len(titles) :]).strip():
                raise RefusedError("it has more cells than there are titles")
            name = "".join(cells[column : column + 1])
            for cell in (name, next(filter(str.strip, cells))):
                if _SUM.fullmatch("".join(cell.split())):
                    raise RefusedError(
                        f"{cell!r} may be a sum of the rows above, not a station: delete the row,"
                        " and if it is a station, name its site on the command line"
                    )
            if name.strip().lower() != "site":  # Joined files repeat their titles.
                sites.append(tidy_site(name))
    except (csv.Error, RefusedError) as error:
        raise RefusedError(f"{path}, line {above + rows.line_num}: {error}") from error
    return sites


def _find_titles(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:50], 1):
        # A lone column has no delimiter, so a comma in it is part of a name.
        for delimiter in [mark for mark in ",;\t|" if mark in line] or ["\x1f"]:
            [cells] = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
            titles = [cell.strip().lower() for cell in cells]
            if titles.count("site") == 1:
                return number, delimiter, titles
    raise RefusedError(f"{path} needs one column titled site: add that word as its first line")
