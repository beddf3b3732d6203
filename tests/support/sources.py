"""Labelled seeds to train on, without a pool."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from herbx_store.snapshots import Example
from herbx_trainer.data.seeds import Seeds
from herbx_trainer.recipe import Recipe
from herbx_trainer.training import train
from herbx_vision.evaluate.labelled_folders import whole_seeds
from herbx_vision.photo.cutouts import encode_cutout
from herbx_vision.synthetic.seeds import render_seed_tray

QUICK_RECIPE = Path(__file__).with_name("quick.toml")


@dataclass
class MemorySource:
    classes: tuple
    examples: list = field(default_factory=list)
    crops: dict = field(default_factory=dict)
    sha256 = "0" * 64
    name = "test"
    synthetic = True
    same_lot = False
    is_library: bool = False

    @property
    def authentic(self):
        return None if self.is_library else self.classes[0]

    def crop(self, example):
        return self.crops[example.specimen]

    def add(self, label, split, lot, seeds):
        for box, cutout in seeds:
            name = str(len(self.examples))
            self.crops[name] = encode_cutout(cutout)
            self.examples.append(Example(name, label, split, lot, name, None, True, box, None))

    def seeds(self, split):
        return Seeds(self, [each for each in self.examples if each.split == split])


@functools.cache
def rendered_source():
    """Of each kind, three lots of 20 synthetic seeds to train on and one to test on."""
    source, rng = MemorySource(("ridged", "scaly")), np.random.default_rng(0)
    for kind in source.classes:
        for lot, split in enumerate(["train"] * 3 + ["test"]):
            seeds = whole_seeds(render_seed_tray(rng, kind, 20, lot))
            source.add(kind, split, f"{kind}-{lot}", seeds)
    return source


def quick_recipe(**changes):
    return Recipe.load(str(QUICK_RECIPE)).changed(changes)


@functools.cache
def briefly_fine_tuned():
    """The real fine-tuned network and stranger detector, after a few steps."""
    changes = {"schedule": {"max_steps": 25}, "novelty": {"views": 480}}
    return train(rendered_source(), Recipe.load("fine-tuned").changed(changes))


@functools.cache
def trained_default():
    """A real library of the two rendered kinds."""
    return train(rendered_source(), Recipe.load("default"))
