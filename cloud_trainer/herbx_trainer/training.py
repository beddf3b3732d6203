"""Snapshot → bundle. Test seeds are only ever scored, and by the exported graph."""

import hashlib
from dataclasses import dataclass
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from herbx_base.errors import RefusedError
from herbx_base.phrases import Phrase, phrase
from herbx_base.progress import Progress, unwatched
from herbx_protocol.manifest import Lineage, Manifest, Preprocessing, Thresholds
from herbx_protocol.verdicts import Prediction
from herbx_store.snapshots import Snapshot
from herbx_trainer.data.framing import preprocessing_for, too_large, too_small
from herbx_trainer.data.seeds import Seeds
from herbx_trainer.export.graph import Exported, export
from herbx_trainer.fit.loop import fit
from herbx_trainer.fit.thresholds import ENOUGH_SEEDS, calibrate, set_aside
from herbx_trainer.network.classifier import Classifier
from herbx_trainer.network.novelty import Novelty, fit_novelty
from herbx_trainer.recipe import Recipe
from herbx_vision.evaluate.scoring import score
from herbx_vision.model.backends import Backend
from herbx_vision.model.backends.onnx_runtime import OnnxRuntime
from herbx_vision.model.bundle import Bundle
from herbx_vision.model.inputs import to_input
from herbx_vision.model.verdicts import VerdictRule

LEAST_SEEDS = 15
"""Of each class, besides those held out for testing."""


@dataclass(frozen=True, eq=False)
class Trained:
    bundle: Bundle
    losses: list[float]
    """One for each step."""
    classifier: Classifier
    held_out: Seeds
    predictions: list[Prediction]
    """Of `held_out`."""
    checkpoint: Path | None
    """Delete it once the bundle is safe. Until then, the same call skips the training steps."""

    @property
    def parameters(self) -> int:
        """Of the classifier alone."""
        return sum(each.numel() for each in self.classifier.parameters())


def train(
    source: Snapshot,
    recipe: Recipe,
    seed: int = 0,
    report: Progress = unwatched,
    checkpoints: Path | None = None,
) -> Trained:
    """With `checkpoints`, a killed run of the same source, recipe and seed is resumed."""
    learning, calibrating, held_out = _divide(source, recipe, seed)
    preprocessing = preprocessing_for(recipe.input, learning.examples)
    run = f"{source.sha256} {recipe.model_dump_json()} {seed} {version('herbx')}"
    checkpoint = checkpoints and checkpoints / f"{hashlib.sha256(run.encode()).hexdigest()}.pt"
    # Built first, so that a wrong one fails before the long part.
    novelty = Novelty(recipe.novelty) if recipe.novelty else None
    try:
        classifier, losses = fit(
            recipe, preprocessing, learning, calibrating, seed, report, checkpoint
        )
    except torch.OutOfMemoryError as error:
        raise RefusedError(
            "training-gpu-full", batch=recipe.schedule.batch, size_px=preprocessing.size_px
        ) from error
    known = Seeds(source, [*learning.examples, *calibrating.examples])
    limit = fit_novelty(novelty, preprocessing, known, seed, report) if novelty else None

    samples = [to_input(learning.cutout(index), preprocessing) for index in learning.sample(16)]
    graph, reference = export(Exported(classifier, novelty), np.stack(samples))
    backend = OnnxRuntime(graph.onnx())
    thresholds = _calibrate(backend, calibrating, preprocessing)
    thresholds = thresholds.model_copy(update={"distance": limit})

    rule = VerdictRule(source.classes, source.authentic, thresholds)
    predictions: list[Prediction] = []
    for inputs in held_out.inputs(preprocessing):
        batch = held_out.examples[len(predictions) : len(predictions) + len(inputs)]
        predictions += rule.predict(backend.run(inputs), [each.box for each in batch])
        report(phrase("stage-scoring"), len(predictions), len(held_out))
    caveats = _caveats(source, recipe, calibrating)
    manifest = Manifest(
        format=1,
        name=source.name,
        classes=source.classes,
        authentic=source.authentic,
        synthetic=source.synthetic,
        preprocessing=preprocessing,
        thresholds=thresholds,
        held_out=score(
            source.classes,
            source.authentic,
            [each.label for each in held_out.examples],
            predictions,
        ),
        same_lot=source.same_lot,
        caveats=tuple(each.sentences("en") for each in caveats),
        caveat_phrases=caveats,
        lineage=Lineage(
            recipe=recipe.name,
            seed=seed,
            snapshot=source.sha256,
            trained_at=datetime.now(timezone.utc),
            herbx_version=version("herbx"),
        ),
    )
    bundle = Bundle.seal(manifest, graph, reference)
    return Trained(bundle, losses, classifier, held_out, predictions, checkpoint)


def _divide(source: Snapshot, recipe: Recipe, seed: int) -> tuple[Seeds, Seeds, Seeds]:
    """Seeds to learn from, to calibrate on and to test on."""
    usable = [
        each
        for each in source.examples
        if each.split == "train" and not too_small(recipe.input, each)
    ]
    held_out = Seeds(source, [each for each in source.examples if each.split == "test"])
    counts = zip(source.classes, Seeds(source, usable).counts, held_out.counts, strict=True)
    for name, trainable, testable in counts:
        if trainable < LEAST_SEEDS or not testable:
            raise RefusedError(
                "class-too-small", name=name, train=trainable, test=testable, least=LEAST_SEEDS
            )
    learning, calibrating = set_aside(usable, seed)
    return Seeds(source, learning), Seeds(source, calibrating), held_out


def _calibrate(backend: Backend, seeds: Seeds, preprocessing: Preprocessing) -> Thresholds:
    """On each seed as it lay and with its other end first, which steadies a small set."""
    logits = [np.empty((0, len(seeds.source.classes)), np.float32)]
    for crops in seeds.inputs(preprocessing):
        both = np.stack([crops, crops[:, ::-1, ::-1]], axis=1)
        logits.append(backend.run(both.reshape(-1, *crops.shape[1:])).logits)
    authentic = seeds.source.classes.index(seeds.source.authentic)
    return calibrate(np.concatenate(logits), seeds.targets.repeat(2), seeds.counts, authentic)


def _caveats(source: Snapshot, recipe: Recipe, calibrating: Seeds) -> tuple[Phrase, ...]:
    caveats = []
    if (fewest := min(calibrating.counts)) < ENOUGH_SEEDS:
        caveats.append(phrase("caveat-few-to-calibrate", count=fewest, needed=ENOUGH_SEEDS))
    if recipe.novelty is None:
        caveats.append(phrase("caveat-no-stranger-test"))
    if clipped := sum(too_large(recipe.input, each) for each in source.examples):
        caveats.append(phrase("caveat-clipped", count=clipped))
    return tuple(caveats)
