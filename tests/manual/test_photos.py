import json

from tests.support.agents import jpeg
from tests.support.bundles import tray


def test_seeds_are_found_with_no_model(reader):
    (reader.folder / "trays").mkdir()
    (reader.folder / "trays/tray.jpg").write_bytes(jpeg(tray(5, 2)))
    with reader:
        assert reader.run("herbx locate") == "trays/tray.jpg: 7 found\n"
        assert len(json.loads(reader.run("--json"))["specimens"]) == 7
