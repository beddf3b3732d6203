"""Which bundles have been recalled, for readers that need no key and nothing else of a release."""

import json

from sqlalchemy import Connection, select

from herbx_store.schema.releases import release_files


def recalled_bundles(connection: Connection) -> set[str]:
    """Their hashes."""
    targets = connection.scalar(select(release_files.c.content).filter_by(name="targets.json"))
    return set(json.loads(targets)["signed"]["recalled"]) if targets else set()
