import pytest

from herbx_protocol.verdicts import ErrorCounts, VerdictCounts
from herbx_registry.versions.figures import Figures, GateSettings
from herbx_registry.versions.gates import check_gates


def counts(each=1000, missed=0, false_alarms=0, referred=0):
    return ErrorCounts(
        of_authentic=VerdictCounts(
            authentic=each - false_alarms - referred, counterfeit=false_alarms, refer=referred
        ),
        of_counterfeit=VerdictCounts(authentic=missed, counterfeit=each - missed),
    )


def figures(**changes):
    fields = {"lots": 4, "counts": counts(), "ms_per_specimen": 3}
    return Figures(**fields | {"by_site": {"a": counts()}, "by_size": {"a": counts()}} | changes)


def blocking(candidate, serving=None):
    return [gate.name for gate in check_gates(candidate, serving, GateSettings()) if gate.fault]


@pytest.mark.parametrize(
    ("gate", "regressed", "over_limit"),
    [
        ("missed counterfeits", {"counts": counts(missed=10)}, {"counts": counts(missed=40)}),
        ("false alarms", {"counts": counts(false_alarms=30)}, {"counts": counts(false_alarms=60)}),
        ("referred", {"counts": counts(referred=200)}, {"counts": counts(referred=600)}),
        ("latency", {"ms_per_specimen": 6}, {"ms_per_specimen": 60}),
        (
            "worst site",
            {"by_site": {"a": counts(), "b": counts(50, missed=5)}},
            {"by_site": {"a": counts(), "b": counts(50, missed=10)}},
        ),
        (
            "worst size group",
            {"by_size": {"a": counts(50, false_alarms=5)}},
            {"by_size": {"a": counts(50, false_alarms=10)}},
        ),
    ],
)
def test_regression_blocks_and_so_does_a_missed_limit_with_no_rival(gate, regressed, over_limit):
    assert blocking(figures(**regressed)) == []
    assert blocking(figures(), figures(**regressed)) == []
    assert blocking(figures(**regressed), figures()) == [gate]
    assert blocking(figures(**over_limit)) == [gate]
    assert blocking(figures(**over_limit), figures(**over_limit)) == [gate]


@pytest.mark.parametrize("candidate", [None, figures(counts=counts(49)), figures(lots=1)])
def test_too_little_test_data_blocks(candidate):
    assert blocking(candidate) == ["test data"]


def test_audit_blocks_on_a_flag_or_on_more_flips_than_the_serving_version():
    flipping, steady = (figures(audit={"flipped_blur": share}) for share in (0.04, 0))
    assert blocking(flipping, steady) == ["flips under shifts"]
    assert blocking(figures(audit_flags=("it relies on size",))) == ["audit"]


def test_one_error_among_a_few_seeds_does_not_make_a_worst_site():
    assert blocking(figures(by_site={"a": counts(), "b": counts(3, missed=1)}), figures()) == []
