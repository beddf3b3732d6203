"""`herbx inspect`: verdicts on photo files, with no agent and no cloud."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from herbx.home import home
from herbx.photo_files import inspect_files, judge_as_lot, open_lot, photos_in
from herbx.terminal import lot_text
from herbx.terminal.small_objects import small_objects_text
from herbx.terminal.streams import (
    JsonFlag,
    error_json,
    percent,
    print_error,
    print_json,
    print_table,
    stderr,
    stdout,
)
from herbx_base.errors import RefusedError
from herbx_base.translation import terminal_language
from herbx_lots import NOT_STATED
from herbx_lots.typed_input import report_format, weights_of

if TYPE_CHECKING:
    from herbx.photo_files import Inspected
    from herbx_lots.report import Format, Report
    from herbx_vision.model.explain import View
    from herbx_vision.model.inference import Inspection, Model


def inspect(
    paths: Annotated[list[Path], typer.Argument(metavar="PHOTO_OR_DIR...")],
    model_file: Annotated[Path, typer.Option("--model", help="A .herbx bundle.")],
    claim: lot_text.ClaimOption = None,
    as_json: JsonFlag = False,
    report: Annotated[
        list[Path] | None,
        typer.Option(help="Judge the photos as one lot, into a .html, .json or .csv. Repeatable."),
    ] = None,
    limit: Annotated[
        str | None,
        typer.Option(
            help="The highest acceptable counterfeit share. The default is that of the herb's"
            " specification, which this may only tighten, or else 2%."
        ),
    ] = None,
    check: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Known pieces from the same camera, as DIR/CLASS/photo. A Pass needs them.",
        ),
    ] = None,
    sample_g: Annotated[float | None, typer.Option(help="The sample's mass, in grams.")] = None,
    picked_g: Annotated[
        float | None, typer.Option(help="The mass of what was picked out as not the herb.")
    ] = None,
    mass_limit: Annotated[
        str | None, typer.Option(help="The highest acceptable share by mass, such as 3%.")
    ] = None,
    lot: Annotated[str, typer.Option(help="The lot's reference, for the report.")] = NOT_STATED,
    supplier: Annotated[str, typer.Option(help="For the report.")] = NOT_STATED,
    inspector: Annotated[str, typer.Option(help="For the report.")] = NOT_STATED,
    explain: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each piece's heatmap beneath DIR.")
    ] = None,
    view: Annotated[
        list[str] | None,
        typer.Option(
            help="What --explain draws: grad-cam++ (the default), grad-cam, occlusion, lime, rgb,"
            " grey, edge, references (of a library) or all. Repeatable."
        ),
    ] = None,
    backend: Annotated[
        str, typer.Option(help="auto, tensorrt, onnxruntime-cuda or onnxruntime-cpu.")
    ] = "auto",
    rembg: Annotated[bool, typer.Option("--rembg", help="Locate with rembg's u2net.")] = False,
) -> None:
    """Find every piece in the photos, and judge whether it is the claimed herb."""
    from herbx_vision.model.bundle import Bundle
    from herbx_vision.model.inference import Model

    reports = {path: report_format(path) for path in report or ()}
    weights = weights_of(sample_g, picked_g, mass_limit)
    if (check or weights) and not reports:
        raise RefusedError("lot-options-need-report")
    photos = photos_in(paths)
    model = Model.load(Bundle.open(model_file), home() / "cache", backend).claiming(claim)
    manifest = model.manifest
    views = _views(view, explain, model)
    if manifest.synthetic:
        stderr.print(f"{manifest.name} is a synthetic model: it says nothing about a real herb")
    if manifest.claim(model.claim).screening:
        stderr.print(f"{model.claim} is for screening only: its error rates are not known")
    refusals: list[RefusedError] = []

    def show_each() -> "Iterator[Inspected]":
        for number, (path, result) in enumerate(inspect_files(model, photos, rembg), 1):
            if isinstance(result, RefusedError):
                refusals.append(result)
                if as_json:
                    print_json({"photo": str(path), **error_json(result)})
                if len(photos) > 1:
                    print_error(result)
            else:
                _print_photo(str(path), result[1], model, as_json)
                if explain:  # Numbered, because photos in different folders may share a name.
                    _write_views(explain / f"{number:03}-{path.stem[:60]}", views, result[1], model)
            yield path, result

    if reports:
        typed = {"reference": lot, "supplier": supplier, "inspector": inspector}
        opened = open_lot(model, limit, weights, check, rembg, **typed)
        _write_reports(judge_as_lot(opened, show_each()), reports, as_json)
    else:
        deque(show_each(), maxlen=0)
    if refusals and len(photos) == 1:
        raise refusals[0]
    if refusals:
        raise RefusedError(
            "lot-has-refused-photos" if reports else "photos-refused",
            count=len(refusals),
            photos=len(photos),
        )


def _write_reports(report: "Report", forms: "dict[Path, Format]", as_json: bool) -> None:
    from herbx_base.durable import write_durably

    for cause in report.left_out:
        stderr.print(f"Not counted: {cause}")
    for path, form in forms.items():
        write_durably(path, report.render(form, terminal_language()))
    if not as_json and (not report.refused or report.lot.decision.outcome == "fail"):
        lot_text.print_result(report.lot)
        if report.lot.decision.outcome == "no-finding" and not report.lot.screening:
            stdout.print("Give the check as --check DIR, with a folder for each class.")


def _views(wanted: list[str] | None, folder: Path | None, model: "Model") -> "list[View]":
    if not wanted:
        return ["grad-cam++"]
    from herbx_vision.model.explain import VIEWS, views_of

    if folder is None:
        raise RefusedError("view-needs-folder")
    if unknown := set(wanted) - {*VIEWS, "all"}:
        raise RefusedError("view-unknown", name=unknown.pop(), choices=(*VIEWS, "all"))
    if "references" in wanted and "references" not in views_of(model.manifest):
        raise RefusedError("view-needs-library", model=model.manifest.name)
    return [view for view in views_of(model.manifest) if view in wanted or "all" in wanted]


def _print_photo(photo: str, inspection: "Inspection", model: "Model", as_json: bool) -> None:
    from herbx_lots import wording

    predictions, outlines, manifest = inspection.predictions, inspection.outlines, model.manifest
    recognised = wording.recognised_in(predictions)
    delivered = wording.wrong_delivery(recognised, len(predictions))
    if as_json:
        print_json(
            {
                "photo": photo,
                "width": inspection.width,
                "height": inspection.height,
                "specimens": [prediction.model_dump(mode="json") for prediction in predictions],
                **outlines.printed([prediction.box for prediction in predictions]),
                "model": {
                    "name": manifest.name,
                    "sha256": model.sha256,
                    "synthetic": manifest.synthetic,
                },
                "backend": model.backend,
                "claim": model.claim,
                "screening": manifest.claim(model.claim).screening,
                "recognised": dict(recognised.most_common()),
                "wrong_delivery": delivered,
            },
            more=True,
        )
        return
    small = small_objects_text(outlines.small_count, len(predictions))
    stdout.print(f"{photo}: {lot_text.verdict_counts(predictions)}{small}")
    if delivered and (said := wording.recognised_as(recognised, len(predictions))):
        stdout.print(f"  {said.sentences('en')}")
    rows = [
        (f"  {n}", p.verdict, p.reason, p.label, percent(p.probabilities[p.label]), list(p.box))
        for n, p in enumerate(predictions, 1)
        if p.verdict != "authentic"
    ]
    if rows:
        print_table(("  Piece", "Verdict", "Reason", "Likeliest", "Probability", "Box"), rows)


def _write_views(
    folder: Path, views: "list[View]", inspection: "Inspection", model: "Model"
) -> None:
    from herbx_base.threads import across_cores
    from herbx_vision.model.explain import explain
    from herbx_vision.photo.pictures import encode_picture

    def write(index: int) -> None:
        for view in views:
            picture = explain(view, inspection.cutouts[index], inspection.heatmaps[index], model)
            (folder / f"{index + 1:03}-{view}.png").write_bytes(encode_picture(picture, ".png"))

    folder.mkdir(parents=True, exist_ok=True)
    across_cores(write, range(len(inspection.cutouts)))
