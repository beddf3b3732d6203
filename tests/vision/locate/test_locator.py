import sys
import weakref

import cv2
import numpy as np
import pytest

from herbx_base.errors import HerbxError
from herbx_vision.locate import networks
from herbx_vision.locate.locator import locate
from herbx_vision.locate.rembg_locator import locate_with_rembg, survey_of
from herbx_vision.photo.files import find_photos
from herbx_vision.photo.reading import read_photo
from herbx_vision.synthetic.camera import SimulatedCamera
from herbx_vision.synthetic.seeds import render_seed_tray
from tests.support import needs
from tests.support.drawn import BROWN, blank, lay_seed, shot

TRAYS = {
    "white": (245, 245, 245),
    "black": (0, 0, 0),
    "slate": (45, 45, 50),
    "blue": (60, 110, 200),
}


def full_mask(frame, specimen):
    x, y, width, height = specimen.box
    mask = np.zeros(frame.shape[:2], bool)
    mask[y : y + height, x : x + width] = specimen.mask
    return mask


def iou(one, other):
    return (one & other).sum() / (one | other).sum()


@pytest.mark.parametrize("tray", TRAYS)
def test_seeds_on_any_tray_come_in_reading_order_with_true_masks(tray):
    frame = blank(TRAYS[tray])
    places = [(150, 160), (420, 140), (700, 170), (200, 420), (600, 400)]
    truths = [lay_seed(frame, place, turn=37 * n) for n, place in enumerate(places)]
    specimens = locate(shot(frame))
    assert [specimen.doubt for specimen in specimens] == [None] * 5
    for specimen, truth in zip(specimens, truths, strict=True):
        assert iou(full_mask(frame, specimen), truth) > 0.95
        assert cv2.boundingRect(specimen.mask.astype(np.uint8)) == (0, 0, *specimen.box[2:])


@pytest.mark.parametrize("tray", TRAYS)
def test_an_empty_dusty_tray_holds_nothing(tray):
    frame = blank(TRAYS[tray], 2000, 1500)
    for place in np.random.default_rng(0).integers(0, 1500, (30, 2)).tolist():
        cv2.circle(frame, place, 3, BROWN, -1)
    assert locate(shot(frame)) == []


def test_a_packed_heap_is_taken_apart():
    frame = blank(TRAYS["slate"], 2400, 1800)
    for row, column in np.ndindex(7, 7):
        lay_seed(frame, (900 + 80 * column + 40 * (row % 2), 600 + 69 * row), (40, 40))
    assert [specimen.doubt for specimen in locate(shot(frame))] == [None] * 49


def test_five_hundred_seeds_are_all_found():
    frame = blank(TRAYS["white"], 2100, 1700)
    for row, column in np.ndindex(20, 25):
        lay_seed(frame, (90 + 80 * column, 90 + 80 * row), (30, 21), turn=row * column * 11)
    assert len(locate(frame)) == 500


@pytest.mark.parametrize("side", [64, 300, 2400])
def test_a_seed_that_fills_the_photo_is_one_whole_seed(side):
    frame = blank(TRAYS["black"], side, side)
    truth = lay_seed(frame, (side // 2, side // 2), (side // 2, side // 3))
    [specimen] = locate(frame)
    assert specimen.doubt is None
    assert iou(full_mask(frame, specimen), truth) > 0.95


def test_a_long_forked_root_stays_whole():
    frame = blank(TRAYS["white"])
    rng, truth = np.random.default_rng(0), np.zeros(frame.shape[:2], np.uint8)
    for t in np.linspace(0, 1, 300):
        girth = round(19 - 7 * t + 2 * np.sin(25 * t))
        cv2.circle(truth, (round(80 + 700 * t), round(330 + 60 * np.sin(6 * t))), girth, 1, -1)
        cv2.circle(truth, (round(430 + 110 * t), round(338 + 150 * t**0.7)), girth - 3, 1, -1)
    bark = cv2.blur(truth * rng.uniform(0.5, 1.5, truth.shape), (5, 3))[..., None] * BROWN
    frame[truth > 0] = bark[truth > 0]
    [root] = locate(shot(frame))
    assert root.doubt is None
    assert iou(full_mask(frame, root), truth > 0) > 0.85


def test_a_shadow_is_no_part_of_a_seed():
    frame = blank(TRAYS["white"])
    cv2.ellipse(frame, (420, 318), (62, 44), 0, 0, 360, (150, 150, 150), -1)
    frame = cv2.GaussianBlur(frame, (0, 0), 6)
    truth = lay_seed(frame, (400, 300))
    [specimen] = locate(shot(frame))
    assert iou(full_mask(frame, specimen), truth) > 0.95


def test_a_seed_past_the_edge_is_cut_off():
    frame = blank(TRAYS["white"])
    for place in [(400, 10), (400, 300), (885, 500)]:
        lay_seed(frame, place)
    assert [specimen.doubt for specimen in locate(shot(frame))] == ["cut-off", None, "cut-off"]


def test_a_seed_under_another_is_not_separable():
    frame = blank(TRAYS["white"])
    for place in [(400, 300), (455, 320), (700, 500)]:
        lay_seed(frame, place)
    specimens = locate(shot(frame))
    assert (specimens[0].doubt, specimens[-1].doubt) == ("not-separable", None)


def test_small_seeds_beside_a_large_coin_are_not_crumbs():
    frame = blank(TRAYS["slate"], 1600, 1200)
    lay_seed(frame, (1200, 600), (150, 150), colour=(190, 190, 180))
    for n in range(8):
        lay_seed(frame, (150 + 90 * n, 300 + 70 * n), (30, 22), turn=40 * n)
    assert len(locate(shot(frame))) == 9


@pytest.mark.parametrize("kind", ["ridged", "scaly"])
def test_masks_hold_under_another_camera(kind):
    rng = np.random.default_rng(0)
    frame = render_seed_tray(rng, kind, 20, lot_seed=1)
    other = SimulatedCamera((1.1, 1, 0.85), 1.3, 1.2, 5, 60, 0.6).shoot(frame, rng)
    own, shifted = (sum(full_mask(f, one) for one in locate(f)) for f in (frame, other))
    assert len(locate(frame)) == len(locate(other)) == 20
    assert iou(own > 0, cv2.resize(shifted.astype(np.float32), own.shape[::-1]) > 0.5) > 0.96


@pytest.mark.parametrize("shape", [(1, 1), (2, 5000), (5000, 3), (17, 31)])
def test_frames_of_odd_shapes_hold_nothing(shape):
    assert locate(np.full((*shape, 3), 128, np.uint8)) == []


def test_cards_and_graph_paper_in_real_photos_are_not_seeds():
    for path in find_photos([needs.photos("trays/cluttered")]):
        assert len(locate(read_photo(path))) == int(path.name.split("-")[1]), path.name


def test_a_rembg_matte_becomes_specimens_with_doubts():
    frame = blank(TRAYS["black"])
    places = [(100, 100), (400, 300), (505, 300), (890, 500)]
    matte = np.any([lay_seed(frame, place) for place in places], axis=0) * np.uint8(255)
    matte[20:24, 700:704] = 255
    specimens, [crumb] = survey_of(frame, matte)
    assert [one.doubt for one in specimens] == [None, "not-separable", "cut-off"]
    assert crumb.box == (700, 20, 4, 4)


def test_rembg_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rembg", None)
    with pytest.raises(HerbxError, match=r"\[edge,rembg\]") as raised:
        locate_with_rembg(blank(TRAYS["black"]))
    assert not raised.value.retry


def test_a_rest_lets_go_of_the_used_sessions_and_changes_no_outline():
    frame = render_seed_tray(np.random.default_rng(0), "ridged", 5, 0)
    before = [each.box for each in locate(frame)]
    used = weakref.ref(networks._sessions["outliner"])
    networks.rest()
    assert used() is None
    assert [each.box for each in locate(frame)] == before != []
