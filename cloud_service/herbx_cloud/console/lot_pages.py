"""Finding lots, their reports, and how each supplier has fared."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response, UploadFile
from pydantic import BaseModel

from herbx_base.errors import RefusedError
from herbx_base.translation import Language
from herbx_base.web.answers import language_of
from herbx_cloud.console.access import Operator, TheCloud, Viewer
from herbx_cloud.console.paging import Pager
from herbx_cloud.console.rendering import page
from herbx_cloud.console.revisions import Seen
from herbx_cloud.lots import feed, search, suppliers
from herbx_cloud.lots.other_tests import OtherTests
from herbx_cloud.lots.reading import checked_lot
from herbx_cloud.lots.report import report, tray_records
from herbx_cloud.lots.sheet import spreadsheet
from herbx_cloud.lots.standing import is_recalled, standing_of
from herbx_lots import step_wording, wording
from herbx_lots.history import TamperedError
from herbx_lots.report import MEDIA_TYPES, Format, seal
from herbx_lots.tally import seeds_of
from herbx_protocol.lots import ACCEPTED
from herbx_protocol.message import Name

router = APIRouter(tags=["Lots"])
Wanted = Annotated[search.Search, Query()]
LotId = Annotated[str, Path(pattern="^[0-9a-f]{32}$")]

_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Shown(search.Search, frozen=True):
    suppliers: str = ""
    """The chart's page."""


class SupplierMerge(BaseModel):
    name: Name
    target: Name
    """The supplier that `name` counts as from now on."""


@router.get("/lots", include_in_schema=False)
def lots_page(
    request: Request, _me: Viewer, wanted: Annotated[Shown, Query()], cloud: TheCloud
) -> Response:
    charted = search.by_supplier(cloud.store, wanted) if wanted.page == 1 else []
    last = max((month for each in charted for month in each.months), default=date.max)
    numbers = (divmod(last.year * 12 + last.month - back, 12) for back in range(12, 0, -1))
    return page(
        request,
        "lots.html",
        wanted=wanted,
        words=wording,
        asked=wanted.model_dump(exclude_defaults=True, exclude={"page", "suppliers"}),
        found=search.search(cloud.store, wanted),
        pager=Pager(request, size=search.PAGE),
        sites=search.sites(cloud.store),
        suppliers=charted,
        supplier_pager=Pager(request, "suppliers", size=6),
        merges=suppliers.merges(cloud.store),
        recalled=cloud.registry.recalled(),
        months=[date(year, month + 1, 1) for year, month in numbers],
    )


@router.get("/lots/verify", include_in_schema=False)
def verify_page(request: Request, _me: Viewer) -> Response:
    return page(request, "verify.html", refusal=None, verified=None)


@router.post("/lots/verify", include_in_schema=False)
def verify_report(request: Request, _me: Viewer, file: UploadFile, cloud: TheCloud) -> Response:
    trust = cloud.authority.trust
    try:
        verified = seal.verify(file.file.read(), trust)
        standing = standing_of(cloud.store, verified, trust)
    except RefusedError as error:
        return page(request, "verify.html", 400, refusal=error, verified=None)
    return page(request, "verify.html", refusal=None, verified=verified, standing=standing)


@router.get("/lots/{lot_id}", include_in_schema=False)
def lot_page(request: Request, _me: Viewer, lot_id: LotId, cloud: TheCloud) -> Response:
    lot, marked, missing = checked_lot(cloud.store, lot_id, cloud.authority.trust), [], None
    stored = lot.stored
    try:
        voided = {tray.id for tray in stored.record.trays if tray.voided}
        seeds = seeds_of(stored.record, tray_records(cloud.store, lot))
        marked = [e for e in seeds if (e.pending or e.finding) and e.tray.id not in voided]
    except TamperedError:
        raise
    except RefusedError as error:
        missing = error
    sha256 = stored.record.model.sha256
    version = cloud.registry.by_hash([sha256]).get(sha256)
    others = OtherTests(cloud.store, stored.record.reference, cloud.authority.trust)
    outcome = stored.record.decision.outcome
    return page(
        request,
        "lot.html",
        retest=outcome not in ("fail", "void") and others.replacing(stored.record),
        fail=outcome in ACCEPTED and others.unanswered_fail(stored.record),
        recalled=is_recalled(cloud.store, sha256),
        held=cloud.registry.held(),
        stored=stored,
        found=lot.found,
        lines=step_wording.lines,
        marked=marked,
        pager=Pager(request, size=48),
        missing=missing,
        version=version,
        words=wording,
    )


@router.get("/api/lots")
def search_lots(_me: Viewer, wanted: Wanted, cloud: TheCloud) -> search.Found:
    """The lots that match, newest first, 50 to a page."""
    return search.search(cloud.store, wanted)


@router.get("/api/lots/changes")
def lot_changes(
    _me: Viewer,
    cloud: TheCloud,
    cursor: Annotated[str, Query(pattern=feed.CURSOR)] = feed.START,
    limit: Annotated[int, Query(ge=1, le=feed.MOST)] = 200,
) -> feed.Changes:
    """Every change to every lot, oldest first. Send the last answer's `cursor` for what follows."""
    return feed.read(cloud.store, cursor, limit)


@router.get("/api/lots.csv", response_class=Response)
def export(_me: Viewer, wanted: Wanted, cloud: TheCloud) -> Response:
    """Every lot that matches, for a spreadsheet."""
    sheet = spreadsheet(cloud.store, wanted, cloud.registry.recalled())
    saved = {"Content-Disposition": 'attachment; filename="lots.csv"'}
    return Response(sheet, 200, saved, MEDIA_TYPES["csv"])


@router.post("/api/suppliers/merges")
def merge_suppliers(
    me: Operator, said: SupplierMerge, cloud: TheCloud, seen: Seen
) -> dict[str, int | None]:
    """Count two suppliers as one. `merge` is null if they were so already."""
    with seen(lambda: suppliers.merges(cloud.store)):
        return {"merge": suppliers.merge(cloud.store, said.name, said.target, me.name)}


@router.post("/api/suppliers/merges/{number}/undo")
def unmerge_suppliers(
    me: Operator, number: Annotated[int, Path(ge=1, lt=2**31)], cloud: TheCloud
) -> dict[str, int]:
    """Part two merged suppliers again."""
    suppliers.unmerge(cloud.store, number, me.name)
    return {"merge": number}


@router.get("/api/lots/{lot_id}/report.{form}", response_class=Response)
def download_report(
    request: Request,
    _me: Viewer,
    lot_id: LotId,
    form: Format,
    cloud: TheCloud,
    language: Language | None = None,
) -> Response:
    """A lot's report: `html` in your language or in `language`, `json`, or `csv` by piece."""
    language = language or language_of(request)
    made = report(cloud, lot_id, pictures=form == "html", language=language)
    headers = {
        "Content-Security-Policy": _REPORT_POLICY,
        "Content-Disposition": f'inline; filename="lot-{lot_id[:8]}.{form}"',
    }
    return Response(made.render(form, language), 200, headers, MEDIA_TYPES[form])
