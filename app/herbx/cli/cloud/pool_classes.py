"""The part of `herbx pool` that adds, renames, merges and drops classes."""

from typing import TYPE_CHECKING, Annotated

import typer

from herbx.cli.cloud.pool_options import ByOption, NameOption, author, open_pool, say, title
from herbx.terminal.streams import JsonFlag, print_json, print_table
from herbx_base.phrases import local_time

if TYPE_CHECKING:
    from herbx_cloud.labelling.pool.class_names import Change, Kind

app = typer.Typer()

ClassArgument = Annotated[str, typer.Argument(metavar="CLASS")]

_DONE = {
    "add": "added {name}",
    "rename": "renamed {name} to {target}",
    "merge": "merged {name} into {target}",
    "drop": "dropped {name}",
}


@app.command()
def add_class(
    label: ClassArgument, name: NameOption = None, by: ByOption = None, as_json: JsonFlag = False
) -> None:
    """Add a class without photos, or bring back a dropped one."""
    _change("add", label, None, name, by, as_json)


@app.command()
def rename_class(
    label: ClassArgument,
    new: Annotated[str, typer.Argument(metavar="NEW")],
    name: NameOption = None,
    by: ByOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Give a class another name. The old one still leads to it."""
    _change("rename", label, new, name, by, as_json)


@app.command()
def merge_class(
    label: ClassArgument,
    into: Annotated[str, typer.Argument(metavar="INTO")],
    name: NameOption = None,
    by: ByOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Count the pieces of CLASS as pieces of INTO."""
    _change("merge", label, into, name, by, as_json)


@app.command()
def drop_class(
    label: ClassArgument, name: NameOption = None, by: ByOption = None, as_json: JsonFlag = False
) -> None:
    """Leave a class out of training. Its labels are kept."""
    _change("drop", label, None, name, by, as_json)


@app.command()
def class_changes(name: NameOption = None, as_json: JsonFlag = False) -> None:
    """List the changes to the classes, with their authors."""
    changes = open_pool(name).names.changes
    if as_json:
        print_json(list(map(_as_json, changes)))
    else:
        rows = ((c.id, _done(c), c.author, local_time(c.created_at), c.undone_by) for c in changes)
        print_table(("change", "what", "author", "at", "undone by"), rows)


@app.command()
def undo_class_change(
    number: Annotated[int, typer.Argument(min=1, max=2**31 - 1)],
    name: NameOption = None,
    by: ByOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Undo a change to the classes."""
    from herbx_cloud.labelling.pool.class_changes import undo_change

    change = undo_change(open_pool(name), number, author(by))
    sentence = f"Change {number}, which {_done(change)}, is undone."
    say(as_json, {"change": _as_json(change)}, sentence)


def _change(
    kind: "Kind", label: str, target: str | None, name: str | None, by: str | None, as_json: bool
) -> None:
    from herbx_cloud.labelling.pool.class_changes import change_class

    pool = open_pool(name)
    if (change := change_class(pool, kind, label, target, author(by))) is None:
        say(as_json, {"change": None}, f"{title(pool)}: that is so already, so nothing changed.")
        return
    lines = [f"{title(pool)}: {_done(change)}, as change {change.id}. The next training uses it."]
    if kind == "merge" and change.target == pool.authentic:
        lines.append(f"The pieces of {change.name} now count as authentic.")
    say(as_json, {"change": _as_json(change)}, "\n".join(lines))


def _done(change: "Change") -> str:
    return _DONE[change.kind].format(name=change.name, target=change.target)


def _as_json(change: "Change") -> dict[str, object]:
    return change._asdict() | {"created_at": change.created_at.isoformat(timespec="seconds")}
