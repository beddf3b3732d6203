import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import herbx
from tests.support.bundles import colour_bundle, colour_library, tray


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "red.herbx").write_bytes(colour_bundle().content)
    return herbx.load("red.herbx")


def test_a_path_bytes_pixels_and_the_command_give_the_same_verdicts(model, tmp_path):
    frame, path = tray(3, 1, yellows=1), tmp_path / "tray.png"
    Image.fromarray(frame).save(path)
    from_bgr = frame[..., ::-1].copy()[..., ::-1]
    [specimens] = {
        tuple(each.model_dump_json() for each in model.inspect(photo).specimens)
        for photo in (path, "tray.png", path.read_bytes(), frame, from_bgr)
    }
    command = [sys.executable, "-m", "herbx", "inspect", path, "--model", "red.herbx", "--json"]
    printed = json.loads(subprocess.check_output(command))["specimens"]
    assert printed == list(map(json.loads, specimens))
    assert sorted(each["verdict"][0] for each in printed) == list("aaacr")


_FORKED = """
import os, signal, sys, herbx

model = herbx.load("red.herbx")
first = model.inspect("tray.png").specimens
if not os.fork():
    signal.alarm(30)
    sys.exit(7 if model.inspect("tray.png").specimens == first else 1)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_forked_program_gives_the_same_verdicts_and_ends(model):
    Image.fromarray(tray(6, 2)).save("tray.png")
    assert int(subprocess.check_output([sys.executable, "-c", _FORKED])) == 7


def test_a_seed_is_explained(model):
    inspection = model.inspect(tray(1, 1, grit=2))
    assert inspection.small_count == 2
    x, y, width, height = inspection.specimens[1].box
    corners = np.array(inspection.outline(1))
    assert [*corners.min(0), *corners.max(0)] == pytest.approx([x, y, x + width, y + height], abs=3)
    first, second = inspection.explain(0), inspection.explain(1, "rgb")
    assert first.shape == second.shape == (256, 256, 3)
    assert not np.array_equal(first, second)
    with pytest.raises(herbx.RefusedError, match="no view 'gradcam'"):
        inspection.explain(0, "gradcam")


@pytest.mark.parametrize(
    ("photo", "cause"),
    [
        ("absent.jpg", "absent.jpg does not exist"),
        (b"text", "not a JPEG"),
        (tray(1, 0) / 255, "not float64"),
        (tray(1, 0)[..., 0], r"not uint8 \(450, 450\)"),
        (tray(1, 0)[:0], "is empty"),
    ],
)
def test_a_bad_photo_is_refused_with_its_cause(model, photo, cause):
    with pytest.raises(herbx.RefusedError, match=cause):
        model.inspect(photo)


def test_a_lot_counts_each_tray_once_and_never_skips_a_bad_one(model, tmp_path):
    for name, frame in {"a": tray(40, 0), "b": tray(40, 0), "c": tray(10, 30, seed=1)}.items():
        Image.fromarray(frame).save(f"{name}.png")
    clean = model.inspect_lot(["a.png", "b.png"], limit=0.2)
    assert (clean.outcome, clean.seeds, clean.share) == ("no-finding", 40, None)
    assert clean.left_out == ("b.png: the same tray as a.png",)

    model.inspect_lot(tmp_path, reference="L-1").save_report("lot.json")
    saved = json.loads((tmp_path / "lot.json").read_text())["lot"]
    assert (saved["reference"], saved["limit"]) == ("L-1", 0.02)
    assert saved["decision"]["outcome"] == "fail"

    with pytest.raises(herbx.RefusedError, match=r"absent\.png"):
        model.inspect_lot(["a.png", "absent.png"], limit=0.2)
    with pytest.raises(herbx.RefusedError, match="the limit '200%'"):
        model.inspect_lot("a.png", limit=2)


def test_an_error_has_a_code_and_values(model):
    with pytest.raises(herbx.RefusedError) as raised:
        model.inspect("absent.jpg")
    error = raised.value
    assert (error.code, error.retry) == ("file-not-found", False)
    assert error.values == {"path": "absent.jpg"}


def test_a_report_is_saved_in_the_language_asked_for(model, tmp_path):
    Image.fromarray(tray(40, 0)).save("a.png")
    lot = model.inspect_lot("a.png", limit=0.2)
    lot.save_report("en.html")
    lot.save_report("ko.html", language="ko")
    assert "<strong>No finding (not a Pass)</strong>" in (tmp_path / "en.html").read_text("utf-8")
    assert "<strong>이상 미발견(적합 아님)</strong>" in (tmp_path / "ko.html").read_text("utf-8")
    with pytest.raises(herbx.RefusedError, match="no language 'fr'"):
        lot.save_report("fr.html", language="fr")


def test_the_api_needs_nothing_of_the_terminal():
    code = "import sys, herbx.api; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"herbx.terminal", "herbx.cli", "typer"}.isdisjoint(loaded)


def test_a_lot_past_its_limit_is_refused(model, monkeypatch):
    monkeypatch.setattr("herbx_lots.photo_lot.MAX_SEEDS", 5)
    for seed in (1, 2):
        Image.fromarray(tray(4, 0, seed)).save(f"{seed}.png")
    with pytest.raises(herbx.RefusedError, match=r"2\.png takes the lot past 5 pieces"):
        model.inspect_lot(".")


def test_help_imports_no_heavy_library():
    code = "import sys; from herbx.cli.main import app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"cv2", "numpy", "pydantic", "sqlalchemy", "torch"}.isdisjoint(loaded)


def test_a_library_judges_the_claim_that_it_is_given(tmp_path):
    (tmp_path / "herbs.herbx").write_bytes(colour_library(screening=["green"]).content)
    Image.fromarray(tray(0, 40)).save(photo := tmp_path / "tray.png")
    library = herbx.load(tmp_path / "herbs.herbx")
    assert library.claims == ("red", "green", "yellow")
    with pytest.raises(herbx.RefusedError, match="needs a claim"):
        library.inspect(photo)
    nearest = library.inspect(photo, claim="red").references(0)
    assert [(name, each[0][0, 0].argmax()) for name, each in nearest.items()] == [
        ("red", 0),
        ("green", 1),
    ]
    wrong, right = (library.inspect_lot(photo, claim=each, limit=0.2) for each in ("red", "green"))
    assert (wrong.outcome, wrong.recognised, wrong.wrong_delivery) == (
        "fail",
        {"green": 40},
        "green",
    )
    assert (right.outcome, right.screening, right.share, right.high) == (
        "no-finding",
        True,
        None,
        1,
    )
