"""A station that serves a library, through its API."""

import json
import re
import shutil

import pytest

from herbx_base.errors import RefusedError
from herbx_edge.capture.frames import Frame
from herbx_edge.inspection.claims import covering
from herbx_edge.storage.store_file import DamageMetError
from herbx_lots.specifications import Specifications
from herbx_protocol.lots import Specification
from herbx_protocol.plan import ModelPlan, Plan, Trial
from herbx_protocol.trays import ModelRef
from herbx_vision.backends import MachineError
from tests.edge.calls import models_of, ok, open_lot, recall
from tests.support.agents import SIGNED, jpeg
from tests.support.bundles import GREEN, RED, colour_bundle, colour_library, tray
from tests.support.releases import install
from tests.support.services import wait_for

LIBRARY = colour_library(screening=("yellow",))
WITHOUT_YELLOW = colour_library(herbs={"red": RED, "green": GREEN})
MODELS = {
    "old": colour_bundle("old"),
    "herbs": LIBRARY,
    "more": colour_library("more"),
    "green": colour_library("green"),
    "alone": colour_library("alone", authentic="red", screening=("red",)),
}


@pytest.fixture
def home(home, pins):
    return home


@pytest.fixture
def api(home, start):
    """It serves the library `herbs` beside the single-herb model `red`."""
    install(home / "models", LIBRARY)
    return start()


def lot_of(api, claim, model=None):
    return open_lot(api, model, reference=f"{claim} {model}", claim=claim)


def add(api, lot, frame):
    return ok(api.post(f"{lot}/trays", content=jpeg(frame)))["lot"]


def flagged(result):
    return sum(each["verdict"] == "counterfeit" for each in result["tray"]["specimens"])


@pytest.mark.parametrize(
    ("served", "claim", "model", "expected"),
    [
        ("old", None, None, ("old", None)),
        ("herbs", " GREEN", None, ("herbs", "green")),
        ("old herbs", "red", None, ("old", None)),
        ("old herbs", "old", None, ("old", None)),
        ("old herbs", None, "red", ("old", None)),
        ("old herbs", "red", "Herbs", ("herbs", "red")),
        ("old herbs", "green", None, ("herbs", "green")),
        ("alone herbs", "red", None, ("herbs", "red")),
        ("herbs more", "yellow", None, ("more", "yellow")),
        ("green", "green", None, ("green", "green")),
        ("herbs more", "red", None, "claim-ambiguous"),
        ("herbs", None, None, "claim-needed"),
        ("old herbs", "herbs", None, "claim-needed"),
        ("old herbs", None, None, "station-claim-needed"),
        ("herbs", "blue", None, "claim-unknown"),
        ("old herbs", "green", "old", "claim-not-covered"),
        ("old herbs", "red", "gone", "station-model-unknown"),
    ],
)
def test_which_model_judges_a_claim(served, claim, model, expected):
    models = [
        (ModelRef(name=n, sha256=MODELS[n].sha256), MODELS[n].manifest) for n in served.split()
    ]
    try:
        ref, _ = covering(claim, models, model)
        found = ref.name, ref.claim
    except RefusedError as error:
        found = error.code
    assert found == expected


def test_every_offer_can_be_chosen_for_a_loose_tray(api):
    offers = ok(api.get("/claims"))
    assert [(each["claim"], each["model"], each["screening"]) for each in offers] == [
        ("green", "herbs", False),
        ("red", "herbs", False),
        ("red", "red", False),
        ("yellow", "herbs", True),
    ]
    offers = [{name: each[name] for name in ("claim", "model")} for each in offers]
    results = [ok(api.post("/trays", params=each, content=jpeg(tray(3, 1)))) for each in offers]
    assert [each["tray"]["model"]["claim"] for each in results] == ["green", "red", None, "yellow"]
    assert list(map(flagged, results)) == [3, 1, 1, 4]
    assert api.get(f"/trays/{results[0]['tray']['id']}/seeds/1?view=references").is_success


def test_a_folder_of_the_inbox_names_the_claim(home, api):
    for folder, count in {"claim=Green": 3, "claim=red/model=herbs": 1}.items():
        (home / "inbox" / folder).mkdir(parents=True)
        (home / "inbox" / folder / "t.jpg").write_bytes(jpeg(tray(3, 1)))
        wait_for((home / "inbox" / "done" / folder / "t.jpg").exists)
        result = json.loads((home / "inbox" / "done" / folder / "t.jpg.json").read_bytes())
        assert (result["tray"]["model"]["name"], flagged(result)) == ("herbs", count)


def drop(home, name):
    """The model that judged a loose photo, or the code that it was set aside with."""
    (home / "inbox" / name).write_bytes(jpeg(tray(3, 1)))
    [filed] = wait_for(lambda: list((home / "inbox").glob(f"[ds]*/{name}")))
    if filed.parent.name == "set-aside":
        return filed.with_name(f"{name}.txt").read_text().split()[-1]
    return json.loads(filed.with_name(f"{name}.json").read_bytes())["tray"]["model"]["name"]


def test_loose_photos_stay_with_the_first_model_and_wait_if_it_goes(home, start):
    start()
    start.stop()
    second = install(home / "models", MODELS["old"])
    api = start()
    assert drop(home, "a.jpg") == "red"
    models = models_of(api)
    recall(api, models.serving()["red"].ref.sha256, second)
    (home / "inbox" / "b.jpg").write_bytes(jpeg(tray(3, 1)))
    wait_for(lambda: "loose photos" in str(ok(api.get("/status"))["warnings"]))
    start(folder={"claim": "old"})
    wait_for((home / "inbox/done/b.jpg").exists)


def test_a_second_library_with_the_folders_claim_takes_no_photos(home, start):
    shutil.rmtree(home / "models")
    install(home / "models", MODELS["more"])
    start()
    start.stop()
    install(home / "models", LIBRARY)
    start(folder={"claim": "green"})
    assert drop(home, "a.jpg") == "more"


def test_of_models_that_arrive_together_none_is_guessed_for_a_loose_photo(home, api):
    assert drop(home, "a.jpg") == "station-claim-needed"


def test_a_check_belongs_to_one_model_and_claim(home, api):
    refused = api.post("/checks?truth=red&claim=green", content=jpeg(tray(3, 0)))
    assert refused.json()["code"] == "check-lacks-look-alikes"
    for herb, fake in {"green": "red", "red": "green"}.items():
        specification = Specification(herb=herb, limit=0.2, look_alikes=[fake])
        Specifications(home.herbx_home).put(herb, specification)
    lots = [lot_of(api, "green"), lot_of(api, "red", model="herbs"), lot_of(api, "red")]

    def checked():
        return [bool(ok(api.get(lot))["check"]) for lot in lots]

    for truth, frame in {"authentic": tray(0, 80), "counterfeit": tray(80, 0, 1)}.items():
        check = ok(api.post(f"/checks?truth={truth}&claim=green", content=jpeg(frame)))
    assert check["counts"]["of_authentic"]["authentic"] == 80
    ok(api.post("/checks/sign?claim=green", json=SIGNED))
    assert checked() == [True, False, False]
    ok(api.post("/checks?truth=authentic&claim=red&model=herbs", content=jpeg(frame)))
    for unclear in ("model=herbs", "all=true&claim=red"):
        assert api.delete(f"/checks?{unclear}").status_code == 422
    api.delete("/checks?claim=red&model=herbs")
    assert [each["model"]["claim"] for each in ok(api.get("/checks"))] == ["green"]
    assert checked() == [True, False, False]
    api.delete("/checks?all=true")
    assert (ok(api.get("/checks")), checked()) == ([], [False] * 3)


def test_what_flagged_pieces_are_follows_trays_and_findings(api):
    lot = lot_of(api, "green")
    add(api, lot, tray(4, 8, yellows=1))
    assert add(api, lot, tray(2, 9, 1))["recognised"] == {"red": 6, "yellow": 1}
    assert add(api, lot, tray(1, 9, 2))["recognised"] == {"red": 7, "yellow": 1}
    seeds = [each for each in ok(api.get(f"{lot}/pending")) if each["tray"] == 1]
    for finding, expected in [
        ("authentic", {"red": 3}),
        ("not-a-seed", {"red": 3}),
        ("counterfeit", {"red": 7, "yellow": 1}),
    ]:
        review = {"seeds": seeds, "finding": finding, "reason": "Seen"}
        amended = api.post(f"{lot}/amendments", json=review | SIGNED)
        assert ok(amended)["recognised"] == expected


def test_after_a_recall_a_lot_is_judged_for_its_own_claim_or_not_at_all(home, start):
    install(home / "models", LIBRARY)
    api = start()
    green, yellow = lot_of(api, "GREEN"), lot_of(api, "yellow")
    add(api, green, tray(2, 9))
    add(api, yellow, tray(0, 0, 1, yellows=9))
    start.stop()
    kept = install(home / "models", WITHOUT_YELLOW, 2)
    recall(api := start(), LIBRARY.sha256, kept)
    lot = ok(api.get(green))
    assert (lot["model"]["version"], lot["model"]["claim"]) == (2, "green")
    assert (lot["decision"]["tally"]["authentic"], lot["recognised"]) == (9, {"red": 2})
    assert api.get(yellow).json()["code"] == "lot-model-withdrawn"

    start.stop()
    install(home / "models", MODELS["more"])
    lot = ok(start().get(yellow))
    assert (lot["model"]["name"], lot["model"]["claim"]) == ("more", "yellow")
    assert (lot["decision"]["tally"]["authentic"], lot["screening"]) == (9, False)


def test_a_lot_that_was_opened_by_a_models_name_moves_to_a_library(home, start):
    install(home / "models", MODELS["old"])
    library = install(home / "models", LIBRARY)
    lot = lot_of(api := start(), "old")
    add(api, lot, tray(9, 2))
    recall(api, MODELS["old"].sha256, library)
    moved = ok(api.get(lot))
    assert (moved["model"]["name"], moved["model"]["claim"]) == ("herbs", "red")
    assert moved["recognised"] == {"green": 2}


def test_a_lot_that_no_model_can_judge_ends_only_as_inconclusive(api):
    lot = lot_of(api, "green")
    assert add(api, lot, tray(1, 79))["decision"]["outcome"] == "no-finding"
    assert api.post(f"{lot}/abandon", json=SIGNED).json()["code"] == "lot-can-be-judged"
    recall(api, LIBRARY.sha256)
    assert api.post(f"{lot}/close", json=SIGNED).json()["code"] == "lot-model-withdrawn"
    closed = ok(api.post(f"{lot}/abandon", json=SIGNED))
    review = {"seeds": ok(api.get(f"{lot}/pending")), "finding": "authentic"}
    amended = ok(api.post(f"{lot}/amendments", json=review | SIGNED | {"reason": "Seen"}))
    assert [each["decision"]["outcome"] for each in (closed, amended)] == ["inconclusive"] * 2
    assert api.post(f"{lot}/abandon", json=SIGNED).status_code == 422
    assert api.get(f"{lot}/report").is_success


def test_a_lot_is_not_abandoned_for_damage_that_is_mended_at_once(api, monkeypatch):
    lot, lots = lot_of(api, "green"), api.app.state.agent.station.lots
    read, damage = lots.lot, [DamageMetError("lot-store-failed", path="lots", cause="malformed")]

    def read_damaged_once(lot_id):
        if damage:
            raise damage.pop()
        return read(lot_id)

    monkeypatch.setattr(lots, "lot", read_damaged_once)
    assert api.post(f"{lot}/abandon", json=SIGNED).json().get("code") == "lot-can-be-judged"
    assert ok(api.get(lot))["closed_at"] is None


def test_a_lot_is_not_abandoned_for_a_shortage_of_memory(home, start, monkeypatch):
    install(home / "models", MODELS["old"])
    library = install(home / "models", LIBRARY)
    lot = lot_of(api := start(), "old")
    add(api, lot, tray(9, 2))

    def run_out(*_):
        raise MachineError("out-of-memory")

    with monkeypatch.context() as patch:
        patch.setattr(api.app.state.agent.station.lots, "rejudge", run_out)
        recall(api, MODELS["old"].sha256, library)
        assert api.post(f"{lot}/abandon", json=SIGNED).json().get("retry")
        assert api.get(lot).json()["code"] == "out-of-memory"
    assert ok(api.get(lot))["closed_at"] is None


def test_a_candidate_is_compared_only_on_claims_that_it_has(home, start):
    install(home / "models", WITHOUT_YELLOW, 2)
    install(home / "models", LIBRARY)
    api = start()
    models = models_of(api)
    trial = Trial(candidate=WITHOUT_YELLOW.sha256, shadow=True, up_to_rank=1)
    models.follow(Plan(models=[ModelPlan(name="herbs", stable=LIBRARY.sha256, trial=trial)]), "d")
    assert models.by_hash(WITHOUT_YELLOW.sha256)
    for claim in ("yellow", "green"):
        last = ok(api.post(f"/trays?claim={claim}", content=jpeg(tray(2, 3))))["tray"]["id"]
    [compared] = wait_for(lambda: models.status().comparisons[0].lots)
    assert (compared.lot, compared.specimens, compared.reversed) == (last, 5, 0)
    assert not models.status().failures


def test_refused_replayed_and_check_trays_are_no_evidence_for_a_rollout(home, start):
    stable, candidate = colour_bundle(), colour_bundle(seed=2)
    install(home / "models", candidate, 2)
    install(home / "models", stable)
    station = (api := start()).app.state.agent.station
    models, trial = station.models, Trial(candidate=candidate.sha256, shadow=True, up_to_rank=1)
    models.follow(Plan(models=[ModelPlan(name="red", stable=stable.sha256, trial=trial)]), "d")
    assert models.by_hash(candidate.sha256)
    lot, loose, last = lot_of(api, "red"), "b" * 32, "c" * 32
    for route, frame in {
        "/checks?truth=authentic": tray(9, 0),
        f"{lot}/trays": tray(8, 1, 1),
    }.items():
        assert [api.post(route, content=jpeg(frame)).is_success for _ in "12"] == [True, False]
    opened = ok(api.get(lot))
    lot, [counted] = opened["id"], opened["trays"]
    for tray_id, lot_id in [(counted["id"], lot), (loose, None), (loose, None), (last, None)]:
        station.inspect(Frame.of_photo(frame, jpeg(frame)), lot_id=lot_id, tray_id=tray_id)

    def compared():
        return {each.lot: each.trays for each in models.status().comparisons[0].lots}

    wait_for(lambda: last in compared())
    assert compared() == {lot: 1, loose: 1, last: 1}


def test_references_are_shown_only_beside_a_doubted_piece(api):
    made = ok(api.post("/trays?claim=green", content=jpeg(tray(1, 1))))["tray"]
    for number, each in enumerate(made["specimens"], 1):
        page = api.get(f"/screen/trays/{made['id']}/seeds/{number}").text
        shown = re.findall(r"A reference piece of (\w+)", page)
        assert shown == ([] if each["verdict"] == "authentic" else ["green", "red"])


def test_a_stations_report_shows_the_references_while_their_library_is_there(api):
    add(api, lot := lot_of(api, "green"), tray(2, 9))
    ok(api.post(f"{lot}/close", json=SIGNED))
    assert api.get(f"{lot}/report").text.count('<div class="references">') == 2
    recall(api, LIBRARY.sha256)
    assert '<div class="references">' not in api.get(f"{lot}/report").text
