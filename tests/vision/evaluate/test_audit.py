from dataclasses import replace

import numpy as np

from herbx_trainer.training import train
from herbx_vision.evaluate.audit import audit
from herbx_vision.evaluate.labelled_folders import whole_seeds
from herbx_vision.model.inference import Model
from tests.support.bundles import colour_bundle, tray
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
