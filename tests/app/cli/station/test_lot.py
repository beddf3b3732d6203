"""`herbx lot` against a real agent process."""

import json
import subprocess
import sys
from itertools import count

import pytest

from herbx.cli.station.lot import acts
from herbx_base.errors import HerbxError, RefusedError
from herbx_cloud.release import rollouts
from herbx_edge.home import AgentHome
from herbx_registry.rollout.health import Limits
from tests.support.agents import agent_process, jpeg, versions
from tests.support.bundles import colour_bundle, colour_library, tray
from tests.support.cloud import enrol, new_cloud, serving
from tests.support.commands import herbx
from tests.support.releases import PASSPHRASE, approved
from tests.support.services import wait_for

LOT = "로트 7/[b]"
KIM, LEE = ("--inspector", "Kim"), ("--inspector", "Lee")
ALONE = (*KIM, "--reason", "A slip")
BOTH = (*ALONE, "--second", "Lee")
DETAILS = ("--supplier", "Acme", "--claim", "red", "--sacks", 2)


def herbx_lot(*words, **options):
    return herbx("lot", *words, **options)


def lot_after(*words, **options):
    return json.loads(herbx_lot(*words, "--json", **options))


def refusal(*words, **options):
    with pytest.raises(RefusedError) as refused:
        herbx_lot(*words, **options)
    return refused.value.code


@pytest.fixture
def photo(tmp_path):
    numbers = count(1)

    def take(reds, greens):
        path = tmp_path / f"{(number := next(numbers))}.jpg"
        path.write_bytes(jpeg(tray(reds, greens, number)))
        return path

    return take


@pytest.fixture
def station(herbx_home, monkeypatch):
    """Kim's PIN is in HERBX_PIN, and Lee's in HERBX_SECOND_PIN."""
    for name, variable, pin in [("Kim", "HERBX_PIN", "2468"), ("Lee", "HERBX_SECOND_PIN", "1357")]:
        herbx("agent", "pin", name, env={"HERBX_PIN": pin})
        monkeypatch.setenv(variable, pin)
    with serving(cloud := new_cloud(herbx_home)):
        enrol(cloud, AgentHome(herbx_home) / "identity")
        rollouts.start(cloud, approved(cloud.registry, colour_bundle()), [], Limits(), "operator")
        with agent_process(herbx_home) as (_, client):
            wait_for(lambda: versions(client))
            yield cloud, client


def test_an_inspector_takes_a_lot_from_first_tray_to_release(station, photo, tmp_path):
    assert refusal("open", LOT, *DETAILS, *KIM) == "limit-needed"
    assert "sacks to sample: 2 of 2" in herbx_lot("open", LOT, *DETAILS, *KIM, "--limit", "10%")
    said = herbx_lot("add", LOT, first := photo(40, 3), "--sack", 1)
    assert "40 authentic, 3 counterfeit, 0 referred" in said
    assert "Sample 1 more sack" in said
    for cause, words in [
        ("1.jpg: this is tray 1 again", ("add", LOT, first, "--sack", 2)),
        ("either photos or --camera", ("add", LOT)),
        ("there is no lot", ("show", "로트")),
        ("there is no lot", ("show", "\udcff")),
        (r"not valid \(inspector: ", ("close", LOT, "--inspector", "\udcff")),
        ("9.jpg does not exist", ("add", LOT, photo(9, 0), tmp_path / "9.jpg")),
        ("ends in .html", ("report", LOT, tmp_path / "r.pdf")),
        ("such as 3.17", ("explain", LOT, "17", tmp_path / "why.png")),
        ("not the PIN of Lee", ("close", LOT, *LEE)),
    ]:
        with pytest.raises(HerbxError, match=cause):
            herbx_lot(*words)
    command = [sys.executable, "-m", "herbx", "lot", "add", LOT, photo(40, 0), first, "--sack=2"]
    added, refused = map(
        json.loads, subprocess.run([*command, "--json"], capture_output=True).stdout.splitlines()
    )
    assert (refused["code"], refused["values"]["about"]) == ("lot-tray-repeated", str(first))
    lot = added["lot"]
    assert lot["decision"]["outcome"] == "review"

    seeds = herbx_lot("show", lot["id"][:8]).partition("Not reviewed: ")[2].split("\n")[0].split()
    herbx_lot("explain", LOT, seeds[0], tmp_path / "why.png", "--view", "occlusion")
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")
    review = ("amend", LOT, *seeds, "--as", "authentic", *ALONE)
    with pytest.raises(HerbxError, match="run it in a terminal, or set HERBX_PIN"):
        herbx_lot(*review, env={"HERBX_PIN": None})
    said = herbx_lot(*review)
    assert "\nNo finding (not a Pass)." in said
    assert "Model alone: review needed" in said

    assert "has not been checked" in herbx_lot("check")
    assert "not done" in herbx_lot("check", "--known", "authentic", photo(80, 0))
    assert "--sign NAME" in herbx_lot("check", "--known", "counterfeit", photo(0, 80))
    assert "check done, signed by Kim" in herbx_lot("check", "--sign", "Kim")
    assert refusal("close", LOT, *KIM, "--revision", lot["revision"]) == "lot-changed"
    assert refusal("release", LOT, *KIM) == "lot-not-releasable"
    said = herbx_lot("close", LOT, *KIM)
    assert "\nPass." in said
    assert "station check done" in said
    assert lot_after("check", "--restart") == []
    assert "closed" in herbx_lot("list", "acme")
    assert refusal("release", LOT, *KIM) == "lot-released-by-closer"
    assert "Released by Lee" in herbx_lot("release", LOT, *LEE, env={"HERBX_PIN": "1357"})

    herbx_lot("report", LOT, page := tmp_path / "r.html", tmp_path / "r.csv")
    assert f"Lot {LOT}" in page.read_text()
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 1 + 83
    herbx("verify", page)
    herbx_lot("report", LOT, page, env={"HERBX_LANGUAGE": "ko"})
    assert '<html lang="ko"' in page.read_text()

    cloud, client = station
    with pytest.raises(RefusedError) as unknown:
        client.request("GET", "/lots/1")
    assert (unknown.value.code, unknown.value.values) == ("lot-id-unknown", {"id": "1"})
    assert "`herbx lot list` 명령" in unknown.value.phrase.line("ko")
    cloud.registry.recall([lot["model"]["sha256"]], "operator", "passes fakes", PASSPHRASE)
    wait_for(lambda: not versions(client))
    assert "has since been recalled" in herbx_lot("show", LOT)
    assert "recalled" in herbx_lot("list")
    for page in ("/", f"/screen/lots/{lot['id']}"):
        assert b"Model recalled" in client.request("GET", page).content
    assert b"Recalled model" in client.request("GET", f"/lots/{lot['id']}/report").content


def test_mistakes_are_corrected_on_record_and_a_fail_takes_two_people(
    station, photo, tmp_path, monkeypatch
):
    herbx("spec", "set", "red", "--limit", "5%", "--mass-limit", "3%")
    assert refusal("open", LOT, *DETAILS, *KIM, "--limit", "6%") == "limit-looser"
    first = lot_after("open", LOT, *DETAILS, *KIM)
    herbx_lot("add", LOT, "--sack", 1, photo(12, 0), stray := photo(0, 12))
    assert refusal("void", LOT, 2, *ALONE) == "second-person-needed"
    assert refusal("void", LOT, 2, *BOTH, env={"HERBX_SECOND_PIN": "2468"}) == "pin-wrong"
    assert refusal("void", LOT, 9, *BOTH) == "lot-lacks-tray"
    assert lot_after("show", LOT)["decision"]["outcome"] == "fail"
    lot = lot_after("void", LOT, 2, *BOTH)
    assert (lot["decision"]["outcome"], lot["with_voided"]["outcome"]) == ("more", "fail")
    assert [(each["by"], each["second"]) for each in lot["reversals"]] == [("Kim", "Lee")]
    assert refusal("void", LOT, 2, *BOTH) == "lot-tray-void"

    assert refusal("retake", LOT, 1, tmp_path / "absent.jpg", *ALONE) == "file-not-found"
    assert not lot_after("show", LOT)["trays"][0]["voided"]
    assert refusal("retake", LOT, 1, photo(0, 0), *ALONE) == "tray-has-no-seed"
    assert "Tray 3" in herbx_lot("retake", LOT, 1, photo(12, 0), *ALONE)
    assert refusal("retake", LOT, 1, photo(12, 0), *ALONE) == "tray-was-retaken"
    retaken = lot_after("sack", LOT, 3, "--sack", 2, *ALONE)["trays"][2]
    assert (retaken["sack"], retaken["replaces"]) == (2, 1)

    found = lot_after("amend", LOT, "3.1,3.2", "--as", "not-a-seed", *ALONE)
    assert found["not_pieces"] == 2
    assert lot_after("amend", LOT, "3.1", "--take-back", *ALONE)["not_pieces"] == 1
    assert refusal("amend", LOT, "3.1", *ALONE) == "finding-or-take-back"

    weigh = ("weigh", LOT, "--sample-g", 30, "--picked-g")
    assert lot_after(*weigh, 4, *KIM)["decision"]["failure"]["cause"] == "mass"
    assert refusal(*weigh, 0.4, *ALONE) == "second-person-needed"
    with monkeypatch.context() as terminal:
        terminal.setattr(acts, "at_terminal", lambda: True)
        assert "By mass: 1.33%" in herbx_lot(*weigh, 0.4, *KIM, input="A lost point\nLee\n")
    assert "A lost point" in herbx_lot("history", LOT)

    herbx_lot("close", LOT, *KIM)
    assert refusal("retake", LOT, 3, photo(12, 0), *ALONE) == "lot-closed"
    assert refusal("open", LOT, *DETAILS, *KIM) == "second-person-needed"
    retest = lot_after("open", LOT, *DETAILS, *BOTH)
    assert retest["retest_of"]["id"] == first["id"]
    assert lot_after("show", first["id"])["retested_by"]["id"] == retest["id"]
    assert "Tray 1" in herbx_lot("add", LOT, "--sack", 1, stray)
    assert lot_after("void-lot", LOT, *BOTH)["decision"]["outcome"] == "void"


def test_a_library_takes_a_claim_for_each_lot_and_check(station, photo):
    cloud, client = station
    wait_for(lambda: rollouts.fleet(cloud)[0].status)
    library = approved(cloud.registry, colour_library(screening=("yellow",)))
    rollouts.start(cloud, library, [], Limits(), "operator")
    wait_for(lambda: len(versions(client)) == 2)
    assert herbx_lot("claims").count("screening only") == 1
    herbx_lot("open", LOT, *DETAILS, "--model", "herbs", *KIM, "--limit", "5%")
    assert "This is green" in herbx_lot("add", LOT, photo(1, 20), "--sack", 1)
    assert "green" in herbx_lot("check", photo(0, 20), "--claim", "green", "--known", "authentic")
    assert lot_after("check", "--restart-all") == []
