"""`herbx train`: photos or the pool → a registered candidate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from herbx.home import home
from herbx.terminal import score_text
from herbx.terminal.streams import JsonFlag, percent, print_json, progress_bars, stderr, stdout
from herbx_base.errors import RefusedError
from herbx_base.translation import terminal_language

if TYPE_CHECKING:
    from herbx_cloud.release.candidates import Candidate


def train(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="DIR/CLASS/[LOT/]photo. Without it, the pool."),
    ] = None,
    authentic: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The class that is the true herb.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The model's name. By default, its authentic class.")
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
    """Train a model, score it on held-out lots and register it for approval."""
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise RefusedError("train-out-not-writable", path=out)

    from herbx_base.durable import write_durably
    from herbx_cloud.cloud import Cloud
    from herbx_cloud.labelling.pool.freezing import freeze
    from herbx_cloud.labelling.pool.importing import import_folder
    from herbx_cloud.labelling.pool.pools import Pool
    from herbx_protocol.lots import folded
    from herbx_trainer.data.contact_sheet import contact_sheet
    from herbx_trainer.recipe import Recipe

    method, cloud = Recipe.load(recipe), Cloud.open(home())
    with progress_bars(progress_file) as report:
        seedless: list[Path] = []
        if folder:
            imported = import_folder(cloud.store, folder, authentic, name, report=report)
            pool, seedless = imported.pool, list(map(Path, imported.seedless))
            for warning in imported.warnings(terminal_language()):
                stderr.print(str(warning))
        else:
            pool = Pool.open(cloud.store, name or authentic)
            if authentic and folded(authentic) != folded(pool.authentic):
                raise RefusedError(
                    "train-other-authentic",
                    name=pool.name,
                    authentic=pool.authentic,
                    given=authentic,
                )
        snapshot = freeze(pool)
        sheet = contact_sheet(snapshot, method.input, seedless)
        write_durably(sheet_path := cloud.folder / "contact-sheet.jpg", sheet)
        stderr.print(f"Check the crops in {sheet_path}")

        # Torch takes seconds to import, so it waits until the input is known to be good.
        from herbx_cloud.release.candidates import train_candidate

        candidate = train_candidate(cloud, snapshot, method, seed, report, {sheet_path.name: sheet})
    if out:
        write_durably(out, candidate.bundle.content)
    _print_candidate(candidate, out, as_json)


def _print_candidate(candidate: "Candidate", out: Path | None, as_json: bool) -> None:
    import shlex

    from herbx_lots.rule import tightest_limit

    manifest, number = candidate.bundle.manifest, candidate.version.number
    scores = manifest.held_out
    unaided, reviewed = (tightest_limit(scores.counts, reviewed=each) for each in (False, True))
    if as_json:
        print_json(
            manifest.model_dump(mode="json")
            | {
                "version": number,
                "sha256": candidate.bundle.sha256,
                "audit": candidate.audit.model_dump(mode="json"),
                "tightest_limit": {"unaided": unaided, "reviewed": reviewed},
            }
        )
        return
    stdout.print(f"Registered {score_text.model_name(manifest)}, version {number}.")
    stdout.print(f"On {scores.specimens} held-out seeds: {score_text.scores_line(scores)}.")
    if manifest.same_lot:
        stdout.print(
            "These scores are same-lot and optimistic: there are too few lots to hold out."
        )
    limits = ["none" if each is None else percent(each) for each in (unaided, reviewed)]
    stdout.print(
        f"Tightest lot limit: {limits[0]} unaided, {limits[1]} with flagged seeds reviewed."
    )
    for caveat in manifest.caveats:
        stdout.print(caveat)
    score_text.print_flags(candidate.audit)
    if out:
        stdout.print(f"Wrote {out}.")
    stdout.print(f"Next: herbx model approve {shlex.quote(manifest.name)} {number}")
