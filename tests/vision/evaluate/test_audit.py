from dataclasses import replace

import cv2
import numpy as np
import pytest

from herbx_protocol.verdicts import Box
from herbx_trainer.training import train
from herbx_vision.evaluate.audit import audit
from herbx_vision.evaluate.confounds import Sample, find_confounds
from herbx_vision.evaluate.labelled_folders import whole_seeds
from herbx_vision.model.inference import Model
from herbx_vision.photo.cutouts import Cutout
from tests.support.bundles import GREEN, HERBS, RED, colour_bundle, colour_library, tray
from tests.support.sources import MemorySource, quick_recipe


def test_a_model_trained_on_size_is_flagged(tmp_path):
    source, rng = MemorySource(("small", "large")), np.random.default_rng(0)
    for label, scale in (("small", 1), ("large", 1.6)):
        for lot, split in enumerate(["train", "train", "test"]):
            seeds = [
                (box._replace(width=round(box.width * scale)), replace(cutout, scale=scale))
                for box, cutout in whole_seeds(tray(20, 0, int(rng.integers(1000))))
            ]
            source.add(label, split, f"{label}-{lot}", seeds)
    recipe = quick_recipe(
        input={"crop": "window", "window_px": 128, "size_px": 32},
        network={"backbone": "basic-cnn"},
        schedule={"min_steps": 80},
    )
    trained = train(source, recipe)
    seeds = trained.held_out
    found = audit(
        Model.load(trained.bundle, tmp_path),
        [seeds.cutout(at) for at in range(len(seeds))],
        [each.box for each in seeds.examples],
        [each.label for each in seeds.examples],
    )
    assert found.accuracy == 1
    assert found.size_alone > 0.9
    assert found.shifts["smaller"].flipped > 0.3
    assert found.flags[0].startswith("size")
    stored = type(found).model_validate_json(found.model_dump_json())
    assert tuple(map(str, stored.flag_phrases)) == found.flags
    assert stored.flag_phrases[0].line("ko").startswith("크기")


def test_a_model_that_ignores_size_is_not(tmp_path):
    seeds = whole_seeds(tray(20, 0)) + whole_seeds(tray(0, 20))
    boxes, cutouts = zip(*seeds, strict=True)
    found = audit(
        Model.load(colour_bundle(), tmp_path), cutouts, boxes, ["red"] * 20 + ["green"] * 20
    )
    assert (found.accuracy, found.colour_alone, found.flags) == (1, 1, ())
    assert found.size_alone < 0.75


BLUE_CLOTH, RED_CLOTH = (40, 60, 150), (200, 120, 120)


def photographed(classes, photos, pieces=1, seed=0):
    """Each class's entry overrides how its photos are taken, which otherwise varies by chance."""
    rng, rows = np.random.default_rng(seed), []
    mask = cv2.circle(np.zeros((48, 48), np.uint8), (24, 24), 19, 255, -1)
    for name, taken in classes.items():
        for photo in range(photos):
            cloth = np.add(taken.get("cloth", RED_CLOTH), rng.normal(0, 8, 3))
            rgb = np.where(mask[..., None], taken.get("colour", RED), cloth)
            rgb = cv2.GaussianBlur(rgb, (0, 0), taken.get("blur", 0.6) * rng.uniform(0.8, 1.2))
            rgb += rng.normal(0, taken.get("noise", 1), rgb.shape)
            cutout = Cutout(rgb.clip(0, 255).astype(np.uint8), mask)
            rows += [(cutout, name, (f"{name}{photo}", taken.get("site")))] * pieces
    return Sample(*zip(*rows, strict=True))


def audited(model, sample, **options):
    boxes = [Box(0, 0, 40, 40)] * len(sample.truths)
    return audit(model, sample.cutouts, boxes, sample.truths, sample.sources, **options)


@pytest.mark.parametrize(
    ("cue", "taken"),
    [
        ("backdrop", {"cloth": BLUE_CLOTH}),
        ("sharpness", {"blur": 2}),
        ("noise", {"noise": 6}),
        ("site", {"site": "Busan"}),
    ],
)
def test_a_class_that_was_photographed_in_its_own_way_is_named(cue, taken):
    found = find_confounds(photographed({"odd": taken, "b": {}, "c": {}}, photos=8))
    assert [(each.cue, each.classes) for each in found] == [(cue, ("odd",))]


def test_many_pieces_on_one_photo_prove_nothing():
    slightly = {"cloth": np.add(RED_CLOTH, 15), "blur": 2}
    assert find_confounds(photographed({"a": slightly, "b": {}}, 2, pieces=100)) == []


@pytest.mark.parametrize("photos", [1, 2, 3, 4])
def test_another_cloth_is_named_however_few_the_photos(photos):
    found = find_confounds(photographed({"odd": {"cloth": BLUE_CLOTH}, "b": {}, "c": {}}, photos))
    assert [(each.cue, each.classes) for each in found] == [("backdrop", ("odd",))]


def test_sixty_classes_name_only_the_odd_one():
    classes = {f"herb {number}": {} for number in range(60)}
    assert not any(find_confounds(photographed(classes, 4, seed=seed)) for seed in range(5))
    [found] = find_confounds(photographed(classes | {"odd": {"cloth": BLUE_CLOTH}}, 4))
    assert found.classes == ("odd",)


def test_two_of_four_test_pieces_raise_nothing_and_the_cloth_is_still_named(tmp_path):
    model = Model.load(colour_bundle(), tmp_path)
    training = photographed({"red": {"cloth": BLUE_CLOTH}, "green": {"colour": GREEN}}, 6)
    found = audited(model, photographed({"red": {}, "green": {}}, 2), training=training)
    assert (found.accuracy, found.flags) == (0.5, ())
    assert "told by the backdrop alone" in str(found.confounds[0])
    assert (
        audited(model, photographed({"red": {}, "green": {}}, 20))
        .flags[-1]
        .startswith("calibration")
    )


def test_a_confound_blocks_only_when_verdicts_follow_it(tmp_path):
    def flags(colour):
        sample = photographed(
            {"red": {"colour": colour, "site": "Busan"}, "green": {"colour": GREEN}}, 25
        )
        found = audited(Model.load(colour_bundle(gain=400), tmp_path), sample)
        assert any("camera" in str(each) for each in found.confounds)
        return [each.code for each in found.flag_phrases]

    assert flags(RED) == []
    assert "audit-flag-confound" in flags((130, 122, 40))  # A cooler lamp turns it green.


@pytest.mark.parametrize("herbs", [HERBS, {"red": RED}], ids=["three", "one"])
def test_a_library_with_no_claim_judges_each_piece_as_its_own_class(tmp_path, herbs):
    sample = photographed({name: {"colour": colour} for name, colour in herbs.items()}, 8)
    found = audited(Model.load(colour_library(herbs=herbs), tmp_path), sample)
    assert (found.accuracy, found.flags, found.shifts["larger"].referred) == (1, (), 0)


def test_a_class_that_is_too_small_to_be_claimed_is_still_judged(tmp_path):
    model = Model.load(colour_library(), tmp_path)
    claims = {name: each for name, each in model.manifest.claims.items() if name != "green"}
    model.manifest = model.manifest.model_copy(update={"claims": claims})
    found = audited(model, photographed({"red": {}, "green": {"colour": GREEN}}, 8))
    assert (found.accuracy, found.flags) == (1, ())
