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

    A stranger has none, and is judged as the class that it is most likely to pass for.
    """
    classes = model.manifest.classes
    labels = [classes[at] for at in reading.likeliest]
    claims = [
        model.claim or (truth if truth in classes else label)
        for truth, label in zip(truths, labels, strict=True)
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
