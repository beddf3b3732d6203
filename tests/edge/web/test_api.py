"""The API of a real agent whose cloud is out of reach."""

import shutil
import time

import cv2
import numpy as np
import pytest
from starlette.routing import Mount

from herbx_edge.capture.camera import Camera
from herbx_edge.web import screen
from herbx_lots.report.seal import verify
from herbx_vision.backends import BackendError
from herbx_vision.model.explain import views_of
from herbx_vision.model.inference import Model
from herbx_vision.photo.reading import decode_photo
from tests.edge.calls import CREDENTIAL, ok, open_lot
from tests.support.agents import SIGNED, jpeg
from tests.support.bundles import colour_bundle, tray
from tests.support.releases import install
from tests.support.services import wait_for

TRAY = jpeg(tray(5, 2))
LOT = {
    "reference": "로트 7",
    "supplier": "<script>alert(1)</script>",
    "claim": "red",
    "sacks": 2,
    "limit": 0.1,
} | SIGNED


def cause(response, status=422):
    assert response.status_code == status, response.text
    keys = response.json().keys() - {"summary", "causes"}  # Given where there are several.
    assert keys == {"error", "code", "values", "retry", "message"}
    assert response.json()["retry"] == (status in (429, 503))
    return response.json()["error"]


def verdicts(result):
    return sorted(specimen["verdict"] for specimen in result["tray"]["specimens"])


def unsent(api):
    return ok(api.get("/status"))["backlog"]["records"]


def test_each_seed_gets_a_verdict_and_a_heatmap_with_no_cloud(api):
    result = ok(api.post("/trays", content=TRAY))
    assert verdicts(result) == ["authentic"] * 5 + ["counterfeit"] * 2
    for specimen, heatmap in zip(result["tray"]["specimens"], result["heatmaps"], strict=True):
        (x, y, width, height), (left, top, side, _) = specimen["box"], heatmap["window"]
        assert left < x < x + width < left + side
        assert top < y < y + height < top + side
        assert heatmap["values"][4][4] > 100 > heatmap["values"][0][0]
    status = ok(api.get("/status"))
    assert (status["connected"], status["backlog"]["records"]) == (False, 1)
    assert ok(api.get("/health")) == {"ready": True}


def test_a_lot_goes_from_first_tray_to_report_across_a_restart(start, pins):
    api = start()
    lot = open_lot(api, **LOT)
    first = ok(api.post(f"{lot}/trays?sack=1", content=jpeg(tray(60, 1))))
    api = start()
    assert "tray 1 again" in cause(api.post(f"{lot}/trays?sack=2", content=jpeg(tray(60, 1))))
    second = ok(api.post(f"{lot}/trays?sack=2", content=jpeg(tray(60, 0, seed=1))))
    assert second["tray"]["sequence"] > first["tray"]["sequence"]
    review = {"finding": "not-a-seed", "reason": "a leaf"} | SIGNED
    amended = ok(
        api.post(f"{lot}/amendments", json=review | {"seeds": ok(api.get(f"{lot}/pending"))})
    )
    assert (amended["decision"]["outcome"], amended["unaided"]["tally"]["flagged"]) == (
        "no-finding",
        1,
    )
    assert ok(api.post(f"{lot}/close", json=SIGNED))["closed_at"]
    assert "closed" in cause(api.post(f"{lot}/trays?sack=1", content=TRAY))
    page = api.get(f"{lot}/report")
    assert "&lt;script&gt;" in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    sheet = api.get(f"{lot}/report?format=csv").content
    assert sheet.count("로트 7".encode()) >= 121
    assert verify(sheet, api.app.state.agent.identity.trust).outcome == "no-finding"
    assert [each["reference"] for each in ok(api.get("/lots?search=로트"))] == ["로트 7"]
    assert api.get(f"{lot}/seeds/2/60?view=grad-cam").headers["content-type"] == "image/png"


def test_every_view_of_a_recent_seed_is_a_different_picture(api):
    seeds = f"/trays/{ok(api.post('/trays', content=TRAY))['tray']['id']}/seeds"
    views = views_of(colour_bundle().manifest)
    pictures = [api.get(f"{seeds}/7?view={view}").content for view in views]
    assert len({decode_photo(picture, "view").tobytes() for picture in pictures}) == len(views) == 7
    assert "no seed 8" in cause(api.get(f"{seeds}/8"), 404)


def test_bad_requests_are_told_why_and_store_nothing(api):
    assert "not a JPEG" in cause(api.post("/trays", content=b"hello"))
    assert "truncated" in cause(api.post("/trays", content=TRAY[:5000]))
    assert "camera=true" in cause(api.post("/trays"))
    assert "camera=true" in cause(api.post("/trays?camera=true", content=TRAY))
    assert "whole body" in cause(api.post("/trays", files={"photo": TRAY}))
    assert "dark" in cause(api.post("/trays", content=jpeg(tray(5, 2) // 20)))
    assert "'ginseng'" in cause(api.post("/trays?claim=ginseng", content=TRAY))
    assert "limit" in cause(api.post("/lots", json=LOT | {"limit": 2}))
    assert "application/json" in cause(api.post("/lots", data=LOT))
    assert "no lot" in cause(api.post("/lots/nothing/trays", content=TRAY), 404)
    assert "limit of 1 MB" in cause(api.post("/lots", content=bytes(1_000_001)), 413)
    assert "128 MB" in cause(api.post("/trays", headers={"content-length": "128000001"}), 413)
    assert "chunks" in cause(api.post("/trays", content=iter([TRAY])), 411)
    assert unsent(api) == 0


def test_every_kind_of_failure_has_a_code_and_the_callers_language(start, pins):
    api = start(api={"credential": CREDENTIAL})
    api.headers["accept-language"] = "ko-KR,en;q=0.5"
    answers = [api.get("/", headers={"accept": "text/html"})]
    api.headers["authorization"] = f"Bearer {CREDENTIAL}"
    review = {"seeds": [{"tray": 1, "seed": 1}], "finding": "authentic", "reason": "r"}
    guess = review | {"inspector": "Kim", "pin": "1357"}
    answers += [api.post("/lots/1/amendments", json=guess) for _ in range(6)][-2:]
    answers += [
        api.get("/status", headers={"origin": "null"}),
        api.get("/nowhere"),
        api.put("/status"),
        api.post("/lots", json={}),
        api.post("/trays", content=b"hello"),
    ]
    assert [(each.status_code, each.json()["code"]) for each in answers] == [
        (401, "station-credential-needed"),
        (403, "pin-wrong"),
        (429, "pin-throttled"),
        (403, "station-cross-site"),
        (404, "no-such-address"),
        (405, "method-not-allowed"),
        (422, "invalid-values"),
        (422, "photo-format-unknown"),
    ]
    assert answers[0].headers["www-authenticate"].startswith("Basic")
    for each in answers:
        assert "니다" in cause(each, each.status_code)
        assert "니다" in each.json()["message"]


def test_a_report_is_in_the_readers_language_unless_another_is_asked_for(api, pins):
    report = f"{open_lot(api)}/report"
    korean = {"accept-language": "ko"}
    assert '<html lang="en"' in api.get(report).text
    assert '<html lang="ko"' in api.get(report, headers=korean).text
    assert '<html lang="ko"' in api.get(f"{report}?language=ko").text
    assert '<html lang="en"' in api.get(f"{report}?language=en", headers=korean).text
    assert "language" in cause(api.get(f"{report}?language=fr"))


def test_a_tray_is_answered_as_it_is_stored(start, pins):
    api = start()
    lot = ok(api.post("/lots", json=LOT | {"sacks": 1}))
    assert ok(api.post(f"/lots/{lot['id']}/trays", content=TRAY))["tray"]["sack"] == 1


def test_with_several_models_the_claim_picks_one(home, start):
    install(home / "models", colour_bundle("other", swapped=True))
    api = start()
    assert "give the claim" in cause(api.post("/trays", content=TRAY))
    assert verdicts(ok(api.post("/trays?claim=Other", content=TRAY))).count("authentic") == 2


def test_without_a_model_nothing_is_judged_and_dropped_photos_wait(home, start, pins):
    shutil.rmtree(home / "models")
    api = start()
    (home / "inbox" / "a.jpg").write_bytes(TRAY)
    for response in (
        api.post("/trays", content=TRAY),
        api.post("/lots", json=LOT),
        api.get("/health"),
    ):
        assert "no valid model" in cause(response, 503)
    wait_for(lambda: "photos are waiting" in str(ok(api.get("/status"))["warnings"]))
    start.stop()
    install(home / "models", colour_bundle())
    start()
    wait_for((home / "inbox/done/a.jpg").exists)


def test_a_failing_backend_is_not_blamed_on_the_photo(api, monkeypatch):
    def fail(*_):
        raise BackendError("the GPU is lost")

    monkeypatch.setattr(Model, "classify", fail)
    assert "the GPU is lost" in cause(api.post("/trays", content=TRAY), 503)


def test_a_filling_disk_warns_and_then_refuses_trays_but_keeps_what_is_unsent(start):
    api = start(upload={"warn_below_mb": 1e12})
    ok(api.post("/trays", content=TRAY))
    assert "MB of disk" in ok(api.get("/status"))["warnings"][0]
    api = start(upload={"warn_below_mb": 1e12, "refuse_below_mb": 1e12})
    assert "MB of disk" in cause(api.post("/trays", content=TRAY), 503)
    assert unsent(api) == 1


def test_the_watched_folder_feeds_lots_and_a_replay_counts_once(home, start, pins):
    api, inbox = start(), home / "inbox"
    lot = open_lot(api, **LOT)
    for folder in ("로트 7/2", "로트 7/top", "로트 7/3", "로트"):
        (inbox / folder).mkdir(parents=True)
        (inbox / folder / "a.jpg").write_bytes(TRAY)
    wait_for(lambda: len(list(inbox.glob("[ds]*/**/a.jpg"))) == 4)
    assert "sack's number" in (inbox / "set-aside/로트 7/top/a.jpg.txt").read_text()
    assert "1 to 2" in (inbox / "set-aside/로트 7/3/a.jpg.txt").read_text()
    assert "no lot is called" in (inbox / "set-aside/로트/a.jpg.txt").read_text()
    [counted] = ok(api.get(lot))["trays"]
    assert counted["sack"] == 2

    # As if killed after counting the tray, but before filing its photo.
    start(folder={"path": "elsewhere"})
    taken = inbox / ".taken" / counted["id"] / "로트 7/2"
    taken.mkdir(parents=True)
    (inbox / "done/로트 7/2/a.jpg").rename(taken / "a.jpg")
    api = start()
    wait_for((inbox / "done/로트 7/2/a.jpg").exists)
    assert (ok(api.get(lot))["trays"], unsent(api)) == ([counted], 2)


@pytest.mark.parametrize("reference", ["2027/014", "done", ".5"])
def test_the_watched_folder_feeds_a_lot_of_any_number(home, start, pins, reference):
    api, inbox = start(), home / "inbox"
    lot = open_lot(api, reference=reference, sacks=2)
    (inbox / reference / "2").mkdir(parents=True)
    (inbox / reference / "2/a.jpg").write_bytes(TRAY)
    wait_for((inbox / "done" / reference / "2/a.jpg").exists)
    assert [each["sack"] for each in ok(api.get(lot))["trays"]] == [2]


def test_calibration_gives_millimetres_survives_a_restart_and_ends_the_check(start, monkeypatch):
    seeds = tray(5, 2)
    view = {"frame": tray(0, 0)}
    monkeypatch.setattr(Camera, "capture", lambda _: view["frame"])
    api = start()
    assert "empty tray first" in cause(api.post("/calibration/disc?camera=true&mm=20"))
    assert ok(api.post("/checks?truth=authentic", content=TRAY))["done"] is False
    api.delete("/calibration")  # There is none, so nothing changes.
    assert len(ok(api.get("/checks"))) == 1
    ok(api.post("/calibration/empty?camera=true&auto_exposure=true"))
    assert ok(api.get("/checks")) == []
    view["frame"] = cv2.circle(tray(0, 0), (225, 225), 100, (90, 80, 60), -1)
    assert "diameter" in cause(api.post("/calibration/disc?camera=true"))
    ok(api.post("/calibration/disc?camera=true&mm=20"))

    api, view["frame"] = start(), seeds
    assert "should be empty" in cause(api.post("/calibration/empty?camera=true&auto_exposure=true"))
    assert ok(api.get("/calibration"))["mm_per_px"] == pytest.approx(0.1, rel=0.02)
    sizes_mm = ok(api.post("/trays?camera=true"))["sizes_mm"]
    assert np.mean(sizes_mm, axis=0) == pytest.approx([5.3, 4.0], rel=0.1)
    assert ok(api.post("/trays", content=jpeg(seeds)))["sizes_mm"] is None  # Another camera's.
    api.delete("/calibration")
    assert ok(api.post("/trays?camera=true"))["sizes_mm"] is None


def test_a_damaged_calibration_stops_trays_until_it_is_redone(home, start):
    start()
    (home / "calibration" / "calibration.json").write_text("{")
    api = start()
    assert "calibrate" in cause(api.post("/trays", content=TRAY), 503)
    ok(api.post("/calibration/empty", content=jpeg(tray(0, 0))))
    ok(api.post("/trays", content=TRAY))


def test_a_damaged_sequence_file_stops_no_station_and_keeps_the_order(home, start):
    first = ok(start().post("/trays", content=TRAY))["tray"]["sequence"]
    (home / "sequence").write_bytes(bytes(5))
    assert ok(start().post("/trays", content=TRAY))["tray"]["sequence"] > first


def test_metrics_count_what_was_judged_and_refused(api):
    api.post("/trays", content=TRAY)
    api.post("/trays?claim=ginseng", content=TRAY)
    lines = api.get("/metrics").text.splitlines()
    for line in (
        'specimens_total{verdict="counterfeit"} 2',
        "refusals_total 1",
        "unsent_records 1",
    ):
        assert f"herbx_agent_{line}.0" in lines


def test_a_stuck_tray_fails_the_health_check(api):
    api.app.state.agent.station.busy_since_s = time.monotonic() - 301
    assert "more than 300 s" in cause(api.get("/health"), 503)


def every_route(api):
    paths = api.app.openapi()["paths"]
    assert len(paths) > 15
    routers = [each.router for each in vars(screen).values() if hasattr(each, "router")]
    pages = [route.path for router in routers for route in router.routes]
    assert len(pages) > 10
    files = [f"{route.path}/any.css" for route in api.app.routes if isinstance(route, Mount)]
    assert len(files) == 2
    read = [("get", path) for path in ("/openapi.json", *pages, *files)]
    return [*read, *((method, path) for path in paths for method in paths[path])]


def test_no_route_answers_another_sites_page(api):
    routes = every_route(api)
    for headers in [
        {"origin": "https://elsewhere.example"},
        {"origin": "http://localhost:3000"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.example:8470", "origin": "http://rebound.example:8470"},
        {"host": "localhost.rebound.example"},
    ]:
        answers = {api.request(*route, headers=headers).status_code for route in routes}
        assert answers == {403}, headers


def test_the_stations_own_pages_are_answered(api):
    for host in ("localhost:8470", "127.0.0.1:8470", "[::1]:8470"):
        own = {"host": host, "origin": f"http://{host}", "sec-fetch-site": "same-origin"}
        ok(api.get("/status", headers=own))


def test_with_a_credential_every_route_needs_it(start):
    api = start(api={"credential": CREDENTIAL})
    for given in ("", f"Bearer {CREDENTIAL}0", "Basic ?"):
        answers = (
            api.request(*each, headers={"authorization": given}) for each in every_route(api)
        )
        assert {answer.status_code for answer in answers} == {401}
    bearer = {"authorization": f"Bearer {CREDENTIAL}", "host": "station.example"}
    ok(api.get("/status", headers=bearer))
    ok(api.get("/status", auth=("anyone", CREDENTIAL)))
    cause(api.get("/status", headers=bearer | {"origin": "https://elsewhere.example"}), 403)
