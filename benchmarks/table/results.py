"""The table: what was measured, and how each row compares and grows."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

SMALL, USUAL, LARGE = range(3)
HEADER = ("Feature", "Through", "Small", "Usual", "10 × usual", "Growth", "Peak MB", "Over Herb-X")


class Measure(NamedTuple):
    seconds: float
    peak_mb: float = 0
    """0 if it was not measured."""


@dataclass
class Row:
    measures: dict[int, Measure] = field(default_factory=dict)
    versus: "Row | None" = None
    """For a peer or a floor, the row of Herb-X that does the same job."""

    @property
    def growth(self) -> float | None:
        """Time on ten times the usual input, over time on the usual one."""
        if USUAL in self.measures and LARGE in self.measures:
            return self.measures[LARGE].seconds / self.measures[USUAL].seconds
        return None

    def cells(self) -> list[str]:
        times = [self.measures.get(size) for size in (SMALL, USUAL, LARGE)]
        peaks = [f"{each.peak_mb:,.0f}" for each in times if each and each.peak_mb]
        ratio = ""
        if self.versus:
            size = USUAL if USUAL in self.measures else SMALL
            times_over = self.measures[size].seconds / self.versus.measures[size].seconds
            ratio = f"{times_over:.1f}" if times_over >= 1 else f"1 / {1 / times_over:.2f}"
        growth = f"{self.growth:.1f}" if self.growth else ""
        return [*(_time(each) for each in times), growth, " → ".join(peaks[-2:]), ratio]


class Section:
    """Rows that share inputs. `size` says which of the three is being measured."""

    def __init__(self, title: str, inputs: Sequence[str]) -> None:
        self.title, self.inputs, self.size = title, inputs, SMALL
        self.rows: dict[tuple[str, str], Row] = {}

    def record(
        self, feature: str, through: str, measure: Measure, versus: Row | None = None
    ) -> Row:
        """Recorded again at one size, a row keeps its longest time and its highest peak."""
        row = self.rows.setdefault((feature, through), Row(versus=versus))
        kept = row.measures.get(self.size, measure)
        row.measures[self.size] = Measure(*map(max, kept, measure))
        return row

    def each_size(self, *sizes: int) -> Iterator[int]:
        for self.size, size in enumerate(sizes):
            print(f"== {self.title}: {self.inputs[self.size]}", file=sys.stderr, flush=True)
            yield size


def markdown(sections: Sequence[Section]) -> str:
    lines = [list(HEADER), ["---"] * 2 + ["--:"] * 6]
    for section in sections:
        titles = [each and f"**{each}**" for each in section.inputs] + [""] * (
            6 - len(section.inputs)
        )
        lines.append([f"**{section.title}**", "", *titles])
        lines += [[*names, *row.cells()] for names, row in section.rows.items()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def steepest(sections: Sequence[Section]) -> str:
    growths = [
        (row.growth, f"{section.title}: {feature}")
        for section in sections
        for (feature, _), row in section.rows.items()
        if row.growth and not row.versus
    ]
    return "The steepest growth is {:.1f} ({}).".format(*max(growths)) if growths else ""


def _time(measure: Measure | None) -> str:
    if measure is None:
        return ""
    return f"{measure.seconds * 1000:.0f} ms" if measure.seconds < 1 else f"{measure.seconds:.1f} s"
