"""Snapshot → audited, registered version. Training ends in a candidate, never an approval."""

from dataclasses import dataclass

from herbx_base.phrases import phrase
from herbx_base.progress import Progress
from herbx_cloud.cloud import Cloud
from herbx_registry.versions.records import Version
from herbx_store.snapshots import Snapshot
from herbx_trainer.plots import plots
from herbx_trainer.recipe import Recipe
from herbx_trainer.training import Trained, train
from herbx_vision.evaluate.audit import MAX_SHIFTED, Audit, audit
from herbx_vision.model.bundle import Bundle
from herbx_vision.model.inference import Model


@dataclass(frozen=True)
class Candidate:
    version: Version
    bundle: Bundle
    audit: Audit


def train_candidate(
    cloud: Cloud,
    snapshot: Snapshot,
    recipe: Recipe,
    seed: int,
    report: Progress,
    pictures: dict[str, bytes],
) -> Candidate:
    """`pictures` are kept with the version, beside the run's own plots."""
    trained = train(snapshot, recipe, seed, report, cloud.folder / "checkpoints")
    bundle = trained.bundle
    report(phrase("stage-registering"), 0, 2)
    findings = _audit(cloud, trained)
    report(phrase("stage-registering"), 1, 2)
    version = cloud.registry.register(
        bundle.content,
        bundle.manifest,
        bundle.graph,
        params=recipe.parameters(),
        metrics={f"audit_{name}": figure for name, figure in findings.figures().items()}
        | {"parameters": trained.parameters, "bundle_bytes": len(bundle.content)},
        plots=plots(trained) | pictures,
    )
    if trained.checkpoint:  # Only now, so that an MLflow outage costs no training.
        trained.checkpoint.unlink(missing_ok=True)
    report(phrase("stage-registering"), 2, 2)
    return Candidate(version, bundle, findings)


def _audit(cloud: Cloud, trained: Trained) -> Audit:
    seeds = trained.held_out
    picks = seeds.sample(MAX_SHIFTED)
    return audit(
        Model.load(trained.bundle, cloud.folder / "cache", "onnxruntime-cpu"),
        [seeds.cutout(at) for at in picks],
        [seeds.examples[at].box for at in picks],
        [seeds.examples[at].label for at in picks],
    )
