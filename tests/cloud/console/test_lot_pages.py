import csv
import io
import uuid
from datetime import date, timedelta

import pytest

from herbx_cloud.cloud import Cloud
from herbx_cloud.console.app import build_console
from herbx_cloud.ingest.storing import Delivery, ingest
from herbx_cloud.lots import search
from herbx_lots.photo_lot import PhotoLot
from herbx_lots.tally import decided
from herbx_protocol.lots import LotDetails
from herbx_protocol.packets import lot_packet
from herbx_store.schema.base import now
from herbx_vision.model.inference import Model
from herbx_vision.photo.cutouts import encode_cutout
from herbx_vision.photo.reading import frame_for_upload
from tests.support import records
from tests.support.bundles import colour_bundle, tray
from tests.support.cloud import admit, new_cloud
from tests.support.console import client
from tests.support.releases import PASSPHRASE
from tests.support.services import new_database


def send(cloud: Cloud, packets, site="Busan"):
    device = admit(cloud.store, site)
    ingest(cloud.store, [Delivery(device, each) for each in packets])


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_lots_are_found_summed_by_supplier_and_exported_as_text(tmp_path, kind):
    cloud = new_cloud(tmp_path, **{"database": new_database()} if kind == "postgresql" else {})
    for site, reference, supplier, outcome, share in [
        ("Busan", "=1+1", "Acme", "fail", 0.3),
        ("Busan", "L_2", "ACME", "pass", 0.0),
        ("서울", "<i>3", "한약 100%", "fail", 0.5),
        ("서울", "L-4", "Unseen", "more", None),
    ]:
        lot = records.lot(id=uuid.uuid4().hex, reference=reference, supplier=supplier)
        decision = lot.decision.model_copy(update={"outcome": outcome, "share": share})
        send(cloud, [lot_packet(lot.model_copy(update={"decision": decision}))], site)
    http, today = client(build_console(cloud), "viewer"), now().astimezone().date()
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
    assert [(each.lots, each.failed, each.mean) for each in summed] == [(1, 1, 0.5), (2, 1, 0.15)]
    assert "&lt;i&gt;3" in http.get("/lots").text
    sheet = http.get("/api/lots.csv", params={"site": "Busan"}).content.decode("utf-8-sig")
    assert {row["lot"] for row in csv.DictReader(io.StringIO(sheet))} == {"'=1+1", "L_2"}
    cloud.store.close()


def test_the_clouds_report_is_the_stations_once_every_tray_has_arrived(tmp_path):
    cloud, model, frame = new_cloud(tmp_path), Model.load(colour_bundle(), tmp_path), tray(6, 3)
    details = LotDetails(**records.lot(claim="red").model_dump())
    counted = PhotoLot(details, model)
    counted.add("", frame, inspection := model.inspect(frame))
    crops = list(map(encode_cutout, inspection.cutouts))
    original = counted.report()
    http, lot = client(build_console(cloud), "viewer"), original.lot
    device = admit(cloud.store)
    ingest(cloud.store, [Delivery(device, lot_packet(lot))])
    assert "have not arrived" in http.get(f"/lots/{lot.id}").text
    early = [http.get(f"/api/lots/{each}/report.html") for each in (lot.id, "0" * 32)]
    assert [(each.status_code, each.json()["retry"]) for each in early] == [
        (400, True),
        (404, True),
    ]

    for photo in (None, frame_for_upload(frame)):
        packets = records.packets_of(original.trays[0].record, crops, photo)
        ingest(cloud.store, [Delivery(device, each) for each in packets])
        report = http.get(f"/api/lots/{lot.id}/report.html").text
        assert ("photo is not in the cloud" in report) == (photo is None)
    address, korean = f"/api/lots/{lot.id}/report.html", {"accept-language": "ko"}
    assert 'lang="ko"' in http.get(address, headers=korean).text
    assert 'lang="ko"' in http.get(address, params={"language": "ko"}).text
    assert 'lang="en"' in http.get(address, params={"language": "en"}, headers=korean).text
    assert http.get(f"/lots/{lot.id}").text.count("/crops/") == 3
    assert report.count("data:image/jpeg") == 4
    again = http.get(f"/api/lots/{lot.id}/report.json").json()["trays"][0]
    assert again == {"photo": None} | original.trays[0].record.model_dump(mode="json")

    def warnings():
        pages = ("/lots", f"/api/lots/{lot.id}/report.html")
        [row] = csv.DictReader(io.StringIO(http.get("/api/lots.csv").text))
        return ["Recalled model" in http.get(page).text for page in pages], row["model_recalled"]

    assert warnings() == ([False, False], "False")
    cloud.registry.recall([lot.model.sha256], "operator", "a drill", PASSPHRASE)
    assert warnings() == ([True, True], "True")


def test_a_lot_with_no_finding_is_no_pass_for_its_supplier(tmp_path):
    cloud = new_cloud(tmp_path)
    clean = records.lot(id="a" * 32, supplier="Clean", sacks_to_sample=1, screening=True)
    clean = decided(clean, {(1, "authentic", None): 300})
    wrong = decided(records.lot(), {(1, "flagged", "counterfeit"): 30}, {"<nux>": 30})
    send(cloud, [lot_packet(clean), lot_packet(wrong)])
    http = client(build_console(cloud), "viewer")
    summed = [each.overall for each in search.by_supplier(cloud.store, search.Search())]
    assert [(each.no_finding, each.mean) for each in summed] == [(0, 1), (1, None)]
    assert http.get("/api/lots", params={"outcome": "pass"}).json()["total"] == 0
    listed = http.get("/lots").text
    assert ("Wrong delivery" in listed, "badge good" in listed) == (True, False)
    assert "This is not a Pass" in http.get(f"/lots/{clean.id}").text
    assert "This is &lt;nux&gt;" in http.get(f"/lots/{wrong.id}").text
    rows = csv.DictReader(io.StringIO(http.get("/api/lots.csv").text))
    assert {(row["result"], row["screening"], row["wrong_delivery"]) for row in rows} == {
        ("no-finding", "True", ""),
        ("fail", "False", "<nux>"),
    }
