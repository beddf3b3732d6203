import csv
import html
import io
import json
import re
import uuid
from datetime import date, datetime, timedelta, timezone

import numpy as np
import pytest
from sqlalchemy import update

from herbx_cloud.fleet.membership import revoke
from herbx_cloud.lots import search
from herbx_lots.history import Moment
from herbx_lots.report import Report
from herbx_lots.report.evidence import Evidence
from herbx_lots.tally import tray_added
from herbx_protocol import lot_events as events
from herbx_store.schema.base import now
from herbx_store.schema.records import lots
from herbx_vision.photo.cutouts import Cutout, encode_cutout
from herbx_vision.photo.reading import frame_for_upload
from tests.cloud.databases import both_databases
from tests.support import records
from tests.support.bundles import tray
from tests.support.cloud import PASSPHRASE
from tests.support.console import client
from tests.support.lot_uploads import Uploader, clone, events_of
from tests.support.lots import JUDGE, TWO, Lot, pieces


@pytest.fixture
def http(app):
    return client(app, "viewer")


@both_databases
def test_lots_are_found_summed_by_supplier_and_exported_as_text(cloud, http):
    for site, reference, supplier, outcome, share in [
        ("Busan", "=1+1", "Acme", "fail", 0.3),
        ("Busan", "L_2", "ACME", "pass", 0.0),
        ("서울", "<i>3", "한약 100%", "fail", 0.5),
        ("서울", "L-4", "Unseen", "more", None),
    ]:
        lot = records.lot(id=uuid.uuid4().hex, reference=reference, supplier=supplier)
        decision = lot.decision.model_copy(update={"outcome": outcome, "share": share})
        Uploader(cloud, site).send(
            [records.lot_packet(lot.model_copy(update={"decision": decision}))]
        )
    today = now().astimezone().date()
    for address in ("/models/%00", "/api/versions/%00/comparison", "/api/training?name=%00"):
        assert http.get(address).status_code == 400

    def found(**wanted):
        answer = http.get("/api/lots", params=wanted).json()
        return {each["record"]["reference"] for each in answer["lots"]}

    assert found(supplier="acme ", outcome="", since="") == {"=1+1", "L_2"}
    assert found(site="서울", outcome="fail") == found(supplier="%") == {"<i>3"}
    assert found(text="l_") == {"L_2"}
    assert len(found(since=today, until=today)) == 4
    assert found(since=today + timedelta(1)) == found(until=today - timedelta(1)) == set()
    assert http.get("/lots", params={"since": date.min}).status_code == 422

    summed = [each.overall for each in search.by_supplier(cloud.store, search.Search())]
    assert [(each.lots, each.failed, each.mean) for each in summed] == [
        (1, 1, 0.5),
        (2, 1, 0.15),
        (1, 0, None),
    ]
    assert "&lt;i&gt;3" in http.get("/lots").text
    sheet = http.get("/api/lots.csv", params={"site": "Busan"}).content.decode("utf-8-sig")
    assert {row["lot"] for row in csv.DictReader(io.StringIO(sheet))} == {"'=1+1", "L_2"}


def test_a_report_waits_until_every_tray_has_arrived(station, http):
    cloud, counted, frame = station.cloud, station.lot(), tray(6, 3)
    record = records.tray(lot=counted.history.id, sack=1)[0]
    record = record.model_copy(update={"specimens": pieces(6, 3)})
    crops = [encode_cutout(Cutout(frame[:40, :40], np.full((40, 40), 255, np.uint8)))] * 9
    lot = counted.do(tray_added(record, crops)).record
    station.upload(counted)
    assert "have not arrived" in http.get(f"/lots/{lot.id}").text
    early = [http.get(f"/api/lots/{each}/report.html") for each in (lot.id, "0" * 32)]
    assert [(each.status_code, each.json()["retry"]) for each in early] == [
        (400, True),
        (404, True),
    ]

    for photo in (None, frame_for_upload(frame)):
        station.send(records.packets_of(record, crops, photo))
        report = http.get(f"/api/lots/{lot.id}/report.html").text
        assert ("photo is not in the cloud" in report) == (photo is None)
    address, korean = f"/api/lots/{lot.id}/report.html", {"accept-language": "ko"}
    assert 'lang="ko"' in http.get(address, headers=korean).text
    assert 'lang="ko"' in http.get(address, params={"language": "ko"}).text
    assert 'lang="en"' in http.get(address, params={"language": "en"}, headers=korean).text
    assert http.get(f"/lots/{lot.id}").text.count("/crops/") == 3
    assert report.count("data:image/jpeg") == 4
    again = http.get(f"/api/lots/{lot.id}/report.json").json()["trays"][0]
    assert again == {"photo": None, "voided": False} | record.model_dump(mode="json")

    def warnings():
        pages = ("/lots", f"/api/lots/{lot.id}/report.html")
        [row] = csv.DictReader(io.StringIO(http.get("/api/lots.csv").text))
        return ["Recalled model" in http.get(page).text for page in pages], row["model_recalled"]

    assert warnings() == ([False, False], "False")
    cloud.registry.recall([lot.model.sha256], "operator", "a drill", PASSPHRASE)
    assert warnings() == ([True, True], "True")


def page_of(http, lot):
    answer = http.get(f"/lots/{lot.history.id}")
    assert answer.status_code == 200, answer.text
    assert http.get(answer.url, headers={"accept-language": "ko"}).status_code == 200
    return answer.text


def sheet(http):
    return list(csv.DictReader(io.StringIO(http.get("/api/lots.csv").content.decode("utf-8-sig"))))


def stations_report(lot, form="json", stated=None):
    history, signer = lot.history, lot.signer
    trays = [
        Evidence(history.current(number, record, crops), b"", crops, None)
        for number, (record, crops) in enumerate(lot.trays, 1)
    ]
    return Report(stated or lot.record, history, trays, "station", now(), signer=signer).render(
        form
    )


def test_after_a_recall_the_clouds_report_has_the_new_verdicts(station, http):
    lot = station.lot().add(40).add(40)
    station.upload(lot)
    for number in (1, 2):
        lot.do(events.Rescored(tray=number, specimens=pieces(20, 20)))
    model = records.MODEL.model_copy(update={"sha256": "e" * 64})
    judge = JUDGE.model_copy(update={"model": model})
    station.upload(lot.do(events.JudgedAgain(judge=judge, backend="tensorrt")).find(1, 20).close())

    ours = http.get(f"/api/lots/{lot.history.id}/report.json").json()
    theirs = json.loads(stations_report(lot))
    assert {key for key in theirs if ours[key] != theirs[key]} == {"device", "made_at", "seal"}
    assert (lot.outcome, ours["lot"]["model"]["sha256"]) == ("fail", "e" * 64)
    assert ours["trays"][1]["specimens"][0]["verdict"] == "counterfeit"


def test_a_lot_with_no_finding_is_no_pass_for_its_supplier(station, http):
    clean = station.lot(1, checked=False, supplier="Clean").add(300).close()
    wrong = station.lot(2, reference="L-2").add(0, 30, label="<nux>")
    station.upload(clean)
    station.upload(wrong)
    summed = [each.overall for each in search.by_supplier(station.cloud.store, search.Search())]
    assert [(each.no_finding, each.mean) for each in summed] == [(0, pytest.approx(1)), (1, None)]
    assert http.get("/api/lots", params={"outcome": "pass"}).json()["total"] == 0
    listed, page = http.get("/lots").text, page_of(http, clean)
    assert "Wrong delivery" in listed
    assert "No finding (not a Pass)" in page
    assert not re.search("(badge|notice) good", listed + page)
    assert "This is &lt;nux&gt;" in page_of(http, wrong)
    assert {(row["result"], row["wrong_delivery"]) for row in sheet(http)} == {
        ("no-finding", ""),
        ("fail", "<nux>"),
    }


def test_a_fork_is_shown_wherever_its_lot_is(station, http):
    lot = station.lot().add(30)
    restored = clone(lot).add(300).close()
    station.upload(lot.add(20, 20).find(2, 20).close())
    station.upload(restored)
    page, listed = page_of(http, lot), http.get("/lots").text
    for text in (page, listed):
        assert ("Two histories" in text, "badge good" in text) == (True, False)
    assert "its result would be: Pass" in page
    assert "after event 3." in page
    [found] = http.get("/api/lots").json()["lots"]
    assert (found["record"]["forked"], found["record"]["decision"]["outcome"]) == (True, "fail")
    assert [(row["result"], row["forked"]) for row in sheet(http)] == [("fail", "True")]


@both_databases
def test_a_passs_page_says_if_another_test_keeps_it_from_counting(station, http):
    station.upload(first := station.lot(1).add(300).close())
    link = {"id": first.history.id, "reference": "L-1", "outcome": "pass"}
    station.upload(retest := station.lot(2, opened={"retest_of": link, "act": TWO}).add(0, 60))
    [notice] = re.findall('id="retest">(.*?)</p>', page_of(http, first), re.DOTALL)
    assert re.search(
        f'no longer counts.*href="/lots/{retest.history.id}".*Acme · herb · Fail', notice
    )
    (daegu := Uploader(station.cloud, "Daegu")).upload(unlinked := daegu.lot(3).add(300).close())
    assert re.search("failed at Incheon.*limit of 5% or less", page_of(http, unlinked))


def test_the_page_tells_who_undid_voided_weighed_released_and_retested(station, http):
    first = station.lot(1).add(20, 20).find(1, 20).close()
    link = {"id": first.history.id, "reference": "L-1", "outcome": "fail"}
    retest = station.lot(2, opened={"retest_of": link, "act": TWO}).add(20, 20).find(1, 20)
    first.do(events.Retested(retest={"id": retest.history.id, "reference": "L-1"}, **TWO))
    retest.void(1, **TWO | {"reason": "<b>Another lot"}).add(300)
    retest.do(events.Weighed(by="Kim", weights={"sample_g": 200, "picked_g": 1, "limit": 0.02}))
    station.upload(first)
    station.upload(retest.close().do(events.Released(by="Park")))

    assert f'href="/lots/{retest.history.id}"' in (page := page_of(http, first))
    assert "no longer counts" not in page
    page = page_of(http, retest)
    facts = dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", page, re.DOTALL))
    assert first.history.id in facts["Retest of"]
    assert "Kim, Lee" in facts["Fail undone"]
    assert "&lt;b&gt;Another lot" in facts["Tray 1, voided"]
    assert "Fail" in facts["With the voided trays counted"]
    assert "1 g of 200 g" in facts["By mass"]
    assert "Park" in facts["Released for sale"]
    assert ("<b>Another" in page, "/crops/" in page) == (False, False)
    assert "Repeated number" not in http.get("/lots").text

    station.upload(first.do(events.LotVoided(**TWO)))
    assert "Kim, Lee" in page_of(http, first)
    assert http.get("/api/lots", params={"outcome": "void"}).json()["total"] == 1


def test_a_repeated_photo_and_a_missing_event_are_shown(station, http):
    added = Lot().add(30).history.events[-1].event.change
    same = added.model_copy(update={"photo_sha256": "f" * 64})
    first, second = (station.lot(n, reference=f"L-{n}").do(same) for n in (1, 2))
    station.upload(first)
    *before, _, last = events_of(second.add(30).close())
    station.send([*before, last])
    assert http.get("/lots").text.count("Repeated photo") == 2
    page = page_of(http, second)
    assert f'href="/lots/{first.history.id}"' in page
    assert "1 later event waits" in page


def test_times_are_local_and_name_their_zone(station, http, in_seoul):
    lot = station.lot().add(30)
    night = datetime(2027, 1, 1, 23, 30, tzinfo=timezone.utc)
    station.upload(lot.do(events.Closed(by="Kim"), Moment(night)))
    page, [row] = http.get(f"/lots/{lot.history.id}").text, sheet(http)
    assert page.count("2027-01-02 08:30 KST") == 2
    assert row["closed_at"] == "2027-01-02T08:30:00+09:00"


def test_the_page_of_an_altered_lot_gives_no_result(station, http):
    station.upload(lot := station.lot().add(20, 20).find(1, 20).close())
    with station.cloud.store.write() as connection:
        connection.execute(update(lots).values(outcome="pass"))
    answer = http.get(f"/lots/{lot.history.id}", headers={"accept": "text/html"})
    assert (answer.status_code, "has been altered" in answer.text) == (400, True)


def test_a_report_is_verified_and_set_against_what_the_cloud_holds(station, http):
    def said(content):
        answer = http.post("/lots/verify", files={"file": ("report", content)})
        notice = re.search('"notice (good|bad)".*?</b> (.*?)</p>', answer.text, re.DOTALL)
        return f"{notice[1]}: {html.unescape(notice[2])}"

    assert 'type="file"' in http.get("/lots/verify").text
    lot = station.lot().add(300)
    restored, early = clone(lot).add(30), clone(lot)
    issued = stations_report(lot.close())
    assert re.match("good: .*has not reached the cloud", said(issued))
    station.upload(early)
    assert re.match("good: .*events that have not reached", said(issued))
    station.upload(lot)
    clouds = http.get(f"/api/lots/{lot.history.id}/report.csv").content
    assert said(issued) == said(clouds) == "good: The report is the lot's latest word."
    assert re.match("bad: .*changed after", said(issued.replace(b"Acme", b"Acne")))
    assert re.match("bad: .*not by a station", said(stations_report(Lot().add(300))))
    assert re.match("bad: .*no signature", said(b""))
    assert re.match("bad: .*does not hold", said(stations_report(restored)))

    station.upload(lot.do(events.Released(by="Park")))
    assert re.match("good: .*has not changed", said(issued))
    station.send(events_of(lot.find(1, 30).find(1, 60))[-1:])
    assert re.match("bad: .*may be out of date", said(issued))
    station.upload(lot)
    assert re.match("bad: .*out of date.*Fail", said(issued))
    passing = lot.record.model_copy(update={"decision": restored.record.decision})
    assert re.match("bad: .*what follows from", said(stations_report(lot, "csv", passing)))
    undone = stations_report(lot.find(1, 60, None, **TWO))
    assert re.match("bad: .*have not reached the cloud.*Fail", said(undone))
    revoke(station.cloud.store, station.id, "stolen")
    assert re.match("bad: .*revoked", said(stations_report(station.lot(7).add(300).close())))
