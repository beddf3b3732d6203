from dataclasses import replace

import numpy as np
import pytest
import torch

from herbx_base.errors import RefusedError
from herbx_trainer.data.batches import Batches
from herbx_trainer.data.framing import preprocessing_for
from herbx_trainer.fit import loop
from herbx_trainer.network.trunks import timm_backbone
from herbx_trainer.recipe import Recipe
from herbx_trainer.training import train
from herbx_vision.evaluate.labelled_folders import whole_seeds
from herbx_vision.model.inference import Model
from tests.support.bundles import tray
from tests.support.sources import (
    MemorySource,
    briefly_fine_tuned,
    quick_recipe,
    rendered_source,
)

BRIEF = quick_recipe(
    schedule={"min_steps": 1, "max_steps": 9, "checkpoint": "best"},
    network={"hidden": [8], "dropout": [0.5]},
    augmentation={"field": True},
)


def test_the_fine_tuned_bundle_is_small_and_reports_its_own_scores(tmp_path):
    trained = briefly_fine_tuned()
    seeds = trained.held_out
    cutouts = [seeds.cutout(at) for at in range(len(seeds))]
    again = Model.load(trained.bundle, tmp_path).classify(cutouts, [e.box for e in seeds.examples])
    assert [each.verdict for each in again.predictions] == [e.verdict for e in trained.predictions]
    assert trained.bundle.manifest.held_out.accuracy > 0.8
    assert trained.bundle.manifest.synthetic
    assert min(again.heatmaps.shape[1:]) >= 7
    assert len(trained.bundle.content) <= 10_000_000


def test_the_fine_tuned_model_refers_strangers(tmp_path):
    model = Model.load(briefly_fine_tuned().bundle, tmp_path)
    strangers = model.inspect(tray(0, 3, blues=3)).predictions
    assert [(each.verdict, each.reason) for each in strangers] == [("refer", "unfamiliar")] * 6


def test_a_seed_gives_one_model_even_if_the_run_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    steps = []

    def die_at_seven(stage, done, total):
        if stage.code == "stage-training":
            steps.append(done)
            if done == 7:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(rendered_source(), BRIEF, 1, die_at_seven, tmp_path)
    resumed = train(rendered_source(), BRIEF, 1, die_at_seven, tmp_path).bundle
    assert steps == list(range(1, 10))
    whole = train(rendered_source(), BRIEF, 1).bundle
    assert resumed.graph == whole.graph
    assert resumed.manifest.thresholds == whole.manifest.thresholds
    assert train(rendered_source(), BRIEF, 2).bundle.graph != whole.graph


def test_a_finished_run_that_was_not_registered_takes_no_step_again(tmp_path):
    first, stages = train(rendered_source(), BRIEF, checkpoints=tmp_path), []
    again = train(rendered_source(), BRIEF, 0, lambda stage, *_: stages.append(stage), tmp_path)
    assert again.bundle.graph == first.bundle.graph
    assert not any(stage.code == "stage-training" for stage in stages)
    assert list(tmp_path.iterdir()) == [first.checkpoint]


@pytest.mark.parametrize("on_gpu", [False, True])
def test_batches_made_in_threads_are_each_steps_own(on_gpu, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    seeds, steps = rendered_source().seeds("train"), range(5, 25)
    batches = Batches(seeds, preprocessing_for(BRIEF.input, seeds.examples), BRIEF, 0)
    for step, fed in zip(steps, batches.feed(steps, on_gpu), strict=True):
        assert all(map(torch.equal, fed, batches[step]))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_mixed_precision_learns_and_exports(device, monkeypatch):
    """On the CPU too, so that what is written for a GPU runs where there is none."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    hardware = loop._Hardware(torch.device(device), on_gpu=True, mixed=True)
    monkeypatch.setattr(loop, "_prepare_hardware", lambda: hardware)
    recipe = quick_recipe(input={"size_px": 32}, schedule={"checkpoint": "best"})
    assert train(coloured(red=40, green=40), recipe).bundle.manifest.held_out.accuracy == 1


def test_a_damaged_crop_stops_the_feed_to_a_gpu():
    source = coloured(red=20, green=20)
    source.crops["0"], seeds = b"damaged", source.seeds("train")
    batches = Batches(seeds, preprocessing_for(BRIEF.input, seeds.examples), BRIEF, 0)
    with pytest.raises(RefusedError, match="not a crop"):
        list(batches.feed(range(len(batches)), on_gpu=True))


def test_a_wrong_stranger_detector_is_refused_before_any_step():
    with pytest.raises(RefusedError, match="no backbone 'mobilnet'"):
        train(rendered_source(), BRIEF.changed({"novelty": {"backbone": "mobilnet"}}), 0, None)


def test_weights_once_fetched_need_no_network(monkeypatch):
    name = Recipe.load("fine-tuned").network.backbone
    fetched = timm_backbone(name).conv_stem.weight
    monkeypatch.setattr("timm.models._hub.hf_hub_download", None)
    assert torch.equal(timm_backbone(name).conv_stem.weight, fetched)


def test_test_seeds_shape_nothing_but_the_scores():
    source = rendered_source()
    other = {"ridged": "scaly", "scaly": "ridged"}
    swapped = [
        e._replace(label=other[e.label]) if e.split == "test" else e for e in source.examples
    ]
    right, wrong = (train(s, BRIEF).bundle for s in (source, replace(source, examples=swapped)))
    assert (right.graph, right.manifest.thresholds) == (wrong.graph, wrong.manifest.thresholds)
    assert right.manifest.held_out.accuracy == pytest.approx(1 - wrong.manifest.held_out.accuracy)


def coloured(**counts):
    source = MemorySource(tuple(counts))
    for name, count in counts.items():
        seeds = whole_seeds(tray(**{"reds": 0, "greens": 0, f"{name}s": 20}))
        source.add(name, "train", name, (seeds * 20)[:count])
        source.add(name, "test", f"{name}-test", seeds[:6])
    return source


def test_three_classes_with_few_seeds_train_and_say_so():
    manifest = train(coloured(red=400, green=20, blue=24), quick_recipe()).bundle.manifest
    assert manifest.held_out.accuracy == 1
    assert min(manifest.thresholds.authentic, manifest.thresholds.counterfeit) >= 0.95
    assert "refers more" in manifest.caveats[0]


def test_a_rare_class_is_drawn_as_often_as_a_common_one():
    seeds, recipe = coloured(red=400, green=20).seeds("train"), quick_recipe()
    batches = Batches(seeds, preprocessing_for(recipe.input, seeds.examples), recipe, 0)
    targets = np.concatenate([batches[step][1] for step in range(batches.per_epoch)])
    assert targets.mean() == pytest.approx(0.5, abs=0.01)


def test_a_class_that_is_too_small_is_named_and_the_rest_trains():
    manifest = train(coloured(red=40, green=40, blue=9), quick_recipe()).bundle.manifest
    assert (manifest.classes, manifest.held_out.specimens) == (("red", "green"), 12)
    assert "blue (9)" in manifest.caveats[0]


@pytest.mark.parametrize(
    ("counts", "code"),
    [({"red": 40, "green": 9}, "recipe-needs-fakes"), ({"red": 9, "green": 40}, "class-too-small")],
)
def test_fine_tuning_needs_enough_of_the_herb_and_of_a_fake(counts, code):
    with pytest.raises(RefusedError) as refusal:
        train(coloured(**counts), quick_recipe())
    assert refusal.value.code == code
