"""Photo files through a model, several at once, for the command line and the Python API."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from herbx_base.errors import RefusedError

if TYPE_CHECKING:
    from herbx_lots.report import Report
    from herbx_protocol.lots import LotDetails
    from herbx_vision.arrays import Pixels
    from herbx_vision.model.inference import Inspection, Model

    Inspected = tuple[Path, tuple[Pixels, Inspection] | RefusedError]


def photos_in(paths: Sequence[Path]) -> list[Path]:
    from herbx_vision.photo.files import find_photos

    if not paths:
        raise RefusedError("photos-not-given")
    if not (photos := find_photos(paths)):
        raise RefusedError("photos-not-found", paths=list(paths))
    return photos


def inspect_files(
    model: "Model", photos: Sequence[Path], rembg: bool = False
) -> "Iterator[Inspected]":
    """Each photo in order, with its frame and verdicts, or with a refusal that names it."""
    from herbx_base.threads import in_threads
    from herbx_vision.locate.rembg_locator import locate_with_rembg
    from herbx_vision.photo.reading import read_photo

    def inspect(path: Path) -> "tuple[Pixels, Inspection]":
        frame_rgb = read_photo(path)
        try:
            specimens = locate_with_rembg(frame_rgb) if rembg else None
            return frame_rgb, model.inspect(frame_rgb, specimens)
        except RefusedError as error:
            raise error.about(path) from error

    return in_threads(inspect, photos)


def judge_as_lot(model: "Model", details: "LotDetails", photos: "Iterable[Inspected]") -> "Report":
    """Raises the first refusal, since a lot must not pass for want of its worst tray."""
    from herbx_lots.photo_lot import PhotoLot

    lot = PhotoLot(details, model)
    for path, result in photos:
        if isinstance(result, RefusedError):
            raise result
        lot.add(str(path), *result)
    return lot.report()
