import pytest
from typer.testing import CliRunner

from herbx.cli.main import app
from tests.support.agents import jpeg
from tests.support.bundles import colour_bundle, tray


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
