"""Heatmaps of a few seeds that no shown model learned from. They are not chosen for their looks."""

from collections.abc import Sequence
from typing import NamedTuple

from herbx_trainer.study.driver import Study
from herbx_trainer.study.runs import Run
from herbx_trainer.study.sets import StudySeed
from herbx_vision.arrays import Pixels
from herbx_vision.model.bundle import Bundle
from herbx_vision.model.explain import View, explain
from herbx_vision.model.inference import Model
from herbx_vision.photo.cutouts import decode_cutout, resize
from herbx_vision.photo.pictures import encode_picture

_SHOWN, _SIDE_PX = 6, 128
_METHODS: dict[View, str] = {
    "grad-cam": "Grad-CAM",
    "grad-cam++": "Grad-CAM++",
    "occlusion": "Occlusion",
    "lime": "LIME",
}


class Strip(NamedTuple):
    title: str
    jpegs: list[bytes]
    captions: list[str]


class Galleries(NamedTuple):
    origin: str
    by_recipe: list[Strip]
    explained: str
    """The recipe that `by_method` shows."""
    by_method: list[Strip]


def make_galleries(study: Study) -> Galleries:
    firsts = {name: runs[0] for name, runs in study.by_recipe.items()}
    sets = study.runs[0].sets
    shown = next((each for each in sets if each.kind == "external"), sets[0])
    found = [seed for seed in shown.seeds if seed.crop]
    labels = sorted({seed.label for seed in found})
    share = max(1, _SHOWN // len(labels))
    seeds = [seed for name in labels for seed in [s for s in found if s.label == name][:share]]
    photos = [_jpeg(decode_cutout(seed.crop).rgb) for seed in seeds]
    top = Strip("Photo", photos, [seed.label for seed in seeds])

    # Occlusion and LIME run the model hundreds of times a seed.
    budget_s = max(120, sum(run.cost.training_s for run in study.runs) / 10)
    quick = [name for name, run in firsts.items() if len(seeds) * _probing_s(run) < budget_s]
    explained = (quick or list(firsts))[0]
    methods = list(_METHODS)[: None if quick else 2]
    by_recipe = [
        strip._replace(title=name)
        for name, run in firsts.items()
        for strip in _strips(study, run, seeds, ["grad-cam++"])
    ]
    by_method = [
        each._replace(captions=[]) for each in _strips(study, firsts[explained], seeds, methods)
    ]
    return Galleries(shown.name, [top, *by_recipe], explained, [top, *by_method])


def _strips(
    study: Study, run: Run, seeds: Sequence[StudySeed], views: Sequence[View]
) -> list[Strip]:
    model = Model.load(Bundle.open(run.bundle), study.folder, "onnxruntime-cpu")
    cutouts = [decode_cutout(seed.crop) for seed in seeds]
    predictions, heatmaps = model.classify(cutouts, [seed.box for seed in seeds])
    calls = [f"{each.label} {each.probabilities[each.label]:.0%}" for each in predictions]
    pairs = list(zip(cutouts, heatmaps, strict=True))
    return [
        Strip(_METHODS[view], [_jpeg(explain(view, *pair, model)) for pair in pairs], calls)
        for view in views
    ]


def _probing_s(run: Run) -> float:
    return ((run.recipe.input.size_px / 8) ** 2 + 250) * run.cost.latency_ms / 1000


def _jpeg(picture: Pixels) -> bytes:
    return encode_picture(resize(picture, _SIDE_PX), ".jpg")
