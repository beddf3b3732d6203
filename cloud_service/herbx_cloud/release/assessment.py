"""Measure a candidate and its rival for the gates, on the same test specimens of today's pool.

The scores in their manifests will not do: each was measured on the pool of its own day.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from herbx_cloud.labelling.pool.freezing import draft
from herbx_cloud.labelling.pool.pools import Pool
from herbx_protocol.message import Message
from herbx_protocol.verdicts import ErrorCounts, Prediction, Verdict
from herbx_registry.versions.gates import Figures, Gate, check_gates
from herbx_registry.versions.records import Version
from herbx_store.snapshots import Example, Snapshot
from herbx_vision.evaluate.audit import audit
from herbx_vision.evaluate.scoring import score
from herbx_vision.model.bundle import Bundle
from herbx_vision.model.inference import Model
from herbx_vision.photo.cutouts import decode_cutout

if TYPE_CHECKING:
    from herbx_cloud.cloud import Cloud

_BATCH = 32
_MIN_TIMINGS = 8
_AUDITED = 300
_SIZE_GROUPS = ("small", "medium", "large")


class Assessment(Message):
    candidate: Version
    against: Version | None
    gates: tuple[Gate, ...]
    candidate_figures: Figures | None
    against_figures: Figures | None
    differing: tuple[str, ...]
    """The pool's ids of the test specimens on which the two give different verdicts."""
    differences: tuple[tuple[str, Verdict, Verdict], ...]
    """For each of those: its label, the candidate's verdict and the other's."""


def assess(cloud: "Cloud", candidate: Version, against: Version | None = None) -> Assessment:
    """`against` defaults to the stable version. Raises `RefusedError` if a bundle cannot run."""
    if against is None and candidate.state != "stable":
        against = cloud.registry.stable(candidate.name)
    models = [
        Model.load(Bundle.from_bytes(cloud.registry.bundle(version)), cloud.folder / "cache")
        for version in (candidate, against)
        if version
    ]
    pool = next((each for each in Pool.every(cloud.store) if each.name == candidate.name), None)
    snapshot = draft(pool).snapshot.nearby() if pool else None
    tests = [each for each in snapshot.examples if each.split == "test"] if snapshot else []
    figures: list[Figures | None] = [None, None]
    differing: dict[str, tuple[str, Verdict, Verdict]] = {}
    if snapshot and tests:
        predictions, times_ms = _classify(models, snapshot, tests)
        for index, model in enumerate(models):
            figures[index] = _figures(model, snapshot, tests, predictions[index], times_ms[index])
        pairs = zip(tests, predictions[0], predictions[-1], strict=True)
        differing = {
            each.specimen: (each.label, new.verdict, old.verdict)
            for each, new, old in pairs
            if new.verdict != old.verdict
        }
    return Assessment(
        candidate=candidate,
        against=against,
        gates=tuple(check_gates(figures[0], figures[1], cloud.settings.gates)),
        candidate_figures=figures[0],
        against_figures=figures[1],
        differing=tuple(differing),
        differences=tuple(differing.values()),
    )


def _classify(
    models: Sequence[Model], snapshot: Snapshot, tests: Sequence[Example]
) -> tuple[list[list[Prediction]], list[float]]:
    """Each model's predictions and its least time per specimen. They take turns, batch by batch,
    so that other work on the machine slows both alike. Few specimens are timed again, or one pause
    would block an approval."""
    predictions: list[list[Prediction]] = [[] for _ in models]
    times_ms = [float("inf")] * len(models)
    starts = range(0, len(tests), _BATCH)
    for start in [*starts, *[0] * (_MIN_TIMINGS - len(starts))]:
        batch = tests[start : start + _BATCH]
        cutouts = [decode_cutout(snapshot.crop(each)) for each in batch]
        for index, model in enumerate(models):
            started_s = time.perf_counter()
            predictions[index] += model.classify(cutouts, [each.box for each in batch]).predictions
            taken_ms = (time.perf_counter() - started_s) * 1000
            times_ms[index] = min(times_ms[index], taken_ms / len(batch))
    return [each[: len(tests)] for each in predictions], times_ms


def _figures(
    model: Model,
    snapshot: Snapshot,
    tests: Sequence[Example],
    predictions: Sequence[Prediction],
    ms_per_specimen: float,
) -> Figures:
    truths = [each.label for each in tests]

    def counts_by(keys: Iterable[str]) -> dict[str, ErrorCounts]:
        members = defaultdict(list)
        for index, key in enumerate(keys):
            members[key].append(index)
        return {
            key: score(
                snapshot.classes,
                snapshot.authentic,
                [truths[i] for i in group],
                [predictions[i] for i in group],
            ).counts
            for key, group in members.items()
        }

    sample = tests[:: math.ceil(len(tests) / _AUDITED)]
    cutouts = [decode_cutout(snapshot.crop(each)) for each in sample]
    audited = audit(model, cutouts, [each.box for each in sample], [each.label for each in sample])
    return Figures(
        lots=len({each.group for each in tests}),
        same_lot=snapshot.same_lot,
        counts=score(snapshot.classes, snapshot.authentic, truths, predictions).counts,
        by_site=counts_by(each.site or "imported photos" for each in tests),
        by_size=counts_by(_size_groups(tests)),
        ms_per_specimen=ms_per_specimen,
        audit=audited.figures(),
        audit_flags=audited.flags,
        audit_flag_phrases=audited.flag_phrases,
    )


def _size_groups(tests: Sequence[Example]) -> list[str]:
    """Thirds by area within each site, since a pixel is not the same length at two sites."""
    areas = np.array([each.box.width * each.box.height for each in tests])
    sites = np.array([each.site or "" for each in tests])
    thirds = np.zeros(len(tests), int)
    for site in set(sites):
        here = sites == site
        thirds[here] = np.searchsorted(np.quantile(areas[here], [1 / 3, 2 / 3]), areas[here])
    return [_SIZE_GROUPS[third] for third in thirds]
