"""`herbx train`: photos or the pool → a registered candidate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from herbx.cli.cloud.claim_text import claims_json, print_claims
from herbx.cli.cloud.opening import existing_cloud, open_cloud
from herbx.terminal import score_text
from herbx.terminal.streams import JsonFlag, percent, print_json, progress_bars, stderr, stdout
from herbx_base.errors import RefusedError
from herbx_base.translation import terminal_language

if TYPE_CHECKING:
    from herbx_cloud.release.candidates import Candidate
    from herbx_protocol.manifest import Manifest
    from herbx_registry.versions.figures import GateSettings


def train(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="DIR/CLASS/[LOT/]photo. Without it, the pool."),
    ] = None,
    authentic: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The one class to claim. Without it, --name a library."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(help="The model's or library's name. By default, its authentic class."),
    ] = None,
    recipe: Annotated[
        str, typer.Option(metavar="NAME", help="A built-in recipe, or a .toml file.")
    ] = "default",
    seed: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same model.")
    ] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.herbx", help="Also write the bundle here.")
    ] = None,
    progress_file: Annotated[Path | None, typer.Option(hidden=True)] = None,  # For the console.
    as_json: JsonFlag = False,
) -> None:
    """Train a model of one herb, or a library of many, and register it for approval.

    One class is enough. It is scored on held-out lots.
    """
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise RefusedError("train-out-not-writable", path=out)

    from herbx_base.durable import write_durably
    from herbx_cloud.labelling.pool.freezing import freeze
    from herbx_cloud.labelling.pool.importing import import_folder
    from herbx_cloud.labelling.pool.pools import Pool
    from herbx_trainer.data.contact_sheet import contact_sheet
    from herbx_trainer.recipe import Recipe

    method, cloud = Recipe.load(recipe), open_cloud(folder) if folder else existing_cloud()
    with progress_bars(progress_file) as report:
        seedless: list[Path] = []
        if folder:
            imported = import_folder(cloud.store, folder, authentic, name, report=report)
            pool, seedless = imported.pool, list(map(Path, imported.seedless))
            for warning in imported.warnings(terminal_language()):
                stderr.print(str(warning))
        else:
            pool = Pool.open(cloud.store, name or authentic)
            pool.check_authentic(authentic)
        snapshot = freeze(pool)
        sheet = contact_sheet(snapshot, method.input, seedless)
        write_durably(sheet_path := cloud.folder / "contact-sheet.jpg", sheet)
        stderr.print(f"Check the crops in {sheet_path}")

        # Torch takes seconds to import, so it waits until the input is known to be good.
        from herbx_cloud.release.candidates import train_candidate

        candidate = train_candidate(cloud, snapshot, method, seed, report, {sheet_path.name: sheet})
    if out:
        write_durably(out, candidate.bundle.content)
    _print_candidate(candidate, cloud.settings.gates, out, as_json)


def _print_candidate(
    candidate: "Candidate", gates: "GateSettings", out: Path | None, as_json: bool
) -> None:
    import shlex

    from pydantic import TypeAdapter

    from herbx_base.phrases import Phrase
    from herbx_registry.versions.claims import summarise

    manifest, number = candidate.bundle.manifest, candidate.version.number
    scores, claims, found = manifest.held_out, summarise(manifest, gates), candidate.doubts.found
    unaided, reviewed = (_tightest_limit(manifest, reviewed=each) for each in (False, True))
    if as_json:
        print_json(
            manifest.model_dump(mode="json")
            | {
                "version": number,
                "sha256": candidate.bundle.sha256,
                "audit": candidate.audit and candidate.audit.model_dump(mode="json"),
                "confounds": TypeAdapter(tuple[Phrase, ...]).dump_python(
                    candidate.confounds, mode="json"
                ),
                "tightest_limit": {"unaided": unaided, "reviewed": reviewed},
                "by_claim": claims_json(claims),
                "mistakes": found["mistakes"],
                "suspects": found["suspects"],
            }
        )
        return
    stdout.print(f"Registered {score_text.model_name(manifest)}, version {number}.")
    if scores.specimens:
        stdout.print(f"On {scores.specimens} held-out seeds: {score_text.scores_line(scores)}.")
    else:
        stdout.print("No piece could be held out, so it has no scores.")
    if manifest.same_lot:
        stdout.print(
            "These scores are same-lot and optimistic: there are too few lots to hold out."
        )
    if not all(each.screening for each in claims):
        limits = ["none" if each is None else percent(each) for each in (unaided, reviewed)]
        of = " for every measured claim" if len(claims) > 1 else ""
        stdout.print(
            f"Tightest lot limit{of}: {limits[0]} unaided, {limits[1]} with flagged seeds reviewed."
            " That takes up to 1,000 pieces of a clean lot."
        )
    print_claims(candidate.version, claims)
    stdout.print()
    for caveat in manifest.caveats:
        stdout.print(caveat)
    if candidate.audit:
        score_text.print_flags(candidate.audit)
    else:
        score_text.print_confounds(candidate.confounds)
    if any(found.values()):
        stdout.print(
            f"Test pieces that it got wrong: {found['mistakes']}. Labels that are probably wrong: "
            f"{found['suspects']}. See them on the version's page in the console, or in MLflow."
        )
    if out:
        stdout.print(f"Wrote {out}.")
    stdout.print(f"Next: herbx model approve {shlex.quote(manifest.name)} {number}")


def _tightest_limit(manifest: "Manifest", reviewed: bool) -> float | None:
    """At which a clean lot of any measured claim passes. None if there is no such limit."""
    from herbx_lots.rule import tightest_limit

    limits = []
    for claim in map(manifest.claim, manifest.claimable):
        if not claim.screening:
            if (limit := tightest_limit(claim.counts, reviewed=reviewed)) is None:
                return None
            limits.append(limit)
    return max(limits, default=None)
