import pytest

from herbx_protocol.lots import LotRecord
from tests.support.records import lot


def test_a_name_is_kept_as_it_was_meant():
    assert lot(reference=" \u1112\u1161\u11ab-1\r\n").reference == "한-1"  # As a scanner types it.


@pytest.mark.parametrize(
    ("typed", "why"),
    [(" \n", "blank"), ("L\t1", "one line"), ("\u0958" * 200, "at most 200"), (7, "valid string")],
    ids=["blank", "tab", "longer once composed", "number"],
)
def test_a_name_that_could_not_be_read_back_is_refused(typed, why):
    with pytest.raises(ValueError, match=why):
        LotRecord(**lot().model_dump() | {"supplier": typed})
