import numpy as np
import pytest

from herbx_vision.model.explain import lime, occlusion, overlay, superpixels
from herbx_vision.photo.cutouts import Cutout

SPOT = np.s_[24:40, 80:96]


@pytest.fixture
def image():
    image = np.zeros((128, 128, 3), np.uint8)
    image[8:120, 8:120] = (150, 60, 40)
    image[SPOT] = (40, 200, 40)
    return image


def spot_seen(batch):
    return batch[:, SPOT[0], SPOT[1], 1].mean(axis=(1, 2)) / 200


def test_occlusion_slides_the_papers_patch_and_finds_what_the_score_rests_on(image):
    image[:] = image.clip(min=1)
    hidden = []

    def score(batch):
        hidden.extend((batch[..., 0] == 0).sum(axis=(1, 2)))
        return spot_seen(batch)

    heat = occlusion(image, score)
    assert sorted(hidden) == [0] + [16 * 16] * 15 * 15
    assert heat[SPOT].min() == 1
    assert heat[56:].max() == heat[:, :64].max() == 0


def test_occlusion_spends_nothing_on_patches_that_are_black_already(image):
    asked = []
    lone = image * (image[..., 1:2] == 200)
    heat = occlusion(lone, lambda batch: asked.append(len(batch)) or spot_seen(batch))
    assert sum(asked) == 1 + 3 * 3
    np.testing.assert_allclose(heat, occlusion(image, spot_seen), atol=1e-6)


def test_lime_marks_only_the_superpixels_that_help(image):
    segments = superpixels(image)
    heat = lime(image, segments, spot_seen)
    assert heat[SPOT].max() == 1
    assert heat[56:].max() < 0.1
    assert heat[:8].max() == 0
    assert lime(image, segments, lambda batch: -spot_seen(batch))[28:36, 84:92].max() == 0


def test_superpixels_number_about_150_and_follow_edges(image):
    segments = superpixels(image)
    assert 120 <= len(np.unique(segments)) <= 160
    inside = np.isin(segments, segments[27:37, 83:93])
    assert inside.sum() == inside[22:42, 78:98].sum()


def test_the_overlay_is_red_where_the_model_looked():
    grey = Cutout(np.full((64, 64, 3), 128, np.uint8), np.full((64, 64), 255, np.uint8))
    heat = np.zeros((8, 8), np.float32)
    heat[1, 6] = 0.9
    picture = overlay(grey, heat, 64).astype(int)
    redness = picture[..., 0] - picture[..., 2]
    assert redness[12, 52] > 80
    assert redness[52, 12] <= 0
