"""`herbx lot` against a real agent process."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from herbx.cli.main import app
from herbx_base.errors import HerbxError, RefusedError
from herbx_cloud.release import rollouts
from herbx_edge.home import AgentHome
from herbx_registry.rollout.health import Limits
from tests.support.agents import agent_process, jpeg, versions
from tests.support.bundles import colour_bundle, colour_library, tray
from tests.support.cloud import enrol, new_cloud, serving
from tests.support.releases import PASSPHRASE, approved
from tests.support.services import wait_for

LOT = "로트 7/[b]"


def herbx_lot(*words):
    result = CliRunner().invoke(app, ["lot", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def station(herbx_home):
    home = AgentHome(herbx_home)
    with serving(cloud := new_cloud(herbx_home)):
        enrol(cloud, home / "identity")
        rollouts.start(cloud, approved(cloud.registry, colour_bundle()), [], Limits(), "operator")
        with agent_process(herbx_home) as (_, client):
            wait_for(lambda: versions(client))
            yield cloud, client


def test_an_inspector_takes_a_lot_from_first_tray_to_report(station, tmp_path, monkeypatch):
    def photo(name, *seeds):
        (tmp_path / name).write_bytes(jpeg(tray(*seeds)))
        return tmp_path / name

    details = ("--supplier", "Acme", "--claim", "red", "--sacks", 2, "--limit", "10%")
    assert "sacks to sample: 2 of 2" in herbx_lot("open", LOT, *details, "--inspector", "Kim")
    said = herbx_lot("add", LOT, photo("1.jpg", 40, 3), "--sack", 1)
    assert "40 authentic, 3 counterfeit, 0 referred" in said
    assert "Sample 1 more sack" in said
    for cause, words in [
        ("1.jpg: this is tray 1 again", ("add", LOT, tmp_path / "1.jpg", "--sack", 2)),
        ("either photos or --camera", ("add", LOT)),
        ("there is no lot", ("show", "로트")),
        ("there is no lot", ("show", "\udcff")),
        (r"not valid \(inspector: ", ("close", LOT, "--inspector", "\udcff")),
        ("9.jpg does not exist", ("add", LOT, photo("8.jpg", 9, 0), tmp_path / "9.jpg")),
        ("ends in .html", ("report", LOT, tmp_path / "r.pdf")),
        ("is not a seed", ("explain", LOT, "17", tmp_path / "why.png")),
    ]:
        with pytest.raises(HerbxError, match=cause):
            herbx_lot(*words)
    photos = (photo("2.jpg", 40, 0, 1), tmp_path / "1.jpg")
    command = [sys.executable, "-m", "herbx", "lot", "add", LOT, *photos, "--sack=2", "--json"]
    added, refused = map(
        json.loads, subprocess.run(command, capture_output=True).stdout.splitlines()
    )
    assert (refused["code"], refused["values"]["about"]) == ("lot-tray-repeated", str(photos[1]))
    lot = added["lot"]
    assert lot["decision"]["outcome"] == "review"

    seeds = herbx_lot("show", lot["id"][:8]).partition("Not reviewed: ")[2].split("\n")[0].split()
    herbx_lot("explain", LOT, seeds[0], tmp_path / "why.png", "--view", "occlusion")
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")
    review = ("--as", "authentic", "--inspector", "Lee", "--reason", "ridged")
    with pytest.raises(
        HerbxError, match="needs a secret to be typed: run it in a terminal, or set HERBX_PIN"
    ):
        herbx_lot("amend", LOT, *seeds, *review)
    assert (
        "Lee" in CliRunner().invoke(app, ["agent", "pin", "Lee"], env={"HERBX_PIN": "2468"}).stdout
    )
    monkeypatch.setenv("HERBX_PIN", "1357")
    with pytest.raises(HerbxError, match="not the PIN of Lee"):
        herbx_lot("amend", LOT, *seeds, *review)
    monkeypatch.setenv("HERBX_PIN", "2468")
    said = herbx_lot("amend", LOT, *seeds, *review)
    assert "\nPass." in said
    assert "Model alone: review needed" in said

    assert "has not been checked" in herbx_lot("check")
    assert "not done" in herbx_lot("check", "--known", "authentic", photo("3.jpg", 80, 0, 2))
    assert "check done" in herbx_lot("check", "--known", "counterfeit", photo("4.jpg", 0, 80, 3))
    assert "station check done" in herbx_lot("close", LOT, "--inspector", "Kim")
    assert json.loads(herbx_lot("check", "--restart", "--json")) == []

    assert "closed" in herbx_lot("list", "acme")
    herbx_lot("report", LOT, tmp_path / "r.html", tmp_path / "r.csv")
    assert f"Lot {LOT}" in (tmp_path / "r.html").read_text()
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 1 + 83
    with monkeypatch.context() as korean:
        korean.setenv("HERBX_LANGUAGE", "ko")
        herbx_lot("report", LOT, tmp_path / "r.html")
    assert '<html lang="ko"' in (tmp_path / "r.html").read_text()

    cloud, client = station
    with pytest.raises(RefusedError) as refusal:
        client.request("GET", "/lots/1")
    assert (refusal.value.code, refusal.value.values) == ("lot-id-unknown", {"id": "1"})
    assert "`herbx lot list` 명령" in refusal.value.phrase.line("ko")
    cloud.registry.recall([lot["model"]["sha256"]], "operator", "passes fakes", PASSPHRASE)
    wait_for(lambda: not versions(client))
    assert "has since been recalled" in herbx_lot("show", LOT)
    assert "recalled" in herbx_lot("list")
    for page in ("/", f"/screen/lots/{lot['id']}"):
        assert b"Model recalled" in client.request("GET", page).content
    assert b"Recalled model" in client.request("GET", f"/lots/{lot['id']}/report").content


def test_a_library_takes_a_claim_for_each_lot_and_check(station, tmp_path):
    cloud, client = station
    wait_for(lambda: rollouts.fleet(cloud)[0].status)
    library = approved(cloud.registry, colour_library(screening=("yellow",)))
    rollouts.start(cloud, library, [], Limits(), "operator")
    wait_for(lambda: len(versions(client)) == 2)
    assert herbx_lot("claims").count("screening only") == 1
    details = ("--supplier", "S", "--sacks", 1, "--inspector", "Kim", "--limit", "5%")
    herbx_lot("open", LOT, "--claim", "red", "--model", "herbs", *details)
    (photo := tmp_path / "t.jpg").write_bytes(jpeg(tray(1, 20)))
    assert "This is green" in herbx_lot("add", LOT, photo)
    assert "green" in herbx_lot("check", photo, "--claim", "green", "--known", "authentic")
    assert json.loads(herbx_lot("check", "--restart-all", "--json")) == []
