"""How sure the head must be of a claim, or against it, from cross-fitted pieces."""

import numpy as np
from numpy.typing import NDArray

from herbx_protocol.manifest import Thresholds
from herbx_trainer.fit.thresholds import TARGET_FALSE_ALARMS, TARGET_MISSED, lowest_belief
from herbx_vision.arrays import Floats

_LEAST_AUTHENTIC, _LEAST_COUNTERFEIT, _MOST_BELIEF = 0.9, 0.7, 0.9999
_LEAST_SURE = 0.01
"""A piece of which the head is less sure than of all but this share of a class may be a third."""


def claim_thresholds(belief: Floats, targets: NDArray[np.int64], claim: int) -> Thresholds:
    """`belief` is each cross-fitted view's probability of the claim. Each rival sets a bar."""
    own = targets == claim
    authentic, counterfeit = [_LEAST_AUTHENTIC], [_LEAST_COUNTERFEIT]
    for rival in np.unique(targets[~own]):
        pair = own | (targets == rival)
        real, some = own[pair], belief[pair]
        weights = np.where(real, 1 / real.sum(), 1 / (~real).sum())
        authentic.append(lowest_belief(some, ~real, weights, TARGET_MISSED))
        counterfeit.append(lowest_belief(1 - some, real, weights, TARGET_FALSE_ALARMS))
    if not own.all():
        authentic.append(float(np.quantile(belief[own], _LEAST_SURE)))
    return Thresholds(
        temperature=1,
        authentic=min(max(authentic), _MOST_BELIEF),
        counterfeit=min(max(counterfeit), _MOST_BELIEF),
        distance=1,
    )
