import json

from tests.support.agents import jpeg
from tests.support.bundles import colour_bundle, tray


def test_a_device_is_timed(reader, tmp_path):
    (tmp_path / "jujuba.herbx").write_bytes(colour_bundle().content)
    (tmp_path / "tray.jpg").write_bytes(jpeg(tray(3, 1)))
    with reader:
        assert "onnxruntime-cpu 50" in " ".join(reader.run("herbx bench").split())
        assert json.loads(reader.run("--json"))["timings"][-1]["seeds"] == 4
