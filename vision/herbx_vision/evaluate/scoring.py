"""Predictions against the truth."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from herbx_base.errors import RefusedError
from herbx_protocol.manifest import Scores
from herbx_protocol.verdicts import ErrorCounts, Prediction


class Classes(Protocol):
    """A manifest or a snapshot."""

    @property
    def classes(self) -> Sequence[str]: ...

    @property
    def authentic(self) -> str: ...


def score(model: Classes, truths: Sequence[str], predictions: Sequence[Prediction]) -> Scores:
    """A true class that the model does not know counts as counterfeit."""
    if not truths:
        raise RefusedError("score-has-no-seeds")
    pairs = list(zip(truths, predictions, strict=True))
    labels = Counter((truth, prediction.label) for truth, prediction in pairs)
    counts = ErrorCounts.of((truth == model.authentic, each.verdict) for truth, each in pairs)
    return Scores(
        specimens=len(pairs),
        accuracy=sum(labels[name, name] for name in model.classes) / len(pairs),
        confusion={
            truth: {label: labels[truth, label] for label in model.classes}
            for truth in dict.fromkeys([*model.classes, *truths])
        },
        counts=counts,
        missed=counts.rate("missed"),
        false_alarms=counts.rate("false_alarms"),
        referred=counts.rate("referred") or 0,
    )
