import json

import pytest
from typer.testing import CliRunner

from herbx.cli.main import app
from herbx_vision.photo.reading import frame_for_upload
from tests.support.drawn import blank, lay_seed


def test_a_bad_photo_gets_an_error_line_and_the_others_are_still_done(tmp_path):
    frame = blank((230, 230, 230))
    lay_seed(frame, (400, 300))
    (tmp_path / "a.jpg").write_bytes(frame_for_upload(frame)[:2000])
    (tmp_path / "산조인 [1].jpg").write_bytes(frame_for_upload(frame))

    result = CliRunner().invoke(app, ["locate", str(tmp_path), "--json"])
    bad, good = map(json.loads, result.stdout.splitlines())
    assert result.exit_code == 1
    assert set(bad) == {"photo", "error", "code", "values", "retry"}
    assert "a.jpg: truncated" in result.stderr
    assert good == {
        "photo": str(tmp_path / "산조인 [1].jpg"),
        "width": 900,
        "height": 600,
        "specimens": [{"box": pytest.approx([340, 258, 121, 85], abs=2)}],
    }

    result = CliRunner().invoke(app, ["locate", good["photo"]])
    assert (result.exit_code, result.stdout) == (0, f"{good['photo']}: 1 found\n")
