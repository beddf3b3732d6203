"""What either way of training hands over, to be scored and sealed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from herbx_base.phrases import Phrase
from herbx_protocol.manifest import Preprocessing, Thresholds
from herbx_protocol.verdicts import VerdictCounts
from herbx_store.snapshots import Example
from herbx_trainer.network.classifier import Classifier
from herbx_vision.model.bundle import Graph, SelfTest
from herbx_vision.model.library import Library


class Suspect(NamedTuple):
    """A training piece whose label is probably wrong."""

    example: Example
    likelier: str
    probability: float


@dataclass(frozen=True, eq=False)
class Learned:
    preprocessing: Preprocessing
    graph: Graph
    self_test: SelfTest
    thresholds: Mapping[str, Thresholds]
    """By claim."""
    caveats: Sequence[Phrase]
    losses: list[float]
    parameters: int
    library: Library | None = None
    unseen: Mapping[str, dict[str, VerdictCounts]] = field(default_factory=dict)
    """By claim, as in `Claim.unseen`."""
    suspects: Sequence[Suspect] = ()
    classifier: Classifier | None = None
    checkpoint: Path | None = None
