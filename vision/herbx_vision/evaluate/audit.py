"""Is this model cheating? What a shortcut alone would score, and whether verdicts follow one."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from herbx_base.errors import RefusedError
from herbx_base.phrases import Phrase, phrase
from herbx_base.threads import across_cores
from herbx_protocol.message import Message
from herbx_protocol.verdicts import Box, Prediction
from herbx_vision.evaluate.shifts import SHIFTS, Shift
from herbx_vision.model.inference import Model
from herbx_vision.photo.cutouts import Cutout

MAX_SHIFTED = 400
"""Shifts are tried on at most this many specimens, spread evenly."""

_BATCH = 16
_MAX_FLIPPED = 0.05
_MAX_SIZE_GAP = 0.15
_MAX_CALIBRATION_ERROR = 0.1
_CAUSES = {
    "smaller": phrase("audit-shift-smaller"),
    "larger": phrase("audit-shift-larger"),
    "colour_cast": phrase("audit-shift-colour-cast"),
    "blur": phrase("audit-shift-blur"),
    "background": phrase("audit-shift-background"),
    "darkened": phrase("audit-shift-darkened"),
    "chipped": phrase("audit-shift-chipped"),
}


class ShiftResult(Message):
    flipped: float
    """The share of verdicts that went from authentic to counterfeit, or back."""
    accuracy: float
    referred: float


class Audit(Message):
    specimens: int
    accuracy: float
    size_alone: float
    """The accuracy of a rule that sees only the box's area: how tempting that shortcut is."""
    colour_alone: float
    size_groups: dict[str, dict[str, float]]
    """Accuracy by class, then for its `small` and `large` halves."""
    shifts: dict[str, ShiftResult]
    calibration_error: float
    """The mean gap between confidence and accuracy, over ten bins."""
    flags: tuple[str, ...]
    """What the model seems to lean on, in English. Empty for a sound one."""
    flag_phrases: tuple[Phrase, ...] = ()
    """The same, for a reader of any language. An audit that an earlier release stored has none."""

    @property
    def worst_size_group(self) -> float:
        return min(each for halves in self.size_groups.values() for each in halves.values())

    def figures(self) -> dict[str, float]:
        names = ("size_alone", "colour_alone", "worst_size_group", "calibration_error")
        flips = {f"flipped_{name}": each.flipped for name, each in self.shifts.items()}
        return {name: getattr(self, name) for name in names} | flips | {"flags": len(self.flags)}


def audit(
    model: Model,
    cutouts: Sequence[Cutout],
    boxes: Sequence[Box],
    truths: Sequence[str],
    sources: Sequence[tuple[str, str]] | None = None,
) -> Audit:
    if not truths:
        raise RefusedError("audit-has-no-seeds")
    truth = np.array(truths)
    predictions = model.classify(cutouts, boxes).predictions
    right = _labels(predictions) == truth
    areas = np.log([box.width * box.height for box in boxes])
    colours = np.array([cv2.mean(each.rgb, each.mask)[:3] for each in cutouts])

    picks = np.linspace(0, len(truth) - 1, min(len(truth), MAX_SHIFTED), dtype=int)

    def under(shift: Shift) -> ShiftResult:
        rng, after = np.random.default_rng(0), list[Prediction]()
        for some in np.array_split(picks, 1 + len(picks) // _BATCH):
            shifted = [shift(cutouts[at], rng) for at in some]
            after += model.classify(shifted, [boxes[at] for at in some]).predictions
        return _compare([predictions[at] for at in picks], after, truth[picks])

    shifts = dict(zip(SHIFTS, across_cores(under, [*SHIFTS.values()]), strict=True))

    size_groups = {
        name: _halves(right[truth == name], areas[truth == name]) for name in sorted(set(truths))
    }
    calibration_error = _calibration_error(predictions, right)
    flags = _flags(shifts, size_groups, calibration_error)
    return Audit(
        specimens=len(truth),
        accuracy=right.mean(),
        size_alone=_accuracy_of(areas[:, None], truth),
        colour_alone=_accuracy_of(colours, truth),
        size_groups=size_groups,
        shifts=shifts,
        calibration_error=calibration_error,
        flags=tuple(map(str, flags)),
        flag_phrases=flags,
    )


def _labels(predictions: Sequence[Prediction]) -> NDArray[np.str_]:
    return np.array([each.label for each in predictions])


def _compare(
    before: Sequence[Prediction], after: Sequence[Prediction], truth: NDArray[np.str_]
) -> ShiftResult:
    pairs = ({old.verdict, new.verdict} for old, new in zip(before, after, strict=True))
    return ShiftResult(
        flipped=sum(pair == {"authentic", "counterfeit"} for pair in pairs) / len(truth),
        accuracy=(_labels(after) == truth).mean(),
        referred=sum(each.verdict == "refer" for each in after) / len(truth),
    )


def _halves(right: NDArray[np.bool_], areas: NDArray[np.float64]) -> dict[str, float]:
    halves = np.array_split(right[np.argsort(areas)], 2)
    return {
        name: each.mean()
        for name, each in zip(("small", "large"), halves, strict=True)
        if len(each)
    }


def _accuracy_of(features: NDArray[np.float64], truth: NDArray[np.str_]) -> float:
    """Of a linear discriminant. With so few parameters, fitting flatters it by very little."""
    _, members, counts = np.unique(truth, return_inverse=True, return_counts=True)
    centres = np.array([features[members == at].mean(axis=0) for at in range(len(counts))])
    residuals = features - centres[members]
    precision = np.linalg.inv(
        residuals.T @ residuals / len(truth) + 1e-9 * np.eye(features.shape[1])
    )
    offsets = features[:, None] - centres
    scores = np.log(counts) - (offsets @ precision * offsets).sum(axis=2) / 2
    return float(np.mean(scores.argmax(axis=1) == members))


def _calibration_error(predictions: Sequence[Prediction], right: NDArray[np.bool_]) -> float:
    confidence = np.array([each.probabilities[each.label] for each in predictions])
    bins = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def _flags(
    shifts: dict[str, ShiftResult],
    size_groups: dict[str, dict[str, float]],
    calibration_error: float,
) -> tuple[Phrase, ...]:
    flags = [
        phrase("audit-flag-flips", shift=_CAUSES[name], flipped=each.flipped)
        for name, each in shifts.items()
        if each.flipped > _MAX_FLIPPED
    ]
    for name, halves in size_groups.items():
        if max(halves.values()) - min(halves.values()) > _MAX_SIZE_GAP:
            small, large = halves["small"], halves["large"]
            flags.append(phrase("audit-flag-size-gap", label=name, small=small, large=large))
    if calibration_error > _MAX_CALIBRATION_ERROR:
        flags.append(phrase("audit-flag-calibration", gap=calibration_error))
    return tuple(flags)
