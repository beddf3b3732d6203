"""Tells the feed of each lot whose model was recalled after the lot's last change."""

from sqlalchemy import func, or_, select

from herbx_base.chunks import in_chunks
from herbx_cloud.ingest.lot_rows import lock
from herbx_cloud.lots import feed
from herbx_registry.signing.recalls import recalled_bundles
from herbx_store.schema.notices import lot_changes
from herbx_store.schema.records import lots
from herbx_store.store import Store


class RecalledLots:
    """A lot may be arriving while the recall commits, so later changes are looked at as well."""

    def __init__(self, store: Store) -> None:
        self._store, self._recalled, self._looked_to = store, set[str](), 0

    def step(self) -> None:
        position = lot_changes.c.position
        with self._store.snapshot() as connection:
            if (recalled := recalled_bundles(connection)) != self._recalled:
                self._recalled, self._looked_to = recalled, 0
            if not recalled:
                return
            last = connection.scalar(select(func.max(position))) or 0
            unseen = or_(position > self._looked_to, position.is_(None))
            changed = lots.c.id.in_(select(lot_changes.c.lot_id).where(unseen))
            query = select(lots.c.id).where(changed, lots.c.model_sha256.in_(recalled))
            lot_ids = connection.scalars(query).all()
        for some in in_chunks(lot_ids, 200):
            with self._store.write() as connection:
                lock(self._store, connection, some)
                feed.record_recalls(connection, some)
        self._looked_to = last
