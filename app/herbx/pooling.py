"""What the `herbx pool` commands share: finding the pool, and saying what was done."""

from typing import TYPE_CHECKING, Annotated

import typer

from herbx.terminal import home, print_json, stdout

if TYPE_CHECKING:
    from herbx_cloud.pool.pools import Pool
    from herbx_store.store import Store

NameOption = Annotated[str | None, typer.Option(help="The model, if there are several.")]


def open_store() -> "Store":
    from herbx_cloud.cloud import Cloud

    return Cloud.open(home()).store


def open_pool(name: str | None) -> "Pool":
    from herbx_cloud.pool.pools import Pool

    return Pool.open(open_store(), name)


def title(pool: "Pool") -> str:
    return f"{pool.name} (synthetic)" if pool.synthetic else pool.name


def say(as_json: bool, result: object, sentence: str) -> None:
    if as_json:
        print_json(result)
    else:
        stdout.print(sentence)
