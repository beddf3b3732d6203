import json
import subprocess
import sys

from PIL import Image

from tests.support.bundles import colour_bundle, colour_library, tray


def bench(*arguments):
    command = [sys.executable, "-m", "herbx", "bench", "--runs", "1", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_each_backend_is_timed_or_excused(tmp_path):
    (model := tmp_path / "red.herbx").write_bytes(colour_bundle().content)
    Image.fromarray(tray(5, 2)).save(photo := tmp_path / "tray.png")
    result = json.loads(bench(photo, "--model", model, "--json").stdout)
    timed = {each["backend"]: each for each in result["timings"]}
    assert sorted([*timed, *result["unavailable"]]) == [
        "onnxruntime-cpu",
        "onnxruntime-cuda",
        "tensorrt",
    ]
    assert all(result["unavailable"].values())
    assert result["errors"].keys() == result["unavailable"].keys()
    assert all(each["code"] != "backend-cannot-serve" for each in result["errors"].values())
    cpu = timed["onnxruntime-cpu"]
    assert cpu["seeds"] == 7
    assert 0 < cpu["classify_ms"] < cpu["photo_ms"]

    Image.fromarray(tray(0, 0)).save(photo)
    assert "the photo has no seeds" in bench(photo, "--model", model).stderr


def test_a_library_is_timed_for_one_claim(tmp_path):
    (model := tmp_path / "herbs.herbx").write_bytes(colour_library().content)
    Image.fromarray(tray(5, 2)).save(photo := tmp_path / "tray.png")
    result = json.loads(bench(photo, "--model", model, "--claim", "Green", "--json").stdout)
    assert (result["model"]["claim"], result["timings"][-1]["seeds"]) == ("green", 7)


def test_without_a_station_it_asks_for_a_bundle():
    done = bench()
    assert done.returncode == 1
    assert "name one with --model" in done.stderr
