"""`herbx locate`: where the specimens are, with no model."""

from pathlib import Path
from typing import Annotated

import typer

from herbx.terminal import JsonFlag, print_json, stderr, stdout
from herbx_protocol.errors import RefusedError


def locate(
    paths: Annotated[list[Path], typer.Argument(metavar="PHOTO_OR_DIR...")],
    as_json: JsonFlag = False,
    rembg: Annotated[bool, typer.Option("--rembg", help="Locate with rembg's u2net.")] = False,
) -> None:
    """Find the seeds in photos."""
    from herbx_vision.locate import locate as locate_built_in
    from herbx_vision.photos import find_photos, read_photo
    from herbx_vision.rembg_locator import locate_with_rembg

    photos = find_photos(paths)
    if not photos:
        raise RefusedError(f"no photos in {', '.join(map(str, paths))}")
    locator = locate_with_rembg if rembg else locate_built_in
    failed = False
    for photo in photos:
        name = str(photo)
        try:
            frame_rgb = read_photo(photo)
        except RefusedError as error:
            failed = True
            stderr.print(f"herbx: {error}")
            if as_json:
                print_json({"photo": name, "error": str(error)})
            continue
        specimens = locator(frame_rgb)
        if as_json:
            height, width = frame_rgb.shape[:2]
            boxes = [{"box": specimen.box} for specimen in specimens]
            print_json({"photo": name, "width": width, "height": height, "specimens": boxes})
        else:
            doubts = [specimen.doubt for specimen in specimens if specimen.doubt]
            notes = "".join(f", {doubts.count(doubt)} {doubt}" for doubt in sorted(set(doubts)))
            stdout.print(f"{name}: {len(specimens)} found{notes}")
    if failed:
        raise typer.Exit(1)
