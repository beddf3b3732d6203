import csv
import io
import re

import pytest

from herbx_base.sheets import SheetError
from herbx_cloud.labelling.pool.label_sheets import import_sheet, write_blank_labels
from herbx_cloud.labelling.pool.listing import list_lots, list_specimens
from tests.cloud.labelling.standing import states
from tests.support.pools import station_lot


@pytest.fixture
def ids(pool):
    return station_lot(pool.store, "=1+1")[1]


@pytest.mark.parametrize(
    "sheet",
    [
        "specimen,label\n{0},real\n{1},fake\n{2},not-a-seed\n{3},\n",
        "\ufeffSpecimen ID;Label;\r\n{0};REAL;\r\n;;\r\n{1}; Fake ;\r\n{2};Not a seed;\r\n",
        'sep=;\nLabels, May\n\nlabel;note;specimen\nreal;"a;\nb";{0}\nfake;;{1}\nnot_a_seed;;{2}',
        "specimen\tlabel\r{0}\treal\r{1}\tfake\rspecimen\tlabel\r{2}\tnot-a-seed\r{0}\treal\r{3}",
    ],
)
def test_a_sheet_as_people_save_it(pool, ids, sheet):
    _, count = import_sheet(pool, sheet.format(*ids).encode(), "a.csv", "expert")
    assert (count, states(pool)) == (3, ["real", "fake", "not-a-seed", "unlabelled"])


def test_one_bad_row_stops_all_and_each_is_named(pool, ids):
    rows = ["Title", "specimen,label", "{0},real", "{1},rael", "{0},fake", "7,real", "{2},a,b"]
    with pytest.raises(SheetError) as error:
        import_sheet(pool, "\n".join(rows).format(*ids).encode(), "a.csv", "expert")
    expected = [
        "row 4: 'rael' is not",
        "row 5: row 3 says",
        "row 6: 'real' has no",
        "row 7: it has",
    ]
    for problem, start in zip(
        str(error.value).partition("a.csv: ")[2].split("; "), expected, strict=True
    ):
        assert problem.startswith(start)
    quoted = rf"a\.csv|rael|real|fake|cannot-tell|not-a-seed|{ids[0]}"
    assert not re.search("[a-z]", re.sub(quoted, "", error.value.phrase.sentences("ko")))
    assert set(states(pool)) == {"unlabelled"}


@pytest.mark.parametrize(
    ("sheet", "encoding", "message"),
    [
        ("specimen,label\n{0},산조인", "cp949", "row 2: .*산조인"),
        ('specimen,label,note\n{0},real,"oops\n{1},fake,\n', "utf-8", "row 2: .*quotation"),
        ("specimen,label,label\n{0},real,fake", "utf-8", "two columns"),
        ("specimen,label\n{0},", "utf-8", "no row has a label"),
        ("lot,label\n=1+1,real", "utf-8", "column titles"),
        ("lot,label,percent\n=1+1,real,", "utf-8", "write 'pure'"),
        ("lot,label,percent\n=1+1,real,1", "utf-8", "could be 1% or 100%"),
        ("lot,label,percent\n=1+1,real,101", "utf-8", "101% is no share"),
        ("lot,label,percent\n=1+1,real,95\n=1+1,fake,95", "utf-8", "row 3: .*more than 100%"),
        ("specimen,lot,label\n,=1+1,real", "utf-8", "has no specimen ''"),
    ],
)
def test_an_unclear_sheet_says_why(pool, ids, sheet, encoding, message):
    with pytest.raises(SheetError, match=message):
        import_sheet(pool, sheet.format(*ids).encode(encoding), "a.csv", "expert")
    assert set(states(pool)) == {"unlabelled"}


@pytest.mark.parametrize(("percent", "share"), [("Pure", 1), ("100,0 %", 1), ("97,5", 0.975)])
def test_a_sheet_of_lab_results(pool, ids, percent, share):
    import_sheet(pool, f"Lot;Label;Percent\n'=1+1;fake;{percent}".encode(), "lab.csv", "lab")
    assert list_lots(pool)[0].opinions[0].share == share
    assert set(states(pool)) == {"fake" if share == 1 else "unlabelled"}


def test_a_sheet_holds_mixtures_and_names_its_labs(pool, ids):
    rows = ["Lot,Lab,Label,Percent", "=1+1,A,real,93", "=1+1,a,fake,7", "=1+1,B,fake,95"]
    assert import_sheet(pool, "\n".join(rows).encode(), "labs.csv", "clerk")[1] == 3
    assert list_lots(pool)[0].state == "disputed"


def test_the_listing_holds_no_formula_and_imports_once_filled_in(pool, ids):
    write_blank_labels(list_specimens(pool), file := io.StringIO(newline=""))
    rows = list(csv.reader(file.getvalue().removeprefix("\ufeff").splitlines()))
    assert rows[1] == [ids[0], "", "unlabelled", "'=1+1", "Seoul", ""]
    filled = file.getvalue().replace(f'"{ids[1]}",""', f'"{ids[1]}",fake')
    import_sheet(pool, filled.encode(), "a.csv", "expert")
    assert states(pool) == ["unlabelled", "fake", "unlabelled", "unlabelled"]
