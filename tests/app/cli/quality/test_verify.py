import json
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from herbx.cli.main import app
from herbx_base.errors import RefusedError
from herbx_cloud import backup
from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.fleet.membership import revoke
from herbx_cloud.lots import suppliers
from herbx_cloud.lots.repeats import MOST_NAMED
from herbx_protocol import lot_events as events
from herbx_protocol.lots import Act, LotLink, Weights
from herbx_store.restores import lift_hold
from herbx_store.schema.base import now
from herbx_store.schema.records import lot_events
from tests.support.cloud import enrol, new_cloud, serving
from tests.support.lot_uploads import Uploader, clone
from tests.support.lots import JUDGE, KIM, TWO, Lot
from tests.support.records import MODEL
from tests.support.releases import PASSPHRASE
from tests.support.reports import report_of

HEAVY = Weights(sample_g=9, picked_g=4, limit=0.02)


@pytest.fixture
def verify(tmp_path):
    """What the command prints, or the code of its refusal."""

    def run(report, *options):
        (path := tmp_path / "report").write_bytes(
            report if isinstance(report, bytes) else report.render("html")
        )
        done = CliRunner().invoke(app, ["verify", str(path), *options])
        if isinstance(done.exception, RefusedError):
            return done.exception.code
        assert done.exit_code == 0, done.exception
        return done.stdout

    return run


@pytest.fixture
def station(herbx_home):
    cloud = new_cloud(herbx_home)
    yield Uploader(cloud)
    cloud.store.close()


def retested(station, first, seed=77, herb="herb", **details):
    """The retest, by two people. The cloud has heard of it only from `first`."""
    link = LotLink(id=first.record.id, reference="L-1", outcome=first.outcome)
    judge = JUDGE.model_copy(update={"herb": herb})
    retest = station.lot(seed, opened={"retest_of": link, "act": TWO, "judge": judge}, **details)
    link = LotLink(id=retest.record.id, reference="L-1")
    station.upload(first.do(events.Retested(**TWO, retest=link)))
    return retest


def test_the_clouds_home_accepts_only_whole_reports_of_its_own_stations(station, verify):
    station.upload(lot := station.lot().add(1, 9).close())
    for form in ("html", "json", "csv"):
        content = report_of(lot).render(form)
        assert "signed by the station at Incheon" in (said := verify(content))
        assert "the final result: Fail." in said
        assert "altered" in verify(content.replace(b"Acme", b"Acne"))
    found = json.loads(verify(report_of(lot), "--json"))
    assert (found["outcome"], found["station"]["device_id"]) == ("fail", station.id)
    assert found["standing"]["holds"]
    assert verify(report_of(Lot().add(3))) == "report-untrusted"


def test_a_pass_that_the_cloud_knows_to_have_failed_is_refused(station, verify):
    lot = station.lot().add(160)
    twin, provisional = clone(lot).close(), report_of(lot)
    station.upload(lot.do(events.Weighed(**KIM, weights=Weights(sample_g=9, picked_g=0))))
    assert "out of date" in verify(provisional)
    station.upload(lot.add(0, 60).close())
    assert (verify(provisional), twin.outcome) == ("standing-superseded", "pass")
    assert verify(report_of(twin)) == "standing-other-history"


@pytest.mark.parametrize(("supplier", "fakes"), [("Acme", 60), ("Acme", 0), ("Other", 60)])
def test_once_a_lot_is_retested_only_the_retests_report_counts(station, verify, supplier, fakes):
    before = report_of(first := station.lot().add(160).close())
    retest = retested(station, first, supplier=supplier)
    assert verify(before) == "standing-retested"
    station.upload(retest.add(160, fakes).close())
    assert {verify(before), verify(report_of(first))} == {"standing-retested"}
    assert f"the final result: {'Fail' if fakes else 'Pass'}." in verify(report_of(retest))


@pytest.mark.parametrize("goods", [{"supplier": "Other"}, {"herb": "other"}, {"claim": "other"}])
def test_a_pass_of_other_goods_neither_cancels_a_result_nor_clears_it(station, verify, goods):
    report = report_of(first := station.lot().add(160).close())
    station.upload(other := retested(station, first, **goods).add(160).close())
    assert all("the final result: Pass." in verify(e) for e in (report, report_of(other)))
    station.upload(failed := retested(station, other, seed=78).add(0, 60).close())
    station.upload(retested(station, failed, seed=79, **goods).add(160).close())
    assert verify(report) == "standing-retested"
    assert json.loads(verify(report_of(failed), "--json"))["standing"]["holds"]


def test_a_retest_counts_though_the_first_test_does_not_name_it(station, verify):
    station.upload(first := station.lot().add(160).close())
    link = LotLink(id=first.record.id, reference="L-1", outcome="pass")
    station.upload(station.lot(77, opened={"retest_of": link, "act": Act(**TWO)}).add(160))
    assert verify(report_of(first)) == "standing-retested"


def test_a_void_retest_leaves_the_first_report_to_count(station, verify):
    report = report_of(first := station.lot().add(160).close())
    station.upload(retested(station, first).do(events.LotVoided(**TWO)))
    assert "the final result: Pass." in verify(report)
    station.upload(retested(station, first, seed=78))
    assert verify(report) == "standing-retested"


def test_a_pass_of_goods_that_failed_at_another_station_is_refused(station, verify):
    (daegu := Uploader(station.cloud, "Daegu")).upload(daegu.lot(seed=1).add(0, 60).close())
    same = station.lot(seed=2).add(160).close()
    assert verify(report_of(same)) == "standing-not-arrived-beside-fail"
    station.upload(same)
    station.upload(other := station.lot(seed=3, supplier="Other").add(160).close())
    assert verify(report_of(same)) == "standing-failed-unlinked"
    assert "the final result: Pass." in verify(report_of(other))


def test_a_fail_elsewhere_is_found_among_many_namesakes_and_under_a_merged_name(station, verify):
    daegu = Uploader(station.cloud, "Daegu")
    daegu.upload(daegu.lot(seed=1, supplier="Acme Ltd").add(0, 60).close())
    for seed in range(10, 11 + MOST_NAMED):
        daegu.upload(daegu.lot(seed, supplier=f"Other {seed}", checked=False))
    station.upload(lot := station.lot(seed=2).add(160).close())
    assert "the final result: Pass." in verify(report_of(lot))
    suppliers.merge(station.cloud.store, "Acme Ltd", "Acme", "operator")
    assert verify(report_of(lot)) == "standing-failed-unlinked"


@pytest.mark.parametrize("where", ["Daegu", "the first test"])
def test_two_people_answer_only_for_a_fail_that_came_before_their_retest(
    station, verify, monkeypatch, where
):
    def passing_retest(of, seed):
        monkeypatch.setattr("tests.support.lots.AT", now())
        station.upload(retest := retested(station, of, seed).add(160).close())
        return retest

    first = station.lot(1).add(160).close()
    daegu = Uploader(station.cloud, "Daegu")
    owner, failing = (
        (daegu, daegu.lot(2).add(160).close()) if where == "Daegu" else (station, first)
    )
    owner.upload(failing)
    retest = passing_retest(first, 77)
    assert "the final result: Pass." in verify(report_of(retest))
    owner.upload(failing.do(events.Weighed(**KIM, weights=HEAVY)))
    assert (failing.outcome, verify(report_of(retest))) == ("fail", "standing-failed-unlinked")
    assert "the final result: Pass." in verify(answer := report_of(passing_retest(retest, 78)))
    with station.cloud.store.write() as connection:
        connection.execute(lot_events.delete().filter_by(lot_id=failing.record.id))
    assert verify(answer) == "standing-failed-unlinked"


@pytest.mark.parametrize(("limit", "said"), [(0.05, "result: Pass."), (0.5, "failed-unlinked")])
def test_a_looser_retest_answers_for_no_fail(station, verify, monkeypatch, limit, said):
    (daegu := Uploader(station.cloud, "Daegu")).upload(daegu.lot(1).add(0, 60).close())
    monkeypatch.setattr("tests.support.lots.AT", now())
    first = station.lot(2, limit=limit).add(160).close()
    station.upload(retest := retested(station, first, limit=limit).add(160).close())
    assert said in verify(report_of(retest))


def test_retyping_the_supplier_escapes_no_later_fail(station, verify):
    first = station.lot().add(160).close()
    station.upload(retest := retested(station, first, supplier="Acme Ltd").add(160).close())
    station.upload(first.do(events.Weighed(**KIM, weights=HEAVY)))
    assert verify(report_of(retest)) == "standing-failed-unlinked"


def test_a_damaged_retest_is_not_blamed_on_the_first_test(station, verify):
    first = station.lot().add(160).close()
    station.upload(retest := retested(station, first).add(160).close())
    with station.cloud.store.write() as connection:
        connection.execute(lot_events.delete().filter_by(lot_id=retest.record.id))
    assert verify(report_of(first)) == "standing-retested"
    assert verify(report_of(retest)) == "lot-rows-missing"


def test_a_retest_answers_for_the_fail_that_it_repeats_whenever_that_arrives(station, verify):
    station.upload(retest := retested(station, station.lot().add(0, 60).close()).add(160).close())
    assert "the final result: Pass." in verify(report_of(retest))


def test_a_retest_of_another_suppliers_lot_answers_for_no_fail(station, verify, monkeypatch):
    (daegu := Uploader(station.cloud, "Daegu")).upload(daegu.lot(1).add(0, 60).close())
    monkeypatch.setattr("tests.support.lots.AT", now())
    station.upload(lot := retested(station, station.lot(2, supplier="Other").close()).add(160))
    assert verify(report_of(lot)) == "standing-failed-unlinked"


def test_a_pass_by_a_model_that_was_recalled_since_is_refused(station, verify):
    station.upload(passed := station.lot(seed=1).add(160).close())
    station.upload(failed := station.lot(seed=2, reference="L-2").add(0, 60).close())
    not_arrived = station.lot(seed=3, reference="L-3").add(160).close()
    reports = [report_of(each) for each in (passed, not_arrived)]
    assert all("the final result: Pass." in verify(each) for each in reports)
    station.cloud.registry.recall([MODEL.sha256], "operator", "misses roasted ones", PASSPHRASE)
    assert set(map(verify, reports)) == {"standing-model-recalled"}
    assert json.loads(verify(report_of(failed), "--json"))["standing"]["holds"]


def test_a_restored_cloud_accepts_no_pass_on_hold_or_that_a_station_knows_to_be_recalled(
    station, verify, tmp_path, monkeypatch
):
    station.upload(lot := station.lot().add(160).close())
    backup.back_up(station.cloud, tmp_path / "backup")
    backup.restore(tmp_path / "backup", tmp_path / "new")
    monkeypatch.setenv("HERBX_HOME", str(tmp_path / "new"))
    assert verify(report_of(lot)) == "standing-on-hold"
    with (store := Cloud.open(tmp_path / "new").store).write() as connection:
        lift_hold(connection)
    assert "the final result: Pass." in verify(report_of(lot))
    status = {"agent_version": "0.1.0", "releases": {"recalled": [MODEL.sha256]}}
    record_statuses(store, {station.id: json.dumps(status).encode()})
    assert verify(report_of(lot)) == "standing-model-recalled"


def test_a_revoked_stations_report_verifies_only_as_the_cloud_issues_it(station, verify):
    station.upload(lot := station.lot().add(3).close())
    revoke(station.cloud.store, station.id, "stolen")
    assert verify(report := report_of(lot)) == "report-station-revoked"
    assert "the cloud made it" in verify(replace(report, signer=station.cloud.authority.signer()))


def test_a_stations_home_trusts_its_fleet(herbx_home, tmp_path, verify):
    cloud = new_cloud(tmp_path / "elsewhere")
    report = report_of(Uploader(cloud).lot().add(3))
    assert verify(report) == "report-untrusted"
    with serving(cloud):
        enrol(cloud, herbx_home / "agent" / "identity", "Seoul")
    assert "provisional result: More pieces needed" in verify(report)
    assert verify(report_of(Lot().add(3))) == "report-untrusted"
    new_cloud(herbx_home).store.close()  # Of another fleet.
    assert "Only the cloud can say" in verify(report)


def test_a_file_that_nobody_signed_ends_with_status_1(verify, tmp_path):
    assert {verify(b""), verify(report_of(Lot(), signer=None))} == {"report-unsigned"}
    (of_format_1 := tmp_path / "old.json").write_text('{"format": 1, "lot": {}, "trays": []}')
    command = [sys.executable, "-m", "herbx", "verify", of_format_1]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, "bears no signature" in done.stderr) == (1, "", True)
