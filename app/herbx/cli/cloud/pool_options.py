"""What the `herbx pool` commands share: finding the pool, and saying what was done."""

from typing import TYPE_CHECKING, Annotated

import typer

from herbx.cli.cloud.opening import existing_cloud
from herbx.cli.cloud.operator import actor
from herbx.terminal.streams import marked, print_json, stdout

if TYPE_CHECKING:
    from herbx_cloud.labelling.pool.pools import Pool

NameOption = Annotated[str | None, typer.Option(help="The model, if there are several.")]
ByOption = Annotated[str | None, typer.Option(help="Who says so. By default, your login name.")]


def open_pool(name: str | None) -> "Pool":
    from herbx_cloud.labelling.pool.pools import Pool

    return Pool.open(existing_cloud().store, name)


def author(by: str | None) -> str:
    return actor() if by is None else by


def title(pool: "Pool") -> str:
    return marked(pool.name, pool.synthetic)


def say(as_json: bool, result: object, sentence: str) -> None:
    if as_json:
        print_json(result)
    else:
        stdout.print(sentence)
