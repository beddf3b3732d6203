"""Photo files through a model, several at once, for the command line and the Python API."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from herbx_base.errors import RefusedError

if TYPE_CHECKING:
    from herbx_vision.arrays import Pixels
    from herbx_vision.model.inference import Inspection, Model

NOT_STATED = "not stated"


def photos_in(paths: Sequence[Path]) -> list[Path]:
    from herbx_vision.photo.files import find_photos

    if not (photos := find_photos(paths)):
        raise RefusedError(f"no photos in {', '.join(map(str, paths)) or 'an empty list'}")
    return photos


def inspect_files(
    model: "Model", photos: Sequence[Path], rembg: bool = False
) -> "Iterator[tuple[Path, tuple[Pixels, Inspection] | RefusedError]]":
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
            raise RefusedError(f"{path}: {error}") from error

    return in_threads(inspect, photos)
