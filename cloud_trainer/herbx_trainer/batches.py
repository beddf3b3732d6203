"""Training batches. Each depends on the seed and its step alone, so a run can resume anywhere."""

import math
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from herbx_protocol.manifest import Preprocessing
from herbx_trainer.augmentation import augment, half_turn
from herbx_trainer.recipe import Recipe
from herbx_trainer.seeds import Seeds


def count_steps(recipe: Recipe, seeds: int) -> tuple[int, int]:
    """Steps in an epoch, and in the whole run."""
    schedule = recipe.schedule
    per_epoch = math.ceil(seeds * (1 + recipe.augmentation.half_turns) / schedule.batch)
    taper = min(1, math.sqrt((schedule.taper_above or seeds) / seeds))
    steps = max(round(per_epoch * schedule.epochs * taper), schedule.min_steps)
    return per_epoch, min(steps, schedule.max_steps or steps)


class Batches(Dataset[tuple[Tensor, Tensor]]):
    """Item `step` is that step's crops and targets."""

    def __init__(self, seeds: Seeds, preprocessing: Preprocessing, recipe: Recipe, seed: int):
        self._seeds, self._preprocessing = seeds, preprocessing
        self._recipe, self._seed = recipe, seed
        self.per_epoch, self._steps = count_steps(recipe, len(seeds))
        self._order = lru_cache(maxsize=1)(self._shuffle)

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        epoch, row = divmod(step, self.per_epoch)
        turns, indices = np.divmod(self._order(epoch)[row], len(self._seeds))
        rng = np.random.default_rng([self._seed, 1, step])
        crops = []
        for turned, index in zip(turns, indices, strict=True):
            cutout = self._seeds.cutout(index)
            cutout = half_turn(cutout) if turned else cutout
            crops.append(augment(cutout, self._preprocessing, self._recipe.augmentation, rng))
        return torch.from_numpy(np.stack(crops)), torch.from_numpy(self._seeds.targets[indices])

    def _shuffle(self, epoch: int) -> NDArray[np.int64]:
        """One row of indices a step. Those past the last seed stand for the turned copies."""
        rng = np.random.default_rng([self._seed, 0, epoch])
        copies = 1 + self._recipe.augmentation.half_turns
        shape = (self.per_epoch, self._recipe.schedule.batch)
        if not self._recipe.schedule.balanced:
            return np.resize(rng.permutation(len(self._seeds) * copies), shape)
        # Evenly spaced draws give each seed its due in every epoch; independent ones miss a third.
        edges = np.cumsum(np.tile(self._seeds.balanced_chances(), copies)) / copies
        draws = (np.arange(math.prod(shape)) + rng.random()) / math.prod(shape)
        return rng.permutation(np.searchsorted(edges[:-1], draws)).reshape(shape)
