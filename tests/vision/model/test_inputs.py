import cv2
import numpy as np
import pytest

from herbx_base.errors import RefusedError
from herbx_protocol.manifest import Preprocessing
from herbx_protocol.verdicts import Box
from herbx_vision.model.inputs import to_input, to_window
from herbx_vision.photo.cutouts import cut, decode_cutout, encode_cutout
from herbx_vision.photo.specimens import Specimen

ALIGNED = Preprocessing(size_px=64, aligned=True)


def pear(angle=0, scale=1.0, tray=200):
    """A tapered seed with a bright spot at its broad end, at the very edge of a frame."""
    seed = np.zeros((200, 200), np.uint8)
    cv2.fillConvexPoly(seed, np.array([[40, 65], [40, 135], [170, 110], [170, 90]]), 120)
    cv2.circle(seed, (60, 100), 12, 255, -1)
    warp = cv2.getRotationMatrix2D((100, 100), angle, 1) * scale
    seed = cv2.warpAffine(seed, warp, (round(200 * scale),) * 2, flags=cv2.INTER_NEAREST)
    x, y, width, height = cv2.boundingRect(seed)
    seed = seed[y : y + height, x : x + width]
    frame = np.dstack([np.where(seed > 0, seed, np.uint8(tray))] * 3)
    return cut(frame, Specimen(Box(0, 0, width, height), seed > 0))


@pytest.mark.parametrize(("angle", "scale", "tray"), [(90, 1, 0), (37, 0.6, 255), (200, 4, 90)])
def test_the_default_input_hides_size_angle_and_tray(angle, scale, tray):
    moved, still = to_input(pear(angle, scale, tray), ALIGNED), to_input(pear(), ALIGNED)
    assert cv2.absdiff(moved, still).mean() < 4


@pytest.mark.parametrize("scale", [1, 3])
def test_a_fixed_window_keeps_size_even_through_storage(scale):
    cutout = decode_cutout(encode_cutout(pear(scale=scale)))
    crop = to_input(cutout, Preprocessing(size_px=256, window_px=512))
    assert cv2.boundingRect(np.uint8(crop[..., 0] > 60))[2] == pytest.approx(65 * scale, abs=2)


@pytest.mark.parametrize(
    "preprocessing",
    [ALIGNED, Preprocessing(size_px=64, fill=0.4), Preprocessing(size_px=64, window_px=300)],
)
def test_a_heatmap_returns_to_the_spot_that_caused_it(preprocessing):
    cutout = pear(angle=120)
    heatmap = to_window(
        np.float32(to_input(cutout, preprocessing)[..., 0] > 200), cutout, preprocessing
    )
    found = np.argwhere(heatmap > 0.5).mean(axis=0) / len(heatmap)
    spot = np.argwhere(cutout.rgb[..., 0] == 255).mean(axis=0) / len(cutout.rgb)
    np.testing.assert_allclose(found, spot, atol=0.03)


def test_rgb_ge_adds_grey_and_edges():
    crop = to_input(pear(), Preprocessing(size_px=64, channels="rgb-ge"))
    np.testing.assert_array_equal(crop[..., 3], crop[..., 0])
    assert set(np.unique(crop[..., 4])) == {0, 255}


def test_a_stored_cutout_keeps_its_mask_exactly():
    np.testing.assert_array_equal(decode_cutout(encode_cutout(pear())).mask, pear().mask)


@pytest.mark.parametrize("content", [b"", b"text", encode_cutout(pear())[:900]], ids=len)
def test_a_damaged_cutout_is_refused(content):
    with pytest.raises(RefusedError, match="not a crop"):
        decode_cutout(content)
