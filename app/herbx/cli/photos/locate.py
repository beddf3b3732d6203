"""`herbx locate`: where the specimens are, with no model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from herbx.photo_files import photos_in
from herbx.terminal.streams import JsonFlag, error_json, print_error, print_json, stdout
from herbx_base.errors import RefusedError

if TYPE_CHECKING:
    from herbx_vision.photo.specimens import Specimen


def locate(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PHOTO_OR_DIR...", help="Photos, or folders of them.")
    ],
    as_json: JsonFlag = False,
    rembg: Annotated[bool, typer.Option("--rembg", help="Locate with rembg's u2net.")] = False,
) -> None:
    """Find the seeds in photos. It needs no model."""
    from herbx_base.threads import in_threads
    from herbx_vision.locate.locator import locate as locate_built_in
    from herbx_vision.locate.rembg_locator import locate_with_rembg
    from herbx_vision.photo.reading import read_photo

    photos = photos_in(paths)
    locator = locate_with_rembg if rembg else locate_built_in

    def look(photo: Path) -> tuple[int, int, "list[Specimen]"]:
        frame_rgb = read_photo(photo)
        return frame_rgb.shape[1], frame_rgb.shape[0], locator(frame_rgb)

    failed = False
    for photo, seen in in_threads(look, photos):
        name = str(photo)
        if isinstance(seen, RefusedError):
            failed = True
            print_error(seen)
            if as_json:
                print_json({"photo": name, **error_json(seen)})
            continue
        width, height, specimens = seen
        if as_json:
            boxes = [{"box": specimen.box} for specimen in specimens]
            print_json({"photo": name, "width": width, "height": height, "specimens": boxes})
        else:
            doubts = [specimen.doubt for specimen in specimens if specimen.doubt]
            notes = "".join(f", {doubts.count(doubt)} {doubt}" for doubt in sorted(set(doubts)))
            stdout.print(f"{name}: {len(specimens)} found{notes}")
    if failed:
        raise typer.Exit(1)
