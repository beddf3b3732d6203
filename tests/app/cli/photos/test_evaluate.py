import json

import pytest
from typer.testing import CliRunner

from herbx.cli.main import app
from tests.support.agents import jpeg
from tests.support.bundles import colour_bundle, colour_library, tray


@pytest.mark.parametrize("command", ["evaluate", "audit"])
def test_when_nothing_can_be_scored_each_photo_says_why(tmp_path, command):
    (model := tmp_path / "red.herbx").write_bytes(colour_bundle().content)
    (folder := tmp_path / "photos/red").mkdir(parents=True)
    (folder / "empty.jpg").write_bytes(jpeg(tray(0, 0)))
    (folder / "half.jpg").write_bytes(jpeg(tray(3, 0))[:2000])
    result = CliRunner().invoke(app, [command, str(folder.parent), "--model", str(model)])
    assert "no labelled specimen" in str(result.exception)
    assert f"no whole seed was found in {folder / 'empty.jpg'}" in result.stderr
    assert "half.jpg: truncated" in result.stderr


def test_a_misspelt_class_folder_is_pointed_out(tmp_path):
    (model := tmp_path / "red.herbx").write_bytes(colour_bundle().content)
    for name, seeds in {"rde": (3, 0), "Green": (0, 3)}.items():
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        (folder / "tray.jpg").write_bytes(jpeg(tray(*seeds)))
    result = CliRunner().invoke(app, ["evaluate", str(folder.parent), "--model", str(model)])
    assert "counterfeits missed 50.0%" in result.stdout
    assert (result.stderr.count("knows no class"), "no class rde" in result.stderr) == (1, True)
    assert "If you meant red" in result.stderr


@pytest.fixture
def run(tmp_path):
    (model := tmp_path / "herbs.herbx").write_bytes(colour_library().content)

    def invoke(command, photos, *options):
        for name, frame in photos.items():
            (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(jpeg(frame))
        arguments = [command, tmp_path / "photos", "--model", model, *options]
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    return invoke


def test_a_library_is_scored_by_claim_and_rival_with_its_doubtful_labels(run, tmp_path):
    photos = {"red/a.jpg": tray(9, 0), "red/<b>.jpg": tray(0, 1), "green/c.jpg": tray(0, 5)}
    found = json.loads(run("evaluate", photos, "--json", "--mistakes", tmp_path / "m.html"))
    assert found["by_claim"]["green"]["by_rival"]["red"] == {
        "authentic": 1,
        "counterfeit": 9,
        "refer": 0,
    }
    assert found["missed"] > 0
    [slip] = found["mistakes"]
    assert (slip["photo"], slip["label"], slip["kind"]) == (
        str(tmp_path / "photos/red/<b>.jpg"),
        "green",
        "suspect",
    )
    page = (tmp_path / "m.html").read_text()
    assert ("&lt;b&gt;.jpg" in page, page.count("data:image/jpeg")) == (True, 1)
    assert "red/<b>.jpg" in run("evaluate", {})
    assert [*json.loads(run("evaluate", {}, "--json", "--claim", "RED"))["by_claim"]] == ["red"]
    assert [*json.loads(run("audit", {}, "--json"))["by_claim"]] == ["red", "green", "yellow"]


def test_a_class_that_is_often_got_wrong_casts_no_doubt_on_labels(run):
    found = json.loads(run("evaluate", {"red/a.jpg": tray(4, 4)}, "--json"))
    assert [each["kind"] for each in found["mistakes"]] == ["mistake"] * 4


def test_strangers_alone_can_be_measured(run):
    found = json.loads(
        run("evaluate", {"new/a.jpg": tray(1, 0, blues=3)}, "--json", "--claim", "red")
    )
    assert (found["missed"], found["referred"], found["accuracy"]) == (0.25, 0.75, None)
    assert [each["verdict"] for each in found["mistakes"]] == ["authentic"]
