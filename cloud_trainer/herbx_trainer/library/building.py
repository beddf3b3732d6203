"""Training pieces → a library. Every threshold is cross-fitted, so none is set aside for it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from herbx_base.phrases import Phrase, phrase, some_of
from herbx_base.progress import Progress
from herbx_base.threads import across_cores
from herbx_protocol.verdicts import VerdictCounts
from herbx_trainer.data.augmentation import is_same_camera
from herbx_trainer.data.framing import preprocessing_for
from herbx_trainer.data.seeds import Seeds
from herbx_trainer.fit.losses import build_loss
from herbx_trainer.learned import Learned, Suspect
from herbx_trainer.library import folds, references
from herbx_trainer.library.claims import claim_thresholds, reference_limit
from herbx_trainer.library.features import encode, exported_encoder
from herbx_trainer.library.head import fit_head
from herbx_trainer.recipe import LibraryRecipe
from herbx_vision.arrays import Floats, Mask
from herbx_vision.model.backends.onnx_runtime import OnnxRuntime
from herbx_vision.model.bundle import Reference
from herbx_vision.model.class_reference import ClassReference
from herbx_vision.model.inputs import to_input
from herbx_vision.model.library import Library
from herbx_vision.model.verdicts import softmax

LEAST_OF_A_CLASS, LEAST_OF_A_CLAIM = 3, 10
"""Training pieces. A class between the two is known only as a wrong answer."""
_FEW = 30
_LEAST_VIEWS_IN_ALL, _MOST_VIEWS = 2400, 13
_RIVAL_PIECES_IN_ALL, _LEAST_RIVAL_PIECES = 3000, 50
_SUSPECT_ABOVE, _MOST_SUSPECTS = 0.9, 100


def build_library(
    training: Seeds, recipe: LibraryRecipe, seed: int, report: Progress, cache: Path | None
) -> Learned:
    seeds = training.only(folds.bounded(training.examples, seed))
    classes, targets, authentic = seeds.classes, seeds.targets, seeds.source.authentic
    loss_of = build_loss(recipe.loss, classes, authentic, seeds.counts)
    preprocessing = preprocessing_for(recipe.input, seeds.examples)
    encoder = exported_encoder(recipe.encoder.backbone, preprocessing.size_px, cache)
    # A small pool can afford, and needs, to see each piece in more ways.
    views = max(recipe.encoder.views, min(_LEAST_VIEWS_IN_ALL // len(seeds), _MOST_VIEWS))
    encoded = encode(encoder, preprocessing, seeds, views, seed, cache, report)

    def on_step(done: int, total: int) -> None:
        report(phrase("stage-head"), done, total)

    fold, chances = folds.deal(seeds.examples, seed), seeds.balanced_chances()
    head = fit_head(encoded, targets, chances, fold, loss_of, recipe.encoder.shrinkage, on_step)
    narrow, fair = encoded[:, :, : encoder.reference_width], _fair(seeds)
    probed = seeds.sample(max(_RIVAL_PIECES_IN_ALL, _LEAST_RIVAL_PIECES * len(classes)))
    probes = narrow[probed, 0].astype(np.float32)

    def learn(at: int) -> tuple[ClassReference, dict[str, VerdictCounts]]:
        own = np.flatnonzero(targets == at)
        its = narrow[own].astype(np.float32)
        reference = references.fit_reference(its, chances[own], seed)
        genuine = references.unseen_distances(its, chances[own], fold[own], seed)[fair[own]]
        distances = reference.distances(probes)
        rivals = {n: distances[targets[probed] == k] for k, n in enumerate(classes) if k != at}
        limit = np.array(reference_limit(genuine, [*rivals.values()]), np.float32)
        reference = references.with_examples(
            replace(reference, limit=limit), its[:, 0], lambda n: seeds.cutout(own[n]), seed
        )
        return reference, dict(_had_it_never_been_shown(genuine, rivals))

    report(phrase("stage-references"), 0, 1)
    with threadpool_limits(1, "blas"):  # Each core takes classes of its own.
        learned, unseen = zip(*across_cores(learn, range(len(classes))), strict=True)
    report(phrase("stage-references"), 1, 1)

    beliefs = softmax(head.unseen_logits.reshape(-1, len(classes)), 1).reshape(
        len(seeds), views, -1
    )
    usual = beliefs[fair][:, [view for view in range(views) if is_same_camera(view)]]
    truths = targets[fair].repeat(usual.shape[1])
    claims = [
        at
        for at, (name, count) in enumerate(zip(classes, seeds.counts, strict=True))
        if authentic in (None, name) and count >= LEAST_OF_A_CLAIM
    ]
    library = Library(head.weights, learned)
    # The clearest of some classes, since a heatmap changes class with a close call.
    clearest = np.unique(np.argsort(-beliefs[:, 0, :3], axis=0)[:2])
    inputs = np.stack([to_input(seeds.cutout(at), preprocessing) for at in clearest])
    return Learned(
        preprocessing,
        encoder.graph,
        Reference(inputs, OnnxRuntime(encoder.graph.onnx(), library).run(inputs)),
        thresholds={
            classes[at]: claim_thresholds(usual[..., at].ravel(), truths, at) for at in claims
        },
        caveats=list(_caveats(seeds)),
        losses=head.losses,
        parameters=encoder.parameters + head.weights.size,
        library=library,
        unseen={classes[at]: unseen[at] for at in claims},
        suspects=_suspects(seeds, beliefs[:, 0]),
    )


def _fair(seeds: Seeds) -> Mask:
    """The pieces that may set thresholds: those not picked as hard, if a class has enough."""
    unbiased = np.array([each.unbiased for each in seeds.examples])
    enough = np.bincount(seeds.targets, unbiased) >= LEAST_OF_A_CLAIM
    return np.asarray(unbiased | ~enough[seeds.targets])


def _had_it_never_been_shown(
    genuine: Floats, rivals: dict[str, Floats]
) -> Iterator[tuple[str, VerdictCounts]]:
    """The head has seen every rival, so it is given no credit: this is the reference alone."""
    limits = {name: reference_limit(genuine, [each]) for name, each in rivals.items()}
    alone = reference_limit(genuine, [])
    for name, distances in rivals.items():
        limit = max([alone, *(each for other, each in limits.items() if other != name)])
        inside = int((distances <= limit).sum())
        yield name, VerdictCounts(authentic=inside, refer=len(distances) - inside)


def _suspects(seeds: Seeds, beliefs: Floats) -> Sequence[Suspect]:
    likeliest, sureness = beliefs.argmax(axis=1), beliefs.max(axis=1)
    wrong = np.flatnonzero((likeliest != seeds.targets) & (sureness > _SUSPECT_ABOVE))
    return [
        Suspect(seeds.examples[at], seeds.classes[likeliest[at]], float(sureness[at]))
        for at in wrong[np.argsort(-sureness[wrong])][:_MOST_SUSPECTS]
    ]


def _caveats(seeds: Seeds) -> Iterator[Phrase]:
    counts = dict(zip(seeds.classes, seeds.counts, strict=True))
    unclaimed = [name for name, count in counts.items() if count < LEAST_OF_A_CLAIM]
    if unclaimed and seeds.source.authentic is None:
        yield phrase("caveat-not-claimable", classes=some_of(unclaimed, 20), least=LEAST_OF_A_CLAIM)
    if few := [name for name, count in counts.items() if count < _FEW]:
        yield phrase("caveat-few-pieces", classes=some_of(few, 20), least=_FEW)
