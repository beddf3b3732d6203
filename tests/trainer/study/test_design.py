import pytest
from hypothesis import given
from hypothesis import strategies as st

from herbx_base.errors import RefusedError
from herbx_protocol.verdicts import Box
from herbx_store.packs import Place
from herbx_store.snapshots import Example
from herbx_trainer.data.framing import preprocessing_for
from herbx_trainer.recipe import Recipe, recipe_names
from herbx_trainer.study.folds import deal
from herbx_trainer.study.preset import Preset, reduced
from herbx_trainer.study.workers import dask_workers


def example(label="real", group="g", length=100):
    box, place = Box(0, 0, length, 50), Place("", 0, 0, "")
    return Example("s", label, "train", group, group, None, True, box, place)


def test_the_presets_hold_every_recipe_of_the_papers():
    focal, rgb_ge = Preset.load("focal-loss", {}), Preset.load("rgb-ge", {})
    assert (focal.folds, focal.seeds, rgb_ge.folds) == (5, 5, 1)
    names = {recipe.name for preset in (focal, rgb_ge) for recipe in preset.load_recipes()}
    papers = {name for name in recipe_names() if Recipe.load(name).input.crop != "own-extent"}
    assert names == papers


def test_the_sweep_varies_alpha_of_focal_recipes_alone():
    preset = Preset.load("alpha-sweep", {"recipes": ["five-block", "five-block-focal"]})
    baseline, *swept = preset.load_recipes()
    assert baseline == Recipe.load("five-block")
    assert [each.loss.alpha for each in swept] == [0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.75]


def test_a_preset_file_finds_recipes_beside_it(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "five-block"')
    (tmp_path / "plan.toml").write_bytes(b'\xef\xbb\xbfrecipes = ["mine.toml"]\r\nscales = [0.5]')
    preset = Preset.load(str(tmp_path / "plan.toml"), {})
    assert [each.name for each in preset.load_recipes()] == ["mine"]
    assert [camera.scale for camera in preset.cameras()] == [0.5]


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("focal", {}, "no preset 'focal'"),
        ("absent.toml", {}, "there is no preset file"),
        ("rgb-ge", {"folds": 0}, "folds"),
        ("rgb-ge", {"fold": 2}, "fold: unknown name"),
        ("rgb-ge", {"recipes": ["default", "default"]}, "2 recipes are named 'default'"),
    ],
)
def test_a_wrong_design_is_refused_by_name(name, changes, cause):
    with pytest.raises(RefusedError, match=cause):
        Preset.load(name, changes).load_recipes()


@pytest.mark.parametrize("name", recipe_names())
def test_only_the_papers_recipes_are_reduced_and_their_loss_is_kept(name):
    full = Recipe.load(name)
    small = reduced(full, [example(length=80), example(length=200)])
    assert (small == full) == (full.input.crop == "own-extent")
    assert small.model_dump(include={"loss", "augmentation"}) == full.model_dump(
        include={"loss", "augmentation"}
    )


def test_reducing_trims_the_margin_but_keeps_what_a_recipe_sees_of_size():
    examples = [example(length=80), example(length=200)]
    window, triple = (
        preprocessing_for(reduced(Recipe.load(name), examples).input, examples)
        for name in ("five-block-focal", "basic-cnn-rgb-ge")
    )
    assert 1.2 * 200 < window.window_px < 512
    assert (triple.window_px, triple.fill, triple.aligned) == (None, 1, False)


@given(st.lists(st.lists(st.integers(1, 30), min_size=5, max_size=20), min_size=2, max_size=3))
def test_every_fold_gets_every_class_evenly(lots_by_class):
    examples = [
        example(f"class {label}", f"lot {label} {lot}")
        for label, lots in enumerate(lots_by_class)
        for lot, size in enumerate(lots)
        for _ in range(size)
    ]
    places = deal(examples, 5)
    for label, lots in enumerate(lots_by_class):
        folds = [places[each.group] for each in examples if each.label == f"class {label}"]
        sizes = [folds.count(at) for at in range(5)]
        assert min(sizes) >= max(1, max(sizes) - max(lots))


@pytest.mark.parametrize("shared", [False, True])
def test_small_lots_reach_every_fold(shared):
    sizes = {"real": [1, 1, 30 if shared else 3000, 3, 3], "fake": [3, 1, 30, 2, 2, 1, 1]}
    examples = [
        example(label, f"lot {lot}" if shared else f"{label} {lot}")
        for label, lots in sizes.items()
        for lot, size in enumerate(lots)
        for _ in range(size)
    ]
    places = deal(examples, 5)
    assert len({(each.label, places[each.group]) for each in examples}) == 10


def test_too_few_lots_for_the_folds_are_refused():
    with pytest.raises(RefusedError, match=r"real has 4 lots.*--folds 4"):
        deal([example(group=f"lot {at}") for at in range(4)], 5)


@pytest.mark.parametrize("address", ["http://127.0.0.1:8787", "tcp://127.0.0.1", ""])
def test_an_address_that_is_no_schedulers_is_refused_at_once(address):
    with pytest.raises(RefusedError, match="give tcp://HOST:PORT"), dask_workers(address):
        pass
