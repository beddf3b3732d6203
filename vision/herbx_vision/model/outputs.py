"""The contract between a bundle's graph and every backend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from herbx_vision.arrays import Floats

INPUT = "crops"
"""The graph's only input: uint8, (specimens, size_px, size_px, channels)."""


class Outputs(NamedTuple):
    """The graph's outputs by name, each with one row a specimen."""

    logits: Floats
    """(n, classes)."""
    grad_cam_pp: Floats
    """(n, height, width), from 0 to 1, for the most probable class."""
    grad_cam: Floats
    """As `grad_cam_pp`."""
    distance: Floats
    """(n,): how far each specimen is from the training seeds."""

    @classmethod
    def join(cls, batches: Sequence["Outputs"]) -> "Outputs":
        return cls(*(np.concatenate(parts) for parts in zip(*batches, strict=True)))
