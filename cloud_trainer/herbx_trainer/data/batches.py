"""Training batches. Each depends on the seed and its step alone, so a run can resume anywhere."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from herbx_base.errors import RefusedError
from herbx_base.threads import across_cores, in_threads
from herbx_protocol.manifest import Preprocessing
from herbx_trainer.data.augmentation import augment, half_turn
from herbx_trainer.data.seeds import Seeds
from herbx_trainer.recipe import FineTuning

Batch = tuple[Tensor, Tensor]
"""Crops, uint8 (n, h, w, c), and their targets."""

_BURST_STEPS = 16


def count_steps(recipe: FineTuning, seeds: int) -> tuple[int, int]:
    """Steps in an epoch, and in the whole run."""
    schedule = recipe.schedule
    per_epoch = math.ceil(seeds * (1 + recipe.augmentation.half_turns) / schedule.batch)
    taper = min(1, math.sqrt((schedule.taper_above or seeds) / seeds))
    steps = max(round(per_epoch * schedule.epochs * taper), schedule.min_steps)
    return per_epoch, min(steps, schedule.max_steps or steps)


class Batches:
    """Item `step` is that step's batch.

    They are made in threads, not in torch's loader: its forked workers would share the store's
    connections, and a Dask worker may start no process.
    """

    def __init__(self, seeds: Seeds, preprocessing: Preprocessing, recipe: FineTuning, seed: int):
        self._seeds, self._preprocessing = seeds, preprocessing
        self._recipe, self._seed = recipe, seed
        self.per_epoch, self._steps = count_steps(recipe, len(seeds))
        self._order = lru_cache(maxsize=2)(self._shuffle)

    def __len__(self) -> int:
        return self._steps

    def feed(self, steps: range, on_gpu: bool) -> Iterator[Batch]:
        """A GPU's are made while it works. A CPU's cores take turns at batches and at the network.

        Torch's threads wait for each other at every layer, so they must not share a core.
        """
        if on_gpu:
            for _, batch in in_threads(self.__getitem__, steps):
                if isinstance(batch, RefusedError):
                    raise batch
                yield batch
            return
        threads = torch.get_num_threads()
        burst = _BURST_STEPS if threads > 1 else 1
        for start in range(0, len(steps), burst):
            yield from across_cores(self.__getitem__, steps[start : start + burst], threads)

    def __getitem__(self, step: int) -> Batch:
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
