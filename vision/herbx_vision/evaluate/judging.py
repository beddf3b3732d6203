"""Verdicts on labelled pieces, also from a library that has no one claim."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from herbx_protocol.verdicts import Verdict
from herbx_vision.model.inference import Model
from herbx_vision.model.verdicts import Reading, judge, verdict_of
from herbx_vision.photo.cutouts import Cutout


class Judged(NamedTuple):
    claim: str
    verdict: Verdict
    label: str
    probability: float
    """Of `label`."""


def read(model: Model, cutouts: Sequence[Cutout]) -> Reading:
    return Reading.of(model.look(cutouts), model.manifest.temperature)


def judge_each(model: Model, reading: Reading, truths: Sequence[str]) -> list[Judged]:
    """Under the model's claim, or else each as its own class.

    A stranger, or a class too small to be claimed, is judged as what it is likeliest to pass for.
    """
    classes, claimable = model.manifest.classes, model.manifest.claimable
    labels = [classes[at] for at in reading.likeliest]
    nearest = reading.probabilities[:, [*map(classes.index, claimable)]].argmax(axis=1)
    claims = [
        model.claim or (truth if truth in claimable else claimable[at])
        for truth, at in zip(truths, nearest.tolist(), strict=True)
    ]
    verdicts = {
        claim: judge(reading, classes.index(claim), model.manifest.claim(claim).thresholds)
        for claim in set(claims)
    }
    sure = np.max(reading.probabilities, axis=1).tolist()
    return [
        Judged(claim, cast(Verdict, verdict_of(str(verdicts[claim][at]))), labels[at], sure[at])
        for at, claim in enumerate(claims)
    ]
