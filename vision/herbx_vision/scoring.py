"""Predictions against the truth."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from herbx_protocol.errors import RefusedError
from herbx_protocol.manifest import Scores
from herbx_protocol.verdicts import ErrorCounts, Prediction, VerdictCounts


class Classes(Protocol):
    """A manifest or a snapshot."""

    @property
    def classes(self) -> Sequence[str]: ...

    @property
    def authentic(self) -> str: ...


def score(model: Classes, truths: Sequence[str], predictions: Sequence[Prediction]) -> Scores:
    """A true class that the model does not know counts as counterfeit."""
    if not truths:
        raise RefusedError("there is no labelled specimen to score")
    pairs = list(zip(truths, predictions, strict=True))
    labels = Counter((truth, prediction.label) for truth, prediction in pairs)

    def count(authentic: bool) -> VerdictCounts:
        verdicts = (
            each.verdict for truth, each in pairs if (truth == model.authentic) == authentic
        )
        return VerdictCounts.model_validate(Counter(verdicts))

    real, fake = count(True), count(False)
    return Scores(
        specimens=len(pairs),
        accuracy=sum(labels[name, name] for name in model.classes) / len(pairs),
        confusion={
            truth: {label: labels[truth, label] for label in model.classes}
            for truth in dict.fromkeys([*model.classes, *truths])
        },
        counts=ErrorCounts(of_authentic=real, of_counterfeit=fake),
        missed=fake.authentic / fake.total if fake.total else None,
        false_alarms=real.counterfeit / real.total if real.total else None,
        referred=(real.refer + fake.refer) / len(pairs),
    )
