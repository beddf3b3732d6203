import pytest

from herbx_base.phrases import phrase
from herbx_base.sheets import SheetError, SheetReader, sheet_bytes

PAIR, LONE = ("lot", "label"), ("site",)


def read(content, layout=PAIR):
    sheet = SheetReader(content, "a.csv", [("other", "label"), layout], 1000)
    rows = [(row.number, *row.wanted) for row in sheet.rows()]
    sheet.check()
    return rows


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_rows_are_found_and_numbered_as_a_spreadsheet_shows_them(delimiter, newline):
    text = '\ufeffMay\n\nLabel, note,LOT\n산조인,"two\nlines",1\n,,\nlabel,note,lot\nfake\n'
    content = text.replace(",", delimiter).replace("\n", newline).encode()
    assert read(content) == [(4, "1", "산조인"), (7, "", "fake")]


def test_a_lone_column_keeps_its_commas_and_may_stand_under_a_repeated_heading():
    assert read(b"Site,Site\nsite\nBusan, pier 3", LONE) == [(3, "Busan, pier 3")]


@pytest.mark.parametrize(
    ("content", "layout", "code"),
    [
        (b"lot,label\n" * 101, PAIR, "sheet-too-large"),
        ("lot,label".encode("utf-16"), PAIR, "sheet-not-utf-8"),
        ("lot,label".encode("utf-16-le"), PAIR, "sheet-titles-missing"),
        (b"", PAIR, "sheet-titles-missing"),
        (b"\n" * 50 + b"lot,label", PAIR, "sheet-titles-missing"),
        (b"lot,label,label\n1,a,b\nlot,label\n2,a", PAIR, "sheet-title-twice"),
        (b"site,site\na,b", LONE, "sheet-title-twice"),
        (b"lot,label\n1,a,b", PAIR, "sheet-rows-bad"),
        (b'lot,label\n1,"a\n2,b', PAIR, "sheet-rows-bad"),
    ],
)
def test_an_unclear_sheet_is_refused_by_name(content, layout, code):
    with pytest.raises(SheetError, match=r"a\.csv") as raised:
        read(content, layout)
    assert raised.value.code == code


def test_the_first_bad_rows_are_named_in_order():
    sheet = SheetReader(b"site\n" + b"x\n" * 25, "a.csv", [LONE], 1000)
    for row in reversed(list(sheet.rows())):
        sheet.reject(row.number, phrase("value-missing"))
    with pytest.raises(SheetError, match=r"a\.csv: row 2: .*; row 21: [^;]* and 5 more$"):
        sheet.check()


def test_what_is_written_holds_no_formula_and_reads_back():
    content = sheet_bytes(PAIR, [("=1+1", 'a "b",\nc'), (-1, 1 / 3)])
    assert read(content) == [(2, "'=1+1", 'a "b",\nc'), (3, "-1", "0.333333")]
