"""What a library keeps beside its encoder: a head, and each class's own reference.

The head says which class a piece is most like. The reference says whether it is like that class at
all, which is what refers a herb that the library never saw.
"""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from herbx_vision.arrays import Floats
from herbx_vision.model.class_reference import ClassReference
from herbx_vision.model.outputs import HEAD, Outputs

ENCODER_OUTPUTS = ("logits", "grad_cam_pp", "grad_cam", "features")


@dataclass(frozen=True, eq=False)
class Library:
    """As `Ports`, it turns an encoder's answers into a whole model's."""

    head: Floats
    """(classes, features + 1)."""
    references: Sequence[ClassReference]

    output_names = ENCODER_OUTPUTS

    @property
    def fixed_inputs(self) -> Mapping[str, Floats]:
        return {HEAD: self.head}

    def outputs(self, answers: Sequence[Floats]) -> Outputs:
        logits, grad_cam_pp, grad_cam, features = answers
        likeliest, distance = logits.argmax(axis=1), np.zeros(len(logits), np.float32)
        for at, reference in enumerate(self.references):
            if (here := likeliest == at).any():
                distance[here] = reference.distances(features[here])
        return Outputs(logits, grad_cam_pp, grad_cam, distance, features)

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {
            f"{at}/{each.name}": getattr(reference, each.name)
            for at, reference in enumerate(self.references)
            for each in fields(reference)
        }
        np.savez(content := io.BytesIO(), head=self.head, **arrays)
        return content.getvalue()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], classes: int) -> "Library":
        """Raises `ValueError` or `KeyError` unless they fit each other and the classes."""
        head, by_class = arrays["head"], defaultdict[str, dict[str, NDArray[Any]]](dict)
        if (head.dtype, head.ndim, head.shape[:1]) != (np.float32, 2, (classes,)):
            raise ValueError(f"library.npz: head {head.dtype}{head.shape}")
        for name, values in arrays.items():
            at, _, field = name.partition("/")
            by_class[at][field] = values
        features = head.shape[1] - 1
        return cls(
            head, [ClassReference.checked(by_class[str(n)], features) for n in range(classes)]
        )
