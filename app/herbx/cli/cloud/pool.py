"""`herbx pool`: the labelled seeds that a model learns from."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from herbx.cli.cloud import labelling, pool_classes
from herbx.cli.cloud.opening import open_cloud
from herbx.cli.cloud.pool_options import NameOption, author, open_pool, say, title
from herbx.terminal.streams import (
    JsonFlag,
    error_json,
    print_json,
    print_table,
    progress_bars,
    stderr,
    stdout,
)
from herbx_base.translation import terminal_language

app = typer.Typer(help="Import, label and export the seeds to train on.", no_args_is_help=True)
app.add_typer(labelling.app)
app.add_typer(pool_classes.app)

SyntheticFlag = Annotated[bool, typer.Option("--synthetic", help="The seeds are rendered.")]
NewNameOption = Annotated[
    str | None, typer.Option(help="The model; by default, --authentic. Alone, it names a library.")
]
AuthenticOption = Annotated[str | None, typer.Option(help="The one class to claim.")]


@app.command("import")
def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    authentic: AuthenticOption = None,
    name: NewNameOption = None,
    synthetic: SyntheticFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Add the photos in DIR/CLASS/[LOT/] to a model's pool."""
    from herbx_cloud.labelling.pool.importing import import_folder

    with progress_bars() as report:
        done = import_folder(open_cloud(folder).store, folder, authentic, name, synthetic, report)
    for warning in done.warnings(terminal_language()):
        stderr.print(f"herbx: {warning}")
    result = vars(done) | {
        "pool": done.pool.name,
        "synthetic": done.pool.synthetic,
        "unreadable": list(map(str, done.unreadable)),
        "errors": list(map(error_json, done.unreadable)),
        "conflicts": list(map(str, done.conflicts)),
        "notes": list(map(str, done.notes)),
    }
    say(
        as_json,
        result,
        f"{title(done.pool)}: added {done.new_seeds:,} seeds from {done.new_photos:,} photos;"
        f" {done.known_photos:,} photos were already there."
        + (f" The labels are batch {done.batch}." if done.batch else ""),
    )
    if done.unreadable:
        raise typer.Exit(1)


@app.command()
def create(
    classes: Annotated[list[str], typer.Argument(metavar="CLASS...")],
    authentic: AuthenticOption = None,
    name: NewNameOption = None,
    synthetic: SyntheticFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Start a pool without photos."""
    from herbx_cloud.labelling.pool.pools import Pool

    pool = Pool.declare(open_cloud().store, classes, authentic, name, synthetic, author(None))
    result = {"pool": pool.name, "classes": pool.classes, "synthetic": pool.synthetic}
    say(as_json, result, f"{title(pool)} has the classes {', '.join(pool.classes)}.")


@app.command()
def status(
    name: NameOption = None,
    since: Annotated[str | None, typer.Option(help="Count labels new since this snapshot.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what training would use and leave out."""
    from herbx_cloud.labelling.pool import freezing, listing
    from herbx_protocol.verdicts import MIN_RATED

    pool = open_pool(name)
    found = listing.status(pool)
    new = None if since is None else freezing.new_labels(pool, since)
    if as_json:
        print_json(
            found._asdict() | {"conflicts": list(map(str, found.conflicts)), "new_labels": new}
        )
        return
    claims = f"{pool.authentic} is authentic" if pool.authentic else "every class can be claimed"
    stdout.print(f"{title(pool)}: {found.specimens:,} specimens; {claims}.")
    rows = ((label, *counts.values()) for label, counts in found.labelled.items())
    print_table(("class", "train", "test"), rows)
    for heading, names in (
        ("Nothing to train on", found.untrained),
        (f"Small, with fewer than {MIN_RATED} pieces and so no error rate", found.small),
        ("Dropped", found.dropped),
        ("Former names", [f"{old} (now {new})" for old, new in found.former_names.items()]),
    ):
        if names:
            stdout.print(f"{heading}: {', '.join(names)}")
    if found.same_lot:
        stdout.print("Some test seeds are split off by photo: scores are same-lot and optimistic.")
    for reason, count in found.left_out.items():
        stdout.print(f"Left out, {reason}: {count:,}")
    for conflict in found.conflicts:
        stdout.print(f"Conflict: {conflict}")
    if new is not None:
        stdout.print(f"New since that snapshot: {new:,} labels")


@app.command()
def hold_out(
    lots: Annotated[list[str], typer.Argument(metavar="LOT...")],
    name: NameOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Keep lots for testing, for good. Do it before they are trained on."""
    from herbx_cloud.labelling.pool import freezing, listing

    pool = open_pool(name)
    names = list(map(listing.LotIndex(pool).name_of, lots))
    freezing.hold_out(pool, names)
    say(as_json, {"held_out": names}, f"Held out {', '.join(names)}.")


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    name: NameOption = None,
    split: Annotated[Literal["train", "test"] | None, typer.Option(help="Only this side.")] = None,
    site: Annotated[str | None, typer.Option(help="Only this site's seeds.")] = None,
    snapshot: Annotated[str | None, typer.Option(help="The snapshot with this hash.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the labelled seeds as DIR/CLASS/[LOT/]crop.jpg."""
    from herbx_cloud.labelling.pool.export import export_pool

    count = export_pool(open_pool(name), folder, split, site, snapshot)
    say(as_json, {"exported": count}, f"Wrote {count:,} seeds to {folder}.")
