"""The pages of models, versions and the ledger. Their buttons call `models_api`."""

from operator import attrgetter
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

from fastapi import APIRouter, Query, Request, Response

from herbx_base.errors import error_from_json
from herbx_base.phrases import Phrase
from herbx_base.web.answers import RequestRefusedError
from herbx_cloud.cloud import Cloud
from herbx_cloud.console.access import TheCloud, Viewer
from herbx_cloud.console.models_api import TheJobs, find_version, training
from herbx_cloud.console.rendering import page
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.release import corrections, rollouts
from herbx_registry.rollout.defaults import WAVES_AS_TYPED
from herbx_registry.versions.claims import ClaimChanges, summarise
from herbx_registry.versions.gates import Gate
from herbx_registry.versions.mlflow_names import mlflow_name
from herbx_registry.versions.records import Version
from herbx_trainer.recipe import recipe_names

router = APIRouter(include_in_schema=False)
_LEDGER_ROWS = 200
_FIRST_DOUBTS = 18
_FIELD_COUNTS = ("specimens", "reversed", "referred_by_candidate", "referred_by_stable")


@router.get("/models")
def models_page(
    request: Request, me: Viewer, cloud: TheCloud, jobs: TheJobs, name: str | None = None
) -> Response:
    trained = {each for each, _ in cloud.registry.numbers().values()}
    pools = [pool.name for pool in Pool.every(cloud.store)]
    names = sorted({*pools, *trained})
    if name is not None and name not in names:
        raise RequestRefusedError("model-not-registered", name=name, models=names).answered(404)
    name = name or next(iter(names), "")
    latest = training(me, jobs, name)  # Before the versions, so that an ended one's is listed.
    progress = next((each for each in rollouts.progress(cloud) if each.name == name), None)
    reports = progress.comparisons.values() if progress else ()
    seen = [lot for each in reports for lot in each.lots]
    return page(
        request,
        "models.html",
        names=names,
        name=name,
        versions=cloud.registry.versions_so_far(name)[::-1],
        progress=progress,
        field={count: sum(map(attrgetter(count), seen)) for count in _FIELD_COUNTS},
        differing=[seed for each in reports for seed in each.disagreements][:24],
        training=latest,
        flags=_audit_flags(latest.job.result if latest else None),
        recipes=recipe_names() if name in pools else [],
        can_go_back=bool(name and cloud.registry.published().track(name).earlier),
        held=cloud.registry.held(),
        warning=cloud.registry.expiry_warning(),
    )


@router.get("/models/ledger")
def ledger_page(request: Request, _me: Viewer, cloud: TheCloud) -> Response:
    entries = cloud.registry.ledger()
    shown = entries[: -_LEDGER_ROWS - 1 : -1]
    versions = cloud.registry.by_hash(each.sha256 for each in shown if each.sha256)
    return page(request, "ledger.html", shown=shown, count=len(entries), versions=versions)


@router.get("/models/{sha256}")
def version_page(
    request: Request,
    me: Viewer,
    sha256: str,
    cloud: TheCloud,
    jobs: TheJobs,
    claim: str = "",
    whole: Annotated[str, Query(alias="all")] = "",
) -> Response:
    """It shows the look-alikes of `claim`, and all of the list of doubts that `whole` names."""
    # The job is read first: a page that shows it ended stops refreshing, so must show its effect.
    job = jobs.latest("compare", sha256)
    version = find_version(sha256, cloud)
    result: dict[str, Any] = job.result if job and isinstance(job.result, dict) else {}
    found, refused = result.get("assessment"), result.get("refused")
    return page(
        request,
        "version.html",
        version=version,
        found=found,
        gates=[Gate(**each) for each in found["gates"]] if found else [],
        changes=ClaimChanges(**found.get("claims", {})).notes if found else [],
        claims=summarise(version.manifest, cloud.settings.gates),
        chosen=claim,
        **_doubts(cloud, version, me.name, whole),
        refusal=refused and error_from_json(result.get("refusal") or {"error": refused}),
        default_waves=", ".join(WAVES_AS_TYPED),
        stable=cloud.registry.stable(version.name),
        job=job,
        judged=rollouts.lots_judged_by(cloud, version) if version.state == "recalled" else None,
        mlflow=_mlflow_link(cloud, version),
        local_mlflow=None if cloud.settings.mlflow_uri else cloud.folder / "mlflow" / "mlflow.db",
    )


def _doubts(cloud: Cloud, version: Version, reader: str, whole: str) -> dict[str, object]:
    doubts = corrections.Doubts.open(cloud.store.objects, version.sha256)
    pool = next((each for each in Pool.every(cloud.store) if each.name == version.name), None)
    if not (doubts and pool):
        return {"doubts": None}
    lists = {"mistakes": doubts.mistakes, "suspects": doubts.suspects}
    shown = {kind: each[: None if kind == whole else _FIRST_DOUBTS] for kind, each in lists.items()}
    ids = [each.specimen for listed in shown.values() for each in listed]
    pieces = corrections.pieces(pool, ids, reader)
    return {"doubts": doubts, "shown": shown, "pieces": pieces, "pool": pool}


def _audit_flags(trained: Any) -> list[Phrase]:
    """From what `herbx train --json` printed."""
    if not trained:
        return []
    flags = trained["audit"]["flag_phrases"] if trained["audit"] else []
    return [Phrase(**each) for each in [*flags, *trained.get("confounds", ())]]


def _mlflow_link(cloud: Cloud, version: Version) -> str:
    server = urlsplit(cloud.settings.console.mlflow_url or cloud.settings.mlflow_uri or "")
    base = "http://127.0.0.1:5000"
    if server.scheme in ("http", "https"):  # Without any password that the setting holds.
        base = f"{server.scheme}://{server.netloc.rpartition('@')[2]}{server.path.rstrip('/')}"
    return f"{base}/#/models/{quote(mlflow_name(version.name), '')}/versions/{version.number}"
