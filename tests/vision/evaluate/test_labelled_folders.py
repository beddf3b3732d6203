import cv2
import pytest

from herbx_vision.evaluate.labelled_folders import read_seeds, whole_seeds
from herbx_vision.photo.cutouts import encode_cutout
from tests.support.bundles import tray


@pytest.mark.parametrize("zoom", [1, 8])
def test_an_exported_crop_keeps_its_seeds_size(tmp_path, zoom):
    [(box, cutout)] = whole_seeds(cv2.resize(tray(1, 0), None, fx=zoom, fy=zoom))
    (tmp_path / "crop.jpg").write_bytes(encode_cutout(cutout))
    [(again, _)] = read_seeds(tmp_path / "crop.jpg")
    assert again[2:] == pytest.approx(box[2:], abs=3)
