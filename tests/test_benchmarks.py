import importlib
import pkgutil

import benchmarks
from benchmarks.table.results import Measure, Section, markdown


def test_every_study_still_imports_and_says_what_it_measures():
    names = [each.name for each in pkgutil.iter_modules(benchmarks.__path__) if not each.ispkg]
    assert names
    for name in names:
        assert importlib.import_module(f"benchmarks.{name}").__doc__


def test_a_row_keeps_its_worst_and_shows_its_growth_and_ratio():
    section = Section("Title", ("1", "10", "100"))
    for size in section.each_size(1, 10, 100):
        section.record("Ours", "command", Measure(size / 100, 50))
        ours = section.record("Ours", "command", Measure(size**2 / 100, 20))
        section.record("Theirs", "", Measure(size / 20), ours)
    assert markdown([section]).splitlines()[-2:] == [
        "| Ours | command | 10 ms | 1.0 s | 100.0 s | 100.0 | 50 → 50 |  |",
        "| Theirs |  | 50 ms | 500 ms | 5.0 s | 10.0 |  | 1 / 2.00 |",
    ]
