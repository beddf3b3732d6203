"""One table, as text for people and as numbers for spreadsheets and programs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from herbx_base.sheets import sheet_bytes


class Mean(NamedTuple):
    """None stands for too few values."""

    mean: float | None
    sd: float | None
    digits: int

    @classmethod
    def of(cls, values: ArrayLike, digits: int = 2) -> "Mean":
        """Of the values that are not NaN, with the sample's standard deviation."""
        known = (every := np.asarray(values, float))[~np.isnan(every)]
        mean = float(known.mean()) if len(known) else None
        return cls(mean, float(known.std(ddof=1)) if len(known) > 1 else None, digits)

    def __str__(self) -> str:
        parts = (f"{each:,.{self.digits}f}" for each in self[:2] if each is not None)
        return " ± ".join(parts).replace("-", "−") or "–"


Cell = str | int | float | Mean
Row = dict[str, Cell]
"""Keyed by the columns' titles."""


@dataclass(frozen=True)
class Table:
    name: str
    rows: Sequence[Row]

    @property
    def header(self) -> list[str]:
        return list(self.rows[0])

    @property
    def texts(self) -> list[list[str]]:
        return [[_text(cell) for cell in row.values()] for row in self.rows]

    @property
    def records(self) -> list[dict[str, object]]:
        """Under plain keys, with each standard deviation in a field of its own."""
        records = []
        for row in self.rows:
            record: dict[str, object] = {}
            for title, cell in row.items():
                key = re.sub(r"\W+", "_", title.lower().replace("%", "percent")).strip("_")
                if isinstance(cell, Mean):
                    record |= {key: cell.mean, f"{key}_sd": cell.sd}
                else:
                    record[key] = None if cell != cell else cell
            records.append(record)
        return records


def write_csv(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    records = list(records)
    header = records[0] if records else ()
    path.write_bytes(sheet_bytes(header, (record.values() for record in records)))


def _text(cell: Cell) -> str:
    if isinstance(cell, float):
        cell = Mean.of([cell])
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
