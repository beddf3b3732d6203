"""Honest probabilities and referral thresholds, from seeds that the network did not learn from."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from herbx_protocol.manifest import Thresholds
from herbx_store.snapshots import Example
from herbx_vision.arrays import Floats
from herbx_vision.model.verdicts import softmax

CALIBRATION_SHARE = 0.12
ENOUGH_SEEDS = 20
"""Of each class. With fewer, the thresholds are a cautious guess."""

TARGET_MISSED = 0.01
TARGET_FALSE_ALARMS = 0.015

_MOST_SEEDS = 500
_LEAST_AUTHENTIC, _LEAST_COUNTERFEIT, _CAUTIOUS = 0.9, 0.6, 0.95
_USUAL_TEMPERATURE, _TEMPERATURE_SPREAD = 0.6, 0.5
"""Focal loss leaves a network less sure than it should be. The spread is of the logarithm."""


def set_aside(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Split into seeds to learn from and seeds to calibrate on, by whole lots where it can.

    A class whose lots are too large for its share gives whole photos, and failing that seeds.
    Lots can be mixed, so none is taken that would leave a class under half its seeds.
    """
    totals = Counter(each.label for each in examples)
    spare = Counter({label: size // 2 for label, size in totals.items()})
    chosen: set[str] = set()
    for label, size in sorted(totals.items()):
        due = min(max(CALIBRATION_SHARE * size, min(ENOUGH_SEEDS, size / 5)), _MOST_SEEDS)
        members = [each for each in examples if each.label == label and each.unbiased]
        for unit in ("group", "photo_group", "specimen"):
            sizes = Counter(getattr(each, unit) for each in members)
            contents: dict[str, list[Example]] = defaultdict(list)
            for each in examples:
                if each.specimen not in chosen:
                    contents[getattr(each, unit)].append(each)
            taken, picked, left = 0, [], spare
            for name in sorted(sizes, key=lambda name: shuffled(name, seed)):
                if taken < due and taken + sizes[name] <= 1.75 * due:
                    cost = Counter(each.label for each in contents[name])
                    if cost <= left:
                        taken, left = taken + sizes[name], left - cost
                        picked += contents[name]
            if taken >= 0.75 * due:
                break
        spare = left
        chosen.update(each.specimen for each in picked)
    learning = [each for each in examples if each.specimen not in chosen]
    return learning, [each for each in examples if each.specimen in chosen and each.unbiased]


def calibrate(
    logits: Floats, targets: NDArray[np.int64], seeds: Sequence[int], authentic: int
) -> Thresholds:
    """`logits` may hold several views of each seed; `seeds` counts the distinct ones by class."""
    if min(seeds) == 0:
        return Thresholds(temperature=1, authentic=_CAUTIOUS, counterfeit=_CAUTIOUS)
    # A lot may be any mixture, so neither side counts for more by being common in the pool.
    real = targets == authentic
    weights = np.where(real, 1 / real.sum(), 1 / (~real).sum())
    # Seeds of one lot are alike, so each counts as half of an independent one.
    temperature = _temperature(logits, targets, weights * sum(seeds) / 4)
    belief = softmax(logits, temperature)[:, authentic]
    scarce = _CAUTIOUS if min(seeds) < ENOUGH_SEEDS else 0
    return Thresholds(
        temperature=temperature,
        authentic=max(
            lowest_belief(belief, ~real, weights, TARGET_MISSED), _LEAST_AUTHENTIC, scarce
        ),
        counterfeit=max(
            lowest_belief(1 - belief, real, weights, TARGET_FALSE_ALARMS),
            _LEAST_COUNTERFEIT,
            scarce,
        ),
    )


def _temperature(logits: Floats, targets: NDArray[np.int64], weights: NDArray[np.float64]) -> float:
    """The most probable one. Without a prior, a set with no errors would drive it to zero."""

    def cost(temperature: float) -> float:
        truth = softmax(logits, temperature)[np.arange(len(targets)), targets]
        prior = (math.log(temperature / _USUAL_TEMPERATURE) / _TEMPERATURE_SPREAD) ** 2 / 2
        return float(prior - weights @ np.log(truth + 1e-12))

    return float(min(np.geomspace(0.05, 20, 121).tolist(), key=cost))


def lowest_belief(
    belief: Floats, wrong: NDArray[np.bool_], weights: NDArray[np.float64], target: float
) -> float:
    """The lowest belief above which wrong calls stay within `target`.

    A 1% rate is under one seed of a small set, so the errors seen are averaged with those that
    the calibrated probabilities expect, which every seed informs.
    """
    order = np.argsort(-belief)
    errors = np.cumsum((weights * (wrong + (1 - belief)) / 2)[order])
    beyond = belief[order][errors > target]
    return float(beyond[0]) if len(beyond) else 0.0


def shuffled(name: str, seed: int) -> bytes:
    """A sort key that is random, and yet fixed by the name and the seed."""
    return hashlib.sha256(f"{seed}/{name}".encode()).digest()
