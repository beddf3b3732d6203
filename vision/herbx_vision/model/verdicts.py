"""From a graph's outputs to verdicts. A doubt or a failure is never `authentic`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from herbx_protocol.manifest import Manifest, Thresholds
from herbx_protocol.verdicts import Box, Prediction, Reason, Verdict
from herbx_vision.arrays import Floats
from herbx_vision.model.outputs import Outputs


def softmax(logits: Floats, temperature: float) -> Floats:
    odds = np.exp((logits - logits.max(axis=1, keepdims=True)) / temperature)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True), np.float32)


@dataclass(frozen=True)
class VerdictRule:
    classes: tuple[str, ...]
    authentic: str
    thresholds: Thresholds

    @classmethod
    def of(cls, manifest: Manifest) -> "VerdictRule":
        return cls(manifest.classes, manifest.authentic, manifest.thresholds)

    def predict(
        self, outputs: Outputs, boxes: Sequence[Box], doubts: Sequence[Reason | None] | None = None
    ) -> tuple[Prediction, ...]:
        """`doubts` are the locator's, which refer a specimen whatever the model makes of it."""
        sound = np.all([np.isfinite(each).reshape(len(each), -1).all(1) for each in outputs], 0)
        logits = np.where(sound[:, None], outputs.logits, 0)
        rows = zip(
            boxes,
            softmax(logits, self.thresholds.temperature).tolist(),
            np.where(sound, outputs.distance, 0).tolist(),
            (
                doubt or (None if is_sound else "model-failure")
                for doubt, is_sound in zip(doubts or [None] * len(boxes), sound, strict=True)
            ),
            strict=True,
        )
        return tuple(self._predict_one(*row) for row in rows)

    def _predict_one(
        self, box: Box, shares: list[float], distance: float, doubt: Reason | None
    ) -> Prediction:
        probabilities = dict(zip(self.classes, shares, strict=True))
        label = max(probabilities, key=probabilities.__getitem__)
        limit = self.thresholds.distance
        verdict: Verdict = "refer"
        reason: Reason | None = None
        if doubt:
            reason = doubt
        elif limit and distance > limit:
            reason = "unfamiliar"
        elif probabilities[self.authentic] > self.thresholds.authentic:
            verdict = "authentic"
        elif label != self.authentic and (
            1 - probabilities[self.authentic] > self.thresholds.counterfeit
        ):
            verdict = "counterfeit"
        else:
            reason = "uncertain"
        return Prediction(
            box=box,
            label=label,
            probabilities={name: round(share, 6) for name, share in probabilities.items()},
            verdict=verdict,
            reason=reason,
            unfamiliarity=round(distance / limit, 3) if limit else None,
        )
