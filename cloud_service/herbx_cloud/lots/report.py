"""A lot's report, made again from what its station uploaded. It has no heatmaps."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image
from sqlalchemy import select

from herbx_base.errors import RefusedError, TooEarlyError
from herbx_base.phrases import phrase
from herbx_base.translation import Language
from herbx_cloud.lots.search import StoredLot
from herbx_lots.report import Report
from herbx_lots.report.evidence import Evidence, tray_picture
from herbx_protocol.lots import LotRecord
from herbx_protocol.trays import TrayRecord
from herbx_protocol.verdicts import Box, Prediction
from herbx_store.objects import MissingObjectError
from herbx_store.packs import Place, read_frame, read_places
from herbx_store.schema.base import now
from herbx_store.schema.records import crops, specimens, trays
from herbx_store.store import Store


def tray_records(store: Store, lot: LotRecord) -> list[TrayRecord]:
    """In the lot's order. Raises `RefusedError` unless they are the verdicts behind its result."""
    ids = [tray.id for tray in lot.trays]
    found: dict[str, list[Prediction]] = {tray_id: [] for tray_id in ids}
    with store.read() as connection:
        headers = {r.id: r for r in connection.execute(select(trays).where(trays.c.id.in_(ids)))}
        query = select(specimens).where(specimens.c.tray_id.in_(ids))
        for row in connection.execute(query.order_by("tray_id", "position")):
            box = Box(row.x, row.y, row.width, row.height)
            found[row.tray_id].append(Prediction(**row._mapping, box=box, label=row.predicted))
    if any(i not in headers or headers[i].specimen_count != len(found[i]) for i in ids):
        raise TooEarlyError("lot-trays-not-arrived")
    if any(header.model_sha256 != lot.model.sha256 for header in headers.values()):
        raise RefusedError("lot-judged-again-on-station")
    return [TrayRecord(**headers[i].record | {"specimens": found[i]}) for i in ids]


def report(
    store: Store, lot: StoredLot, *, pictures: bool, recalled: bool, language: Language = "en"
) -> Report:
    def evidence(record: TrayRecord) -> Evidence:
        query = select(*crops.c[Place._fields]).filter_by(tray_id=record.id).order_by("position")
        with store.read() as connection:
            places = list(map(Place._make, connection.execute(query)))
        if len(places) != len(record.specimens):
            raise TooEarlyError("lot-trays-not-arrived")
        picture, caption = _picture(store, record, language) if pictures else (b"", None)
        return Evidence(record, picture, read_places(store.objects, places), None, caption)

    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(evidence, tray_records(store, lot.record)))
    return Report(lot.record, found, f"{lot.site} ({lot.device_id})", now(), recalled=recalled)


def _picture(store: Store, tray: TrayRecord, language: Language) -> tuple[bytes, str | None]:
    """With no readable frame, plain grey and a caption: frames travel last, if at all."""
    try:
        frame = Image.open(io.BytesIO(read_frame(store, tray.id)), formats=["JPEG"])
        frame.draft("RGB", (900, 675))
        return tray_picture(np.asarray(frame.convert("RGB")), len(tray.specimens)), None
    except (MissingObjectError, OSError, Image.DecompressionBombError):
        grey = np.full((8, 8, 3), 230, np.uint8)
        return tray_picture(grey, 0), phrase("tray-photo-not-in-cloud").line(language)
