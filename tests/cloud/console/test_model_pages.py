import re
import sys

import psutil
import pytest
from playwright.sync_api import expect

from herbx_base.phrases import phrase
from herbx_base.progress import unwatched
from herbx_cloud.console import accounts
from herbx_cloud.console.app import build_console
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.labelling.pool.freezing import freeze
from herbx_cloud.labelling.pool.labels import history, label_specimens
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.release import assessment, candidates, rollouts
from herbx_protocol.plan import Comparison, LotComparison, ReleaseStatus
from herbx_protocol.status import DeviceStatus
from herbx_registry.registry import Registry
from herbx_registry.rollout.steps import Wave
from herbx_store.schema.base import now
from herbx_store.schema.console import jobs
from tests.cloud.labelling.standing import learned
from tests.support.browser import open_page
from tests.support.bundles import HERBS, colour_bundle, colour_library
from tests.support.cloud import PASSPHRASE, admit
from tests.support.console import account, client, served, sign_in, text_of
from tests.support.releases import (
    add_version,
    as_if_trained,
    fill_library,
    fill_pool,
)
from tests.support.services import wait_for
from tests.support.sources import quick_recipe


@pytest.mark.browser
def test_an_operator_approves_rolls_out_rolls_back_and_recalls(fleet, tmp_path):
    fill_pool(fleet.cloud, tmp_path / "photos")
    fleet.release(colour_bundle(seed=1))
    add_version(fleet.registry, colour_bundle(swapped=True))
    station = fleet.station()
    station.update_to(1)

    with served(fleet.cloud) as url, open_page(refusals=(400,)) as page:

        def act(button, **fields):
            confirm = page.locator("dialog[open]").get_by_role("button", name=button)
            if not confirm.count():
                page.get_by_role("button", name=button, exact=True).click()
            for name, value in fields.items():
                page.fill(f"dialog[open] [name={name}]", value)
            confirm.click()

        def shows(text):
            expect(page.locator("main")).to_contain_text(text, use_inner_text=True)

        sign_in(page, f"{url}/models", account(fleet.cloud, "operator"))
        page.get_by_role("link", name="red v2").click()
        act("Approve", passphrase="a guess")
        shows("The passphrase is wrong.")
        act("Approve", passphrase=PASSPHRASE)
        shows("Not approved: a gate blocks it.")
        expect(page.locator("#differing figure")).to_have_count(18)
        act("Approve", passphrase=PASSPHRASE, override="<b>a drill</b>")
        page.get_by_role("button", name="Roll out", exact=True).click()
        page.fill("dialog[open] [name=waves]", "Seoul")
        shows("neither a share")
        expect(page.locator("dialog[open] button.primary")).to_be_disabled()
        page.fill("dialog[open] [name=waves]", "")
        page.get_by_role("checkbox", name="Busan").check()
        shows(f"1 station goes from v1 to v2: Busan ({station.id[:8]}).")
        act("Roll out")
        shows("Rolling out v2 over v1")
        station.update_to(2)
        station.report()
        page.evaluate("live.refresh()")
        shows("1 of 1 stations")
        act("Pause")
        shows("Paused")
        act("Halt and roll back", reason="it misses counterfeits")
        shows("v1 is the stable version")
        station.update_to(1)
        page.get_by_role("link", name="red v2").click()
        act("Recall", passphrase=PASSPHRASE, reason="for good")
        shows("Uploaded lots that it judged: 0")
        page.goto(f"{url}/models/ledger")
        shows("<b>a drill</b>")
        page.get_by_role("button", name="한국어").click()
        shows("기준 미달 승인")

    done = [(each.actor, each.action) for each in fleet.registry.ledger()[2:]]
    actions = ("approve despite gates", "roll out", "pause", "roll back", "recall")
    assert done == [("operator", action) for action in actions]


def korean_console(cloud, train_command=()):
    http = client(build_console(cloud, train_command), "operator", "운영자")
    http.headers["accept-language"] = "ko"
    return http


def english_in(text):
    """Words other than names and the time zone."""
    words = set(re.findall(r"\b[A-Za-z]{3,}\b", text, re.ASCII))
    names = {"red", "green", "operator", "herbx", "Herb", "MLflow"}
    return words - names - {now().astimezone().tzname()}


def test_a_blocked_version_is_explained_in_korean(fleet, tmp_path):
    fill_pool(fleet.cloud, tmp_path / "photos")
    fleet.release(colour_bundle(seed=1))
    caveat = phrase("caveat-no-stranger-test")
    bundle = colour_bundle(swapped=True, caveats=(str(caveat),), caveat_phrases=(caveat,))
    sha256 = add_version(fleet.registry, bundle).sha256
    http, api = korean_console(fleet.cloud), f"/api/versions/{sha256}"

    http.post(f"{api}/approval", json={"passphrase": PASSPHRASE})
    wait_for(lambda: http.get(f"{api}/comparison").json()["ended_at"])
    result = http.get(f"{api}/comparison").json()["result"]
    assert (result["refusal"]["code"], result["refusal"]["retry"]) == ("version-blocked", False)
    assert "missed counterfeits: 100.0% is over the limit of 3.0%" in result["refused"]
    text = text_of(http.get(f"/models/{sha256}"))
    for said in ("기준 미달로 승인되지", "100.0%로 허용 한도(3.0%)를 초과합니다", "표본 부족"):
        assert said in text
    assert caveat.sentences("ko") in text
    assert english_in(text) <= {bundle.manifest.lineage.recipe}


def test_jobs_that_were_stored_without_codes_keep_their_words(fleet):
    sha256 = add_version(fleet.registry, colour_bundle()).sha256
    gates = [{"name": "worst site", "candidate": "too few to rate", "serving": None, "fault": None}]
    found = {"gates": gates, "against": None, "against_figures": None}
    ended = {"actor": "operator", "started_at": now(), "ended_at": now()}
    compared = {"kind": "compare", "result": {"assessment": found, "refused": "it was refused"}}
    with fleet.cloud.store.write() as connection:
        connection.execute(jobs.insert().values(ended | compared | {"subject": sha256}))
        connection.execute(jobs.insert().values(**ended, kind="train", subject="red", error="full"))
    http = client(build_console(fleet.cloud), "operator")
    text = text_of(http.get(f"/models/{sha256}"))
    assert ("too few to rate" in text, "it was refused" in text) == (True, True)
    assert "Met" not in text
    assert "full." in text_of(http.get("/models"))


def test_a_rollout_runs_and_halts_in_korean_while_the_api_keeps_its_english(fleet):
    device = admit(fleet.cloud.store, "부산")
    fleet.release(colour_bundle(seed=1))
    version = fleet.release(colour_bundle(seed=2), [Wave(sites=("부산",), shadow=True)])
    http = korean_console(fleet.cloud)

    running = text_of(http.get("/models"))
    assert "부산 섀도 실행" in running
    assert "로트 3개의 트레이 10개가 필요합니다" in running
    [progress] = http.get("/api/rollouts").json()
    assert progress["waves"] == ["shadow on 부산", "100%"]
    assert progress["next_step"].endswith("needs 10 trays in 3 lots")

    lots = [LotComparison(lot="0" * 32, trays=4, specimens=100, reversed=40)] * 3
    seen = Comparison(candidate=version.sha256, attempt=2, role="shadow", lots=lots)
    status = DeviceStatus(agent_version="0", releases=ReleaseStatus(comparisons=[seen]))
    record_statuses(fleet.cloud.store, {device: status.model_dump_json().encode()})
    rollouts.watch(fleet.cloud)

    shown = [text_of(http.get(path)) for path in ("/", "/fleet", "/models", "/models/ledger")]
    for text in shown:
        assert "로트 3개 중 3개에서 판정이 뒤집혔습니다" in text
    hexadecimal = set(re.findall("[a-f]+", device))
    assert english_in(running + "".join(shown)) <= hexadecimal
    [progress] = http.get("/api/rollouts").json()
    english = f"on station {device}, verdicts were reversed in 3 of 3 lots"
    assert progress["halted"] == fleet.registry.ledger()[-1].reason == english
    assert progress["halted_phrase"]["values"]["cause"]["code"] == "halt-reversals"


def test_a_training_is_followed_to_its_end_and_a_restart_does_not_leave_it_running(fleet, tmp_path):
    Pool.declare(fleet.cloud.store, ["-red", "green"], "-red")
    go = tmp_path / "go"
    script = f"""
import pathlib, sys, time
from herbx.terminal.streams import print_failure_json, progress_bars
from herbx_base.errors import UnavailableError
from herbx_base.phrases import phrase
with progress_bars(pathlib.Path(sys.argv[-2].removeprefix("--progress-file="))) as report:
    report(phrase("stage-reading"), 3, 8)
    print("A line like this one: 7/7", file=sys.stderr, flush=True)
    while not pathlib.Path({str(go)!r}).exists():
        time.sleep(0.02)
print_failure_json(UnavailableError("mlflow-failed", cause=" ".join(sys.argv[1:4])))
sys.exit(1)"""
    http = korean_console(fleet.cloud, [sys.executable, "-c", script])

    def training():
        return http.get("/api/training", params={"name": "-red"}).json()

    assert http.post("/api/training", json={"name": "-red", "recipe": "a.toml"}).status_code == 422
    assert http.post("/api/training", json={"name": "-red"}).status_code == 202
    assert http.post("/api/training", json={"name": "-red"}).status_code == 400
    wait_for(lambda: training()["output"]["lines"])
    assert training()["output"]["stage"] == "Reading photos"
    assert "사진 읽는 중 · 3/8" in http.get("/models").text
    build_console(fleet.cloud)
    assert "stopped" in training()["job"]["error"]
    go.touch()
    wait_for(lambda: training()["job"]["code"] == "mlflow-failed")
    job, options = training()["job"], "--name=-red --recipe=default --seed=0"
    assert (job["values"], job["retry"], job["result"]) == ({"cause": options}, True, None)
    assert f"MLflow에서 오류가 났습니다 ({options})." in http.get("/models").text


def test_a_training_that_dies_without_an_answer_says_so_and_shows_its_log(fleet):
    Pool.declare(fleet.cloud.store, ["red", "green"], "red")
    http = korean_console(fleet.cloud, [sys.executable, "-c", "raise MemoryError"])
    http.post("/api/training", json={"name": "red"})
    wait_for(lambda: "종료 상태 1" in http.get("/models").text)
    assert "MemoryError" in http.get("/models").text


def test_a_training_is_stopped_once_and_says_by_whom_or_that_the_cloud_stopped(fleet):
    for name in ("red", "green"):
        Pool.declare(fleet.cloud.store, ["red", "green"], name, name)
    script = "import os, sys, time; print(os.getpid(), file=sys.stderr, flush=True); time.sleep(99)"
    http = client(app := build_console(fleet.cloud, [sys.executable, "-c", script]), "operator")

    def training(name="red"):
        return http.get("/api/training", params={"name": name}).json()

    def started():
        assert http.post("/api/training", json={"name": "red"}).status_code == 202
        wait_for(lambda: training()["output"]["lines"])
        return training()["job"]["id"], int(training()["output"]["lines"][0])

    first, pid = started()
    http.post("/api/training", json={"name": "green"})
    for job in (training("green")["job"]["id"], first):
        assert http.delete(f"/api/training/{job}").status_code == 204
    wait_for(lambda: not psutil.pid_exists(pid))
    assert "stopped by operator" in text_of(http.get("/models?name=red"))
    _, pid = started()
    http.delete(f"/api/training/{first}")
    assert (training()["job"]["ended_at"], training("green")["output"]["lines"]) == (None, [])
    app.state.jobs.close()
    wait_for(lambda: not psutil.pid_exists(pid))
    assert (training()["job"]["code"], training("green")["job"]["code"]) == (
        "job-cut-short",
        "training-cancelled",
    )


def test_an_approval_is_not_signed_once_its_operator_is_disabled(fleet, monkeypatch):
    version, real = add_version(fleet.registry, colour_library(screening=HERBS)), assessment.assess

    def assess(cloud, version):
        accounts.set_enabled(cloud.store, "operator", False)
        return real(cloud, version)

    monkeypatch.setattr(assessment, "assess", assess)
    app, api = build_console(fleet.cloud), f"/api/versions/{version.sha256}"
    client(app, "operator").post(f"{api}/approval", json={"passphrase": PASSPHRASE})
    http = client(app, "viewer")
    wait_for(lambda: http.get(f"{api}/comparison").json()["ended_at"])
    assert "was disabled" in text_of(http.get(f"/models/{version.sha256}"))
    assert fleet.registry.version("herbs").state == "registered"


def test_gates_that_a_command_overrode_are_on_the_versions_page(fleet):
    version = add_version(fleet.registry, colour_bundle())
    gates = assessment.assess(fleet.cloud, version).gates
    fleet.registry.approve(version, gates, "operator", PASSPHRASE, "급해서")
    address = f"/models/{version.sha256}"
    text = text_of(client(build_console(fleet.cloud), "viewer").get(address))
    assert ("Blocks" in text, "Not run" in text, "gates: 급해서" in text) == (True, False, True)
    assert english_in(text_of(korean_console(fleet.cloud).get(address))) <= {"colour"}


def test_a_page_shows_the_effect_of_a_job_that_ends_while_it_is_made(fleet, monkeypatch):
    Pool.declare(fleet.cloud.store, ["red", "green"], "red")
    http = client(app := build_console(fleet.cloud), "operator")
    effects = [lambda: add_version(fleet.registry, colour_bundle())]

    def latest(*_):
        while effects:
            effects.pop()()

    monkeypatch.setattr(app.state.jobs, "latest", latest)
    listed = http.get("/models").text
    version = fleet.registry.version("red")
    assert f"/models/{version.sha256}" in listed
    effects.append(lambda: fleet.registry.approve(version, [], "operator", PASSPHRASE))
    assert 'data-open="roll-out"' in http.get(f"/models/{version.sha256}").text


@pytest.fixture
def doubted(fleet, tmp_path, monkeypatch):
    """A pool with a green seed on each red tray, and the version that noticed."""
    pool, bundle = fill_library(fleet.cloud, tmp_path / "photos", 1), colour_library()
    monkeypatch.setattr(Registry, "register", lambda self, *_, **__: add_version(self, bundle))
    monkeypatch.setattr(candidates, "plots", lambda _: {})
    trained = as_if_trained(fleet.cloud, freeze(pool), bundle)
    return pool, candidates.register_trained(fleet.cloud, trained, quick_recipe(), unwatched, {})


@pytest.mark.browser
def test_an_expert_relabels_a_folders_piece_on_the_versions_page_and_undoes_it(fleet, doubted):
    pool, candidate = doubted
    specimen = candidate.doubts.suspects[0].specimen
    with served(fleet.cloud) as url, open_page() as page:
        sign_in(page, f"{url}/models/{candidate.version.sha256}", account(fleet.cloud, "expert"))
        expect(page.locator("#mistakes")).to_contain_text("flatters later scores")
        piece = page.locator(f"#piece-{specimen}")
        expect(piece).to_contain_text(re.compile(r"red/red\d/tray.jpg"))
        piece.locator("select").select_option("green")
        piece.get_by_role("button", name="Relabel").click()
        expect(piece.locator(".present")).to_have_text("Labelled green (was red)")
        assert learned(pool)[specimen] == "green"
        piece.get_by_role("button", name="Undo").click()
        expect(piece.locator(".present")).to_have_text("Labelled red")
        assert learned(pool)[specimen] == "red"


def test_a_double_click_or_a_stale_page_relabels_nothing_and_a_dispute_shows(fleet, doubted):
    pool, candidate = doubted
    app, sha256 = build_console(fleet.cloud), candidate.version.sha256
    mina, joon = (client(app, "expert", name) for name in ("mina", "joon"))
    specimen = candidate.doubts.mistakes[0].specimen

    def relabel(http, label, shown):
        said = {"specimen": specimen, "label": label, "shown": shown}
        return http.post(f"/api/versions/{sha256}/labels", json=said).json()

    assert relabel(client(app, "viewer"), "green", "red")["code"] == "role-not-allowed"
    assert relabel(mina, "cannot-tell", "red")["code"] == "relabel-needs-class"
    assert relabel(mina, "green", "red")["batch"]
    assert relabel(mina, "green", "red") == relabel(joon, "green", "red") == {"batch": None}
    assert relabel(joon, "yellow", "red")["code"] == "relabel-stale"
    assert (len(history(pool, specimen)), learned(pool)[specimen]) == (2, "green")

    assert relabel(joon, "yellow", "green")["batch"]
    assert relabel(joon, "yellow", "green") == {"batch": None}
    assert specimen not in learned(pool)
    assert "Disputed, so left out of training" in text_of(mina.get(f"/models/{sha256}"))


def test_the_page_offers_no_undo_that_would_withdraw_other_labels(fleet, doubted):
    pool, candidate = doubted
    label_specimens(pool, [each.specimen for each in candidate.doubts.suspects], "green", "expert")
    http = client(build_console(fleet.cloud), "expert")
    text = text_of(http.get(f"/models/{candidate.version.sha256}"))
    assert (text.count("Labelled green"), "Undo" in text) == (3, False)


def test_a_librarys_page_and_ledger_say_in_korean_which_claims_are_screening(fleet, doubted):
    http = korean_console(fleet.cloud)
    second = add_version(fleet.registry, colour_library(screening=["green"]))
    api = f"/api/versions/{second.sha256}"
    http.post(f"{api}/approval", json={"passphrase": PASSPHRASE, "override": "시험"})
    wait_for(lambda: http.get(f"{api}/comparison").json()["ended_at"])
    pages = (f"/models/{second.sha256}", f"/models/{doubted[1].version.sha256}", "/models/ledger")
    version, first, ledger = (text_of(http.get(path)) for path in pages)
    assert "적합 판정을 내리지 않습니다: green" in version
    assert "선별용: green" in ledger
    assert english_in(version + first + ledger) <= {"yellow", "colour", "herbs", "tray", "jpg"}
