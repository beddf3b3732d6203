"""`herbx evaluate` and `herbx audit`: a bundle against labelled photos, with no cloud."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from herbx.home import home
from herbx.terminal import score_text
from herbx.terminal.lot_text import ClaimOption
from herbx.terminal.streams import JsonFlag, error_json, print_json, progress_bars, stderr, stdout
from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_base.translation import terminal_language

if TYPE_CHECKING:
    from herbx_protocol.manifest import Scores
    from herbx_protocol.verdicts import ErrorCounts
    from herbx_vision.evaluate.audit import Audit
    from herbx_vision.evaluate.evaluation import Evaluation

Folder = Annotated[
    Path, typer.Argument(metavar="DIR", help="Labelled photos: DIR/CLASS/[LOT/]photo.")
]
ModelFile = Annotated[Path, typer.Option("--model", metavar="FILE.herbx", help="The bundle.")]


def evaluate(
    folder: Folder,
    model_file: ModelFile,
    claim: ClaimOption = None,
    mistakes_file: Annotated[
        Path | None,
        typer.Option(
            "--mistakes",
            metavar="FILE.html",
            help="Write pictures of the mistakes, and of the labels that are probably wrong.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a bundle on labelled photos. A library with no claim is scored for every class."""
    from herbx_base.durable import write_durably
    from herbx_vision.evaluate.mistakes import mistakes_page

    if mistakes_file and mistakes_file.suffix.lower() not in (".html", ".htm"):
        raise RefusedError("mistakes-not-html", about=mistakes_file)
    if mistakes_file and not mistakes_file.parent.is_dir():
        raise RefusedError(
            "report-folder-missing", folder=mistakes_file.parent, about=mistakes_file
        )
    with _evaluation(folder, model_file, claim) as evaluation:
        scores, by_claim, slips = evaluation.score()
    mistakes = [each.mistake for each in slips]
    if mistakes_file:
        title = phrase("mistakes-in-folder", model=evaluation.model.manifest.name, folder=folder)
        write_durably(mistakes_file, mistakes_page(title, mistakes, terminal_language()))
    listed = [
        {"photo": str(photo), "box": box}
        | {key: value for key, value in mistake._asdict().items() if key != "jpeg"}
        for photo, box, mistake in slips
    ]
    _print_heading(evaluation, scores, by_claim, as_json, mistakes=listed)
    if not as_json:
        stdout.print(f"{score_text.scores_line(scores).capitalize()}.")
        score_text.print_confusion(scores)
        score_text.print_claims(by_claim)
        score_text.print_mistakes(mistakes)
    _require_all_read(evaluation)


def audit(
    folder: Folder, model_file: ModelFile, claim: ClaimOption = None, as_json: JsonFlag = False
) -> None:
    """Find out whether a bundle leans on size, colour, the tray or another shortcut."""
    with _evaluation(folder, model_file, claim) as evaluation:
        findings, by_claim = evaluation.audit()
    _print_heading(evaluation, findings, by_claim, as_json)
    if not as_json:
        if by_claim:
            score_text.print_claims(by_claim)
        score_text.print_audit(findings)
    _require_all_read(evaluation)


@contextmanager
def _evaluation(folder: Path, model_file: Path, claim: str | None) -> Iterator["Evaluation"]:
    from herbx_vision.evaluate.evaluation import Evaluation
    from herbx_vision.evaluate.labelled_folders import LabelledFolder
    from herbx_vision.model.bundle import Bundle
    from herbx_vision.model.inference import Model

    photos = LabelledFolder.read(folder)
    model = Model.load(Bundle.open(model_file), home() / "cache")
    evaluation = Evaluation(model if claim is None else model.claiming(claim), photos)
    try:
        with progress_bars() as evaluation.report:
            yield evaluation
    finally:  # When nothing could be scored, these say why.
        for path in evaluation.seedless:
            stderr.print(f"Not scored: no whole seed was found in {path}")
        for error in evaluation.unreadable.values():
            stderr.print(f"Not scored: {error.phrase.line(terminal_language())}")


def _print_heading(
    evaluation: "Evaluation",
    result: "Scores | Audit",
    by_claim: "dict[str, ErrorCounts]",
    as_json: bool,
    **more_json: object,
) -> None:
    model, folder = evaluation.model, evaluation.folder
    for name, meant in evaluation.unknown_classes.items():
        hint = f" If you meant {meant}, rename the folder." if meant else ""
        stderr.print(f"The model knows no class {name}, so its pieces count as counterfeit.{hint}")
    if as_json:
        about = {"name": model.manifest.name, "synthetic": model.manifest.synthetic}
        refused = evaluation.unreadable
        print_json(
            result.model_dump(mode="json")
            | {"model": about | {"sha256": model.sha256}, "photos": len(folder.photos)}
            | {"seedless": evaluation.seedless, "unreadable": [*map(str, refused.values())]}
            | {"errors": [{"photo": str(path), **error_json(refused[path])} for path in refused]}
            | {"claim": model.claim}
            | {"by_claim": {name: each.model_dump() for name, each in by_claim.items()}}
            | more_json
        )
    else:
        seeds = f"{result.specimens} {'synthetic ' * folder.synthetic}seeds"
        stdout.print(f"{score_text.model_name(model.manifest)} on {seeds} in {folder.path}:")


def _require_all_read(evaluation: "Evaluation") -> None:
    if unread := len(evaluation.unreadable):
        raise RefusedError("photos-unreadable", count=unread, photos=len(evaluation.folder.photos))
