"""What a library keeps beside its encoder: a head, and each class's own reference.

The head says which class a piece is most like. The reference says whether it is like that class at
all, which is what refers a herb that the library never saw.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from herbx_vision.arrays import Floats
from herbx_vision.model.outputs import HEAD, Outputs

ENCODER_OUTPUTS = ("logits", "grad_cam_pp", "grad_cam", "features")


@dataclass(frozen=True, eq=False)
class Library:
    """Its `Ports` turn an encoder's answers into a whole model's."""

    head: Floats
    """(classes, features + 1)."""
    centres: Floats
    """(classes, width). A reference reads the first `width` features."""
    spreads: Floats
    """(classes, width), scaled so that a distance of 1 is the edge of the reference."""
    axes: NDArray[np.float16]
    """(classes, rank, width): the ways in which a class's own pieces vary, which count for less."""
    example_classes: NDArray[np.int32]
    """(examples,): the class of each training piece that is kept to be shown."""
    example_features: NDArray[np.float16]
    """(examples, width)."""
    example_jpegs: NDArray[np.uint8]
    """Their pictures, end to end."""
    example_ends: NDArray[np.int32]

    output_names = ENCODER_OUTPUTS

    @cached_property
    def fixed_inputs(self) -> Mapping[str, Floats]:
        return {HEAD: self.head}

    def outputs(self, answers: Sequence[Floats]) -> Outputs:
        logits, grad_cam_pp, grad_cam, features = answers
        likeliest, distance = logits.argmax(axis=1), np.empty(len(logits), np.float32)
        for at in np.unique(likeliest):
            distance[likeliest == at] = self.distances(features[likeliest == at], at)
        return Outputs(logits, grad_cam_pp, grad_cam, distance, features)

    def distances(self, features: Floats, at: int) -> Floats:
        """From the reference of class `at`."""
        return self._lengths(features[:, : self.centres.shape[1]] - self.centres[at], at)

    def nearest(self, features: Floats, at: int, count: int) -> list[bytes]:
        """JPEGs of the examples of class `at` that are most like one piece, the nearest first."""
        members = np.flatnonzero(self.example_classes == at)
        gaps = self._lengths(self.example_features[members] - features[: self.centres.shape[1]], at)
        starts = np.r_[0, self.example_ends]
        chosen = members[np.argsort(gaps)[:count]]
        return [self.example_jpegs[starts[each] : starts[each + 1]].tobytes() for each in chosen]

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(self)}
        np.savez(content := io.BytesIO(), **arrays)
        return content.getvalue()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], classes: int) -> "Library":
        """Raises `ValueError` or `KeyError` unless they fit each other and the classes."""
        examples, width = arrays["example_features"].shape
        wanted: dict[str, object] = {
            "head": (np.float32, (classes, max(width + 1, *arrays["head"].shape[1:]))),
            "centres": (np.float32, (classes, width)),
            "spreads": (np.float32, (classes, width)),
            "axes": (np.float16, (classes, *arrays["axes"].shape[1:2], width)),
            "example_classes": (np.int32, (examples,)),
            "example_features": (np.float16, (examples, width)),
            "example_jpegs": (np.uint8, (arrays["example_jpegs"].size,)),
            "example_ends": (np.int32, (examples,)),
        }
        for name, form in wanted.items():
            if (arrays[name].dtype, arrays[name].shape) != form:
                raise ValueError(f"library.npz: {name} {arrays[name].dtype}{arrays[name].shape}")
        return cls(**{name: arrays[name] for name in wanted})

    def _lengths(self, offsets: Floats, at: int) -> Floats:
        scaled = offsets / self.spreads[at]
        # Not `@`, which would wake BLAS's threads to spin beside the encoder's.
        usual = np.einsum("nw,rw->nr", scaled, self._axes_of(at))
        squares = (scaled * scaled).sum(axis=1) - (usual * usual).sum(axis=1)
        return np.asarray(np.sqrt(np.maximum(squares, 0)), np.float32)

    def _axes_of(self, at: int) -> Floats:
        if at not in self._widened:
            self._widened[at] = self.axes[at].astype(np.float32)
        return self._widened[at]

    @cached_property
    def _widened(self) -> dict[int, Floats]:
        return {}
