"""From a graph's outputs to verdicts on a claim. A doubt or a failure is never `authentic`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from herbx_protocol.manifest import Manifest, Thresholds
from herbx_protocol.verdicts import Box, Prediction, Reason
from herbx_vision.arrays import Floats, Mask
from herbx_vision.model.outputs import JUDGED, Outputs

LIKELIEST_KEPT = 5
"""A prediction names at most this many classes and the claim, however large its library."""


def softmax(logits: Floats, temperature: float) -> Floats:
    odds = np.exp((logits - logits.max(axis=1, keepdims=True)) / temperature)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True), np.float32)


class Reading(NamedTuple):
    """What a model makes of some specimens, whatever they are claimed to be."""

    probabilities: Floats
    likeliest: NDArray[np.intp]
    distance: Floats
    sound: Mask
    """False where the graph gave something that is not a number."""

    @classmethod
    def of(cls, outputs: Outputs, temperature: float = 1) -> "Reading":
        finite = (np.isfinite(getattr(outputs, name)) for name in JUDGED)
        sound = np.all([each.reshape(len(each), -1).all(axis=1) for each in finite], axis=0)
        shares = softmax(np.where(sound[:, None], outputs.logits, 0), temperature)
        return cls(shares, shares.argmax(axis=1), np.where(sound, outputs.distance, 0), sound)


def judge(reading: Reading, claim: int, thresholds: Thresholds) -> NDArray[np.str_]:
    """For each specimen its verdict, or else the reason why it is referred."""
    belief = reading.probabilities[:, claim].astype(float)
    cases = {
        "model-failure": ~reading.sound,
        "unfamiliar": reading.distance > (thresholds.distance or np.inf),
        "authentic": belief > thresholds.authentic,
        "counterfeit": (reading.likeliest != claim) & (1 - belief > thresholds.counterfeit),
    }
    return np.select(list(cases.values()), list(cases), "uncertain")


def verdict_of(judged: str) -> str:
    return judged if judged in ("authentic", "counterfeit") else "refer"


@dataclass(frozen=True)
class VerdictRule:
    classes: tuple[str, ...]
    claim: str
    thresholds: Thresholds
    kept: int | None = None
    """How many of the likeliest classes a prediction names. None for all."""

    @classmethod
    def of(cls, manifest: Manifest, claim: str | None = None) -> "VerdictRule":
        """Raises `RefusedError` unless the bundle can judge that claim."""
        claim, kept = manifest.claim_named(claim), LIKELIEST_KEPT if manifest.is_library else None
        return cls(manifest.classes, claim, manifest.claim(claim).thresholds, kept)

    def predict(
        self, outputs: Outputs, boxes: Sequence[Box], doubts: Sequence[Reason | None] | None = None
    ) -> tuple[Prediction, ...]:
        """`doubts` are the locator's, which refer a specimen whatever the model makes of it."""
        reading = Reading.of(outputs, self.thresholds.temperature)
        claim, limit = self.classes.index(self.claim), self.thresholds.distance
        rows = zip(
            boxes,
            doubts or [None] * len(boxes),
            judge(reading, claim, self.thresholds).tolist(),
            reading.probabilities.tolist(),
            np.argsort(-reading.probabilities, axis=1, kind="stable")[:, : self.kept].tolist(),
            reading.distance.tolist(),
            strict=True,
        )
        return tuple(
            Prediction.model_validate(
                {
                    "box": box,
                    "label": self.classes[ranked[0]],
                    "probabilities": {
                        self.classes[at]: round(shares[at], 6) for at in sorted({*ranked, claim})
                    },
                    "verdict": (verdict := verdict_of(doubt or judged)),
                    "reason": doubt or judged if verdict == "refer" else None,
                    "unfamiliarity": round(distance / limit, 3) if limit else None,
                }
            )
            for box, doubt, judged, shares, ranked, distance in rows
        )
