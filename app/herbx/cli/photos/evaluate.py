"""`herbx evaluate` and `herbx audit`: a bundle against labelled photos, with no cloud."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from herbx.home import home
from herbx.terminal import score_text
from herbx.terminal.streams import JsonFlag, error_json, print_json, progress_bars, stderr, stdout
from herbx_base.errors import RefusedError
from herbx_base.translation import terminal_language

if TYPE_CHECKING:
    from herbx_protocol.manifest import Scores
    from herbx_vision.evaluate.audit import Audit
    from herbx_vision.evaluate.evaluation import Evaluation

Folder = Annotated[
    Path, typer.Argument(metavar="DIR", help="Labelled photos: DIR/CLASS/[LOT/]photo.")
]
ModelFile = Annotated[Path, typer.Option("--model", metavar="FILE.herbx", help="The bundle.")]


def evaluate(folder: Folder, model_file: ModelFile, as_json: JsonFlag = False) -> None:
    """Score a bundle on labelled photos."""
    with _evaluation(folder, model_file) as evaluation:
        scores = evaluation.scores()
    _print_heading(evaluation, scores, as_json)
    if not as_json:
        stdout.print(f"{score_text.scores_line(scores).capitalize()}.")
        score_text.print_confusion(scores)
    _require_all_read(evaluation)


def audit(folder: Folder, model_file: ModelFile, as_json: JsonFlag = False) -> None:
    """Find out whether a bundle leans on size, colour, the tray or another shortcut."""
    with _evaluation(folder, model_file) as evaluation:
        findings = evaluation.audit()
    _print_heading(evaluation, findings, as_json)
    if not as_json:
        score_text.print_audit(findings)
    _require_all_read(evaluation)


@contextmanager
def _evaluation(folder: Path, model_file: Path) -> Iterator["Evaluation"]:
    from herbx_vision.evaluate.evaluation import Evaluation
    from herbx_vision.evaluate.labelled_folders import LabelledFolder
    from herbx_vision.model.bundle import Bundle
    from herbx_vision.model.inference import Model

    photos = LabelledFolder.read(folder)
    model = Model.load(Bundle.open(model_file), home() / "cache")
    evaluation = Evaluation(model, photos)
    try:
        with progress_bars() as evaluation.report:
            yield evaluation
    finally:  # When nothing could be scored, these say why.
        for path in evaluation.seedless:
            stderr.print(f"Not scored: no whole seed was found in {path}")
        for error in evaluation.unreadable.values():
            stderr.print(f"Not scored: {error.phrase.line(terminal_language())}")


def _print_heading(evaluation: "Evaluation", result: "Scores | Audit", as_json: bool) -> None:
    model, folder = evaluation.model, evaluation.folder
    for name in evaluation.unknown_classes:
        stderr.print(f"The model knows no class {name}, so its seeds count as counterfeit.")
    if as_json:
        about = {"name": model.manifest.name, "synthetic": model.manifest.synthetic}
        refused = evaluation.unreadable
        print_json(
            result.model_dump(mode="json")
            | {"model": about | {"sha256": model.sha256}, "photos": len(folder.photos)}
            | {"seedless": evaluation.seedless, "unreadable": [*map(str, refused.values())]}
            | {"errors": [{"photo": str(path), **error_json(refused[path])} for path in refused]}
        )
    else:
        seeds = f"{result.specimens} {'synthetic ' * folder.synthetic}seeds"
        stdout.print(f"{score_text.model_name(model.manifest)} on {seeds} in {folder.path}:")


def _require_all_read(evaluation: "Evaluation") -> None:
    if unread := len(evaluation.unreadable):
        raise RefusedError("photos-unreadable", count=unread, photos=len(evaluation.folder.photos))
