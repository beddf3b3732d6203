import cv2
import numpy as np
import pytest

from herbx_base.errors import RefusedError
from herbx_vision.calibration import Calibration, calibrate, size_mm
from herbx_vision.locate.locator import locate
from herbx_vision.photo.cutouts import cut
from tests.support.drawn import blank, lay_seed, shot

TRAY = (170, 190, 210)


def station_frame(scene):
    """Under a warm lamp that is dimmer towards the corners."""
    falloff = np.add.outer(np.linspace(-1, 1, 600) ** 2, np.linspace(-1.2, 0.8, 900) ** 2)
    lit = (scene * (1 - 0.14 * falloff[..., None])).astype(np.uint8)
    return shot(lit, white_balance=(1.12, 1, 0.85))


def with_seed(radii, turn=0):
    scene = blank(TRAY)
    lay_seed(scene, (450, 300), radii, turn)
    return station_frame(scene)


def grey_card():
    return cv2.rectangle(blank(TRAY), (100, 100), (400, 300), (120, 120, 120), -1)


def colour_card():
    scene = cv2.rectangle(blank(TRAY), (90, 90), (460, 340), (15, 15, 15), -1)
    colours = np.random.default_rng(0).integers(40, 220, (4, 6, 3))
    colours[3] = np.linspace(50, 220, 6)[:, None]
    for row, column in np.ndindex(4, 6):
        scene[100 + 60 * row :, 100 + 60 * column :][:50, :50] = colours[row, column]
    return scene


EMPTY = station_frame(blank(TRAY))


@pytest.mark.parametrize("card", [grey_card, colour_card])
def test_a_stored_calibration_evens_the_light_and_restores_the_colour(card):
    stored = calibrate(EMPTY, card_rgb=station_frame(card())).model_dump_json()
    corrected = Calibration.model_validate_json(stored).correct(EMPTY)
    patches = cv2.resize(corrected, (9, 6), interpolation=cv2.INTER_AREA) / TRAY
    assert np.ptp(cv2.resize(EMPTY, (9, 6), interpolation=cv2.INTER_AREA) / TRAY) > 0.3
    assert np.ptp(patches) < 0.03


def test_a_coin_gives_millimetres():
    mm_per_px = calibrate(EMPTY, disc_rgb=with_seed((120, 120)), disc_mm=24).mm_per_px
    assert mm_per_px == pytest.approx(0.1, rel=0.015)
    [seed] = locate(frame := with_seed((150, 60), turn=35))
    assert size_mm(cut(frame, seed), seed.box, mm_per_px) == pytest.approx((30, 12), rel=0.03)


@pytest.mark.parametrize(
    ("frames", "advice"),
    [
        ({"empty_tray_rgb": with_seed((60, 40))}, "should be empty"),
        ({"card_rgb": EMPTY}, "no grey card"),
        ({"card_rgb": EMPTY[:300]}, "one resolution"),
        ({"disc_rgb": EMPTY, "disc_mm": 24}, "one disc"),
        ({"disc_rgb": with_seed((120, 90)), "disc_mm": 24}, "round"),
        ({"disc_rgb": EMPTY, "disc_mm": float("nan")}, "above 0"),
        ({"disc_mm": 24}, "a frame of a disc"),
    ],
)
def test_a_wrong_frame_is_refused_with_advice(frames, advice):
    with pytest.raises(RefusedError, match=advice):
        calibrate(**{"empty_tray_rgb": EMPTY} | frames)
