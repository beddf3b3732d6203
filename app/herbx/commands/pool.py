"""`herbx pool`: the labelled seeds that a model learns from."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from herbx.releasing import actor
from herbx.terminal import JsonFlag, home, print_json, print_table, progress_bars, stderr, stdout
from herbx_protocol.errors import RefusedError

if TYPE_CHECKING:
    from herbx_cloud.pool.listing import LotRow, SpecimenRow
    from herbx_cloud.pool.pools import Pool
    from herbx_store.store import Store

app = typer.Typer(help="Import, label and export the seeds to train on.", no_args_is_help=True)

NameOption = Annotated[str | None, typer.Option(help="The model, if there are several.")]
ByOption = Annotated[str | None, typer.Option(help="Who says so. By default, your login name.")]
NoteOption = Annotated[str | None, typer.Option(help="Why, such as a lab report's number.")]
SyntheticFlag = Annotated[bool, typer.Option("--synthetic", help="The seeds are rendered.")]

_TABLE_ROWS = 100


@app.command("import")
def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    authentic: Annotated[str | None, typer.Option(help="The genuine class.")] = None,
    name: Annotated[str | None, typer.Option(help="By default, the authentic class.")] = None,
    synthetic: SyntheticFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Add the photos in DIR/CLASS/[LOT/] to a model's pool."""
    from herbx_cloud.pool.importing import import_folder

    with progress_bars() as report:
        done = import_folder(_store(), folder, authentic, name, synthetic, report)
    for warning in done.warnings():
        stderr.print(f"herbx: {warning}")
    _say(
        as_json,
        vars(done) | {"pool": done.pool.name, "synthetic": done.pool.synthetic},
        f"{_title(done.pool)}: added {done.new_seeds:,} seeds from {done.new_photos:,} photos;"
        f" {done.known_photos:,} photos were already there."
        + (f" The labels are batch {done.batch}." if done.batch else ""),
    )
    if done.unreadable:
        raise typer.Exit(1)


@app.command()
def create(
    classes: Annotated[list[str], typer.Argument(metavar="CLASS...")],
    authentic: Annotated[str, typer.Option(help="The genuine class.")],
    name: Annotated[str | None, typer.Option(help="By default, the authentic class.")] = None,
    synthetic: SyntheticFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Start a pool without photos, or add a class to one."""
    from herbx_cloud.pool.pools import Pool

    pool = Pool.declare(_store(), classes, authentic, name, synthetic)
    result = {"pool": pool.name, "classes": pool.classes, "synthetic": pool.synthetic}
    _say(as_json, result, f"{_title(pool)} has the classes {', '.join(pool.classes)}.")


@app.command()
def status(
    name: NameOption = None,
    since: Annotated[str | None, typer.Option(help="Count labels new since this snapshot.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what training would use now, and what it would leave out."""
    from herbx_cloud.pool import freezing, listing

    pool = _pool(name)
    found = listing.status(pool)
    new = None if since is None else freezing.new_labels(pool, since)
    if as_json:
        print_json(found._asdict() | {"new_labels": new})
        return
    stdout.print(f"{_title(pool)}: {found.specimens:,} specimens; {pool.authentic} is authentic.")
    rows = ((label, *counts.values()) for label, counts in found.labelled.items())
    print_table(("class", "train", "test"), rows)
    if found.same_lot:
        stdout.print("Some test seeds are split off by photo: scores are same-lot and optimistic.")
    for reason, count in found.left_out.items():
        stdout.print(f"Left out, {reason}: {count:,}")
    for conflict in found.conflicts:
        stdout.print(f"Conflict: {conflict}")
    if new is not None:
        stdout.print(f"New since that snapshot: {new:,} labels")


@app.command()
def lots(name: NameOption = None, as_json: JsonFlag = False) -> None:
    """List the lots, with their splits and lab results."""
    from herbx_cloud.pool.listing import list_lots

    found = list_lots(_pool(name))
    if as_json:
        print_json([_as_json(lot) for lot in found])
    else:
        rows = ((*lot[:3], lot.specimens, lot.split, _said(lot)) for lot in found)
        print_table(("id", "lot", "site", "specimens", "split", "lab result"), rows)


@app.command()
def specimens(
    name: NameOption = None,
    lot: Annotated[str | None, typer.Option(help="Only this lot's.")] = None,
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Only those.")] = False,
    disputed: Annotated[bool, typer.Option("--disputed", help="Only those.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="A table shows 100 by default.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write a new sheet to fill in.")] = None,
    crops: Annotated[Path | None, typer.Option(help="Save their crops in this folder.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line for each.")] = False,
) -> None:
    """List specimens, or write them out for labelling."""
    from herbx_cloud.pool import export, listing, sheets

    pool = _pool(name)
    lot_id = lot and listing.LotIndex(pool).find(lot).id
    rows = (listing.disputed if disputed else listing.list_specimens)(pool, lot_id)
    rows = islice((row for row in rows if not unlabelled or row.state == "unlabelled"), limit)
    if crops:
        rows = export.saving_crops(pool, rows, crops)
    if csv:
        with csv.open("x", encoding="utf-8", newline="") as file:  # It may hold someone's work.
            sheets.write_sheet(rows, file)
    elif as_json:
        for row in rows:
            print_json(_as_json(row))
    else:
        shown = islice(rows, limit or _TABLE_ROWS)
        cells = ((row.id, row.lot, row.verdict, _label(row)) for row in shown)
        print_table(("specimen", "lot", "verdict", "label"), cells)
        if sum(1 for _ in (rows if crops else islice(rows, 1))):
            stdout.print("There are more: use --limit, --lot, --csv or --json.")


@app.command()
def label(
    label: Annotated[str, typer.Argument(help="A class, cannot-tell or not-a-seed.")],
    ids: Annotated[list[str], typer.Argument(metavar="SPECIMEN...")],
    name: NameOption = None,
    by: ByOption = None,
    note: NoteOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Label specimens."""
    from herbx_cloud.pool.labels import label_specimens

    _say_batch(as_json, label_specimens(_pool(name), ids, label, _author(by), note), len(set(ids)))


@app.command()
def label_lot(
    lot: Annotated[str, typer.Argument(help="Its reference or id.")],
    label: Annotated[str, typer.Argument(metavar="CLASS")],
    pure: Annotated[bool, typer.Option("--pure", help="Every seed is CLASS.")] = False,
    percent: Annotated[str | None, typer.Option(help="Only this much is: labels no seed.")] = None,
    name: NameOption = None,
    by: ByOption = None,
    note: NoteOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Record a lab's result for a lot."""
    from herbx_cloud.pool import labels, listing, sheets

    if pure == (percent is not None):
        raise RefusedError("give --pure if every seed is of that class, or else --percent")
    pool, share = _pool(name), sheets.parse_share("pure" if percent is None else percent)
    result = labels.lot_label(pool, listing.LotIndex(pool).find(lot).id, label, share)
    _say_batch(as_json, labels.record(pool, [result], _author(by), note), 1)


@app.command()
def import_labels(
    file: Annotated[Path, typer.Argument(metavar="FILE.csv")],
    name: NameOption = None,
    by: ByOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Take a sheet of specimen and label, or of lot, label and percent: all of it or none."""
    from herbx_cloud.pool.sheets import MAX_SHEET_BYTES, import_sheet

    with file.open("rb") as stream:
        content = stream.read(MAX_SHEET_BYTES + 1)
    _say_batch(as_json, *import_sheet(_pool(name), content, file.name, _author(by)))


@app.command()
def undo(
    batch: Annotated[int | None, typer.Argument(min=1, max=2**31 - 1)] = None,
    name: NameOption = None,
    by: ByOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Withdraw a batch of labels: by default, your last."""
    from herbx_cloud.pool import labels

    undone = labels.undo(_pool(name), _author(by), batch)
    _say(as_json, {"undone": undone}, f"Undid batch {undone}.")


@app.command()
def history(specimen: str, name: NameOption = None, as_json: JsonFlag = False) -> None:
    """Show every label of a specimen, its photo and its lot."""
    from herbx_cloud.pool import labels

    found = labels.history(_pool(name), specimen)
    rows = [entry._asdict() | {"at": entry.at.isoformat(timespec="seconds")} for entry in found]
    if as_json:
        print_json(rows)
    else:
        print_table(labels.Entry._fields, (list(row.values()) for row in rows))


@app.command()
def hold_out(
    lots: Annotated[list[str], typer.Argument(metavar="LOT...")],
    name: NameOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Keep lots for testing, for good. Do it before they are trained on."""
    from herbx_cloud.pool import freezing, listing

    pool = _pool(name)
    names = list(map(listing.LotIndex(pool).name_of, lots))
    freezing.hold_out(pool, names)
    _say(as_json, {"held_out": names}, f"Held out {', '.join(names)}.")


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
    from herbx_cloud.pool.export import export_pool

    count = export_pool(_pool(name), folder, split, site, snapshot)
    _say(as_json, {"exported": count}, f"Wrote {count:,} seeds to {folder}.")


@app.command()
def queue(
    count: Annotated[int, typer.Option(min=1, max=1000, help="How many.")] = 50,
    name: NameOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the seeds that the review queue offers next."""
    from herbx_cloud.review.queue import next_seeds

    seeds = next_seeds(_pool(name), count)
    if as_json:
        print_json([seed._asdict() for seed in seeds])
    else:
        print_table(("specimen", "why", "site", "model said"), (seed[:4] for seed in seeds))


@app.command()
def accuracy(name: NameOption = None, as_json: JsonFlag = False) -> None:
    """Estimate how often the stations are right, from the audit sample's blind labels."""
    from herbx_cloud.review.accuracy import field_accuracy

    found = field_accuracy(pool := _pool(name))
    lines = [
        f"{_title(pool)}: {found.labelled:,} of the {found.drawn:,} audit seeds of the last"
        f" {found.days} days have a label ({found.unresolved:,} without a class). Their days hold"
        f" {found.covered or 0:.0%} of the sample.",
        *(
            f"{key.replace('_', ' ')}: {rate.share:.1%} ({rate.low:.1%} to {rate.high:.1%})"
            for key, rate in found.overall
            if rate
        ),
    ]
    _say(as_json, found.model_dump(mode="json"), "\n".join(lines))


def _store() -> "Store":
    from herbx_cloud.cloud import Cloud

    return Cloud.open(home()).store


def _pool(name: str | None) -> "Pool":
    from herbx_cloud.pool.pools import Pool

    return Pool.open(_store(), name)


def _author(by: str | None) -> str:
    return actor() if by is None else by


def _title(pool: "Pool") -> str:
    return f"{pool.name} (synthetic)" if pool.synthetic else pool.name


def _label(row: "SpecimenRow") -> str:
    return f"disputed: {_said(row)}" if row.state == "disputed" else row.label or row.state


def _said(row: "LotRow | SpecimenRow") -> str:
    return "; ".join(
        f"{each.author}: {'' if each.share is None else f'{each.share * 100:g}% '}{each.label}"
        for each in row.opinions
    )


def _as_json(row: "LotRow | SpecimenRow") -> dict[str, Any]:
    fields = row._asdict() | {"opinions": [each._asdict() for each in row.opinions]}
    return {key: value for key, value in fields.items() if key != "place"}


def _say(as_json: bool, result: object, sentence: str) -> None:
    if as_json:
        print_json(result)
    else:
        stdout.print(sentence)


def _say_batch(as_json: bool, batch: int, count: int) -> None:
    sentence = f"Recorded {count:,} label{'s' * (count != 1)} as batch {batch}."
    _say(as_json, {"batch": batch, "labels": count}, sentence)
