import dataclasses
import subprocess
import sys

from PIL import Image

import herbx
from tests.support.bundles import colour_bundle, tray
from tests.support.manual import PAGES, blocks


def test_the_examples_run(tmp_path):
    assert blocks("README", "python") == blocks("python", "python")[:1]
    (tmp_path / "jujuba.herbx").write_bytes(colour_bundle().content)
    (tmp_path / "trays").mkdir()
    for name in ("tray.jpg", "trays/1.jpg"):
        Image.fromarray(tray(2, 1)).save(tmp_path / name)
    code = "".join(blocks("python", "python"))
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert (printed.count(") authentic None"), printed.count(") counterfeit None")) == (2, 1)
    assert "L-142" in (tmp_path / "L-142.html").read_text()


def test_every_public_name_is_documented():
    names = {*herbx.__all__, *herbx.Prediction.model_fields}
    for each in (herbx.Model, herbx.Inspection, herbx.Lot):
        names |= set(vars(each))
        if dataclasses.is_dataclass(each):
            names |= {field.name for field in dataclasses.fields(each)}
    page = PAGES["python"].read_text()
    assert [name for name in names if not name.startswith("_") and name not in page] == []
