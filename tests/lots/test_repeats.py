import cv2
import numpy as np
import pytest

from herbx_lots.repeats import SeenTrays, fingerprint
from herbx_vision.locate.locator import locate
from herbx_vision.photo.cutouts import cut
from herbx_vision.photo.files import find_photos
from herbx_vision.photo.reading import read_photo
from herbx_vision.synthetic.camera import SimulatedCamera
from tests.support.bundles import tray
from tests.support.needs import photos


def find_repeat(tray, earlier):
    return SeenTrays(earlier).find(tray)


def prints_of(frame, leave_out=0):
    found = locate(frame)[leave_out:]
    return fingerprint([each.box for each in found], [cut(frame, each) for each in found])


def recaptured(frame, degrees=0):
    frame = cv2.copyMakeBorder(frame, *[len(frame) // 8] * 4, cv2.BORDER_REPLICATE)
    move = cv2.getRotationMatrix2D((len(frame) / 2 + 4, len(frame) / 2), degrees, 1)
    moved = cv2.warpAffine(frame, move, frame.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    return SimulatedCamera(white_balance=(0.9,) * 3, scale=1.2).shoot(
        moved, np.random.default_rng(0)
    )


@pytest.fixture(scope="module")
def earlier():
    return [prints_of(tray(20, 0, seed)) for seed in range(16)]


@pytest.mark.parametrize("degrees", [0, 7, 180])
def test_a_tray_is_known_again_though_moved_resized_and_dimmed(earlier, degrees):
    assert find_repeat(prints_of(recaptured(tray(20, 0, 5), degrees)), earlier) == 5


def test_a_tray_is_known_again_with_a_few_seeds_picked_out(earlier):
    assert find_repeat(prints_of(tray(20, 0, 3), leave_out=3), earlier) == 3


def test_other_trays_are_new(earlier):
    assert [find_repeat(each, earlier[:n]) for n, each in enumerate(earlier)] == [None] * 16


def test_real_seeds_in_the_same_places_are_new_but_the_same_seeds_are_not():
    seeds = [read_photo(path) for path in find_photos([photos("pistachio/train/siirt")])[:45]]
    wells = [np.vstack(seeds[at : at + 3]) for at in range(0, 45, 3)]
    for frames in (seeds[:20], wells):
        prints = [prints_of(frame) for frame in frames]
        assert all(find_repeat(each, prints[:n]) is None for n, each in enumerate(prints))
        again = SimulatedCamera().shoot(frames[7], np.random.default_rng(0))
        assert find_repeat(prints_of(again), prints) == 7
