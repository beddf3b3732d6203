"""Sites' names, as typed or as listed in a spreadsheet."""

import re
import unicodedata
from pathlib import Path

from herbx_base.errors import RefusedError
from herbx_base.sheets import Row, SheetReader

MAX_LIST_BYTES = 10_000_000
_INVISIBLE = dict.fromkeys(map(ord, "\xad\u200b\u200e\u200f\u2060\ufeff"))  # Pasted with a name.
_SUM = re.compile(r"((grand|sub-?)?totals?|sum|총?합계|총계|소계|계)[\d:=,;.()]*", re.IGNORECASE)


def tidy_site(name: str) -> str:
    """Stations of one site must get the very same name: cohorts and ownership go by it."""
    tidy = unicodedata.normalize("NFC", " ".join(name.translate(_INVISIBLE).split()))
    unprintable = any(unicodedata.category(character) in ("Cc", "Cs") for character in tidy)
    if unprintable or len(tidy) > 200 or not any(map(str.isalnum, tidy)):
        raise RefusedError("site-name-invalid", name=name[:250])
    return tidy


def read_sites(path: Path) -> list[str]:
    """The column titled `site`, a row for each station. A bad row refuses the whole file."""
    with path.open("rb") as file:
        sheet = SheetReader(file.read(MAX_LIST_BYTES + 1), str(path), [("site",)], MAX_LIST_BYTES)
    sites = []
    for row in sheet.rows():
        try:
            sites.append(_site_of(row))
        except RefusedError as error:
            sheet.reject(row.number, error.phrase)
    sheet.check()
    return sites


def _site_of(row: Row) -> str:
    (name,) = row.wanted
    for cell in (name, next(filter(str.strip, row.cells))):
        if _SUM.fullmatch("".join(cell.split())):
            raise RefusedError("site-may-be-a-sum", cell=cell)
    return tidy_site(name)
