import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from herbx.cli.main import app
from herbx_cloud.cloud import Cloud
from tests.support.pools import class_folders, station_lot


def herbx_pool(*arguments):
    result = CliRunner().invoke(app, ["pool", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_from_folder_and_station_to_export(herbx_home, tmp_path):
    folder = class_folders(tmp_path / "photos")
    said = herbx_pool("import", folder, "--authentic", "real", "--synthetic")
    assert said.startswith("real (synthetic): added 10 seeds from 10 photos")
    store = Cloud.open(herbx_home).store
    station_lot(store, "[bold]L1", site="Busan")
    _, ids, _ = station_lot(store, "L2")

    herbx_pool("hold-out", "[bold]L1")
    herbx_pool("label-lot", "[bold]L1", "fake", "--pure", "--by", "lab")
    herbx_pool("label-lot", "L2", "real", "--percent", "80")
    assert "[bold]L1" in herbx_pool("lots")
    lots = json.loads(herbx_pool("lots", "--json"))
    assert [(lot["split"], lot["label"]) for lot in lots] == [("test", "fake"), (None, None)]

    sheet = tmp_path / "sheet.csv"
    herbx_pool("specimens", "--unlabelled", "--csv", sheet, "--crops", tmp_path / "crops")
    assert sorted(path.stem for path in (tmp_path / "crops").iterdir()) == ids
    sheet.write_text(sheet.read_text().replace('"","unlabelled"', 'real,""'))
    assert json.loads(herbx_pool("import-labels", sheet, "--json"))["labels"] == 4
    herbx_pool("label", "fake", ids[0], "--by", "second")
    assert json.loads(herbx_pool("specimens", "--disputed", "--json"))["id"] == ids[0]
    assert "Left out, disputed: 1" in herbx_pool("status")
    herbx_pool("undo", "--by", "second")
    assert json.loads(herbx_pool("history", ids[0], "--json"))[-1]["undone_by"] == "second"
    herbx_pool("redo", "--by", "second")
    assert "Left out, disputed: 1" in herbx_pool("status")
    herbx_pool("label", "real", ids[0], "--ruling", "--by", "senior")
    assert json.loads(herbx_pool("status", "--json"))["left_out"] == {}
    sheet.write_text("lot,label,percent\nL2,fake,20\n[bold]L1,fake,pure")
    herbx_pool("import-labels", sheet)
    assert "80% real" in herbx_pool("lots")
    herbx_pool("undo", "--lot", "L2")
    assert [len(lot["opinions"]) for lot in json.loads(herbx_pool("lots", "--json"))] == [2, 1]
    assert "There are more" not in herbx_pool("specimens")

    herbx_pool("export", tmp_path / "out", "--split", "test", "--site", "Busan")
    assert [path.parent.parent.name for path in tmp_path.glob("out/*/*/*.jpg")] == ["fake"] * 4


def test_a_librarys_classes_are_changed_and_named_in_its_status(herbx_home, tmp_path):
    herbx_pool("import", class_folders(tmp_path / "in", 1, classes="abcd"), "--name", "herbs")
    herbx_pool("add-class", "e")
    assert "renamed a to alpha, as change 2" in herbx_pool("rename-class", "a", "alpha")
    assert "so already" in herbx_pool("rename-class", "a", "alpha")
    herbx_pool("merge-class", "b", "alpha", "--by", "second")
    herbx_pool("drop-class", "c")
    said = herbx_pool("status")
    for line in ("every class can be claimed", "train on: e", "rate: alpha, d", "Dropped: c"):
        assert line in said
    assert "merged b into alpha, is undone" in herbx_pool("undo-class-change", 3, "--by", "third")
    merge = json.loads(herbx_pool("class-changes", "--json"))[2]
    assert (merge["author"], merge["undone_by"]) == ("second", "third")
    assert "dropped c" in herbx_pool("class-changes")
    assert json.loads(herbx_pool("status", "--json"))["former_names"] == {"a": "alpha"}


def test_an_unreadable_photo_has_its_code_in_json(herbx_home, tmp_path):
    folder = class_folders(tmp_path / "photos", photos=2)
    (folder / "real" / "broken.jpg").write_bytes(b"no photo")
    result = CliRunner().invoke(app, ["pool", "import", str(folder), "--authentic=real", "--json"])
    said = json.loads(result.stdout)
    (error,) = said["errors"]
    assert (result.exit_code, said["unreadable"], error["retry"]) == (1, [error["error"]], False)
    assert error["code"].startswith("photo-")
    assert "broken.jpg" in str(error["values"])


@pytest.mark.parametrize("words", [["pool", "status"], ["train", "--authentic", "real"]])
def test_a_wrong_home_is_named_and_gets_no_cloud(herbx_home, words):
    assert CliRunner().invoke(app, words).exception.code == "cloud-not-found"
    assert not list(herbx_home.iterdir())


@pytest.mark.parametrize("command", ["pool import", "train", "study --out results"])
def test_a_mistyped_folder_is_named_and_starts_no_cloud(herbx_home, tmp_path, command):
    words = [*command.split(), str(tmp_path / "absent"), "--authentic", "real"]
    assert CliRunner().invoke(app, words).exception.code == "folder-missing"
    assert not list(herbx_home.iterdir())


def test_an_ended_command_leaves_the_database_whole_in_one_file(herbx_home):
    subprocess.run(
        [sys.executable, "-m", "herbx", "pool", "create", "a", "--name", "n"], check=True
    )
    assert [each.name for each in (herbx_home / "cloud").glob("herbx.db*")] == ["herbx.db"]
