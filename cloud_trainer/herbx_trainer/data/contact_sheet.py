"""What the network is about to be shown, and what was left out, to look over before training."""

import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from herbx_base.errors import RefusedError
from herbx_store.snapshots import Snapshot
from herbx_trainer.data.framing import preprocessing_for, too_large
from herbx_trainer.data.seeds import Seeds
from herbx_trainer.recipe import InputRecipe
from herbx_vision.model.inputs import to_input
from herbx_vision.photo.reading import read_photo

_COLUMNS, _MOST, _CELL_PX, _HEADING_PX = 12, 48, 96, 28


def contact_sheet(source: Snapshot, recipe: InputRecipe, seedless: Sequence[Path]) -> bytes:
    """A JPEG of some training crops of each class, the photos that gave none, and clipped seeds."""
    training = [each for each in source.examples if each.split == "train"]
    preprocessing = preprocessing_for(recipe, training).model_copy(update={"channels": "rgb"})
    groups = {
        f"Class {at + 1}, {name}": Seeds(source, [each for each in training if each.label == name])
        for at, name in enumerate(source.classes)
    }
    groups["Too large for the window"] = Seeds(
        source, [e for e in training if too_large(recipe, e)]
    )
    most = _MOST if len(source.classes) <= 8 else _COLUMNS
    sections = {
        f"{title}: {len(seeds)} {'synthetic ' * source.synthetic}seeds": [
            Image.fromarray(to_input(seeds.cutout(at), preprocessing)) for at in seeds.sample(most)
        ]
        for title, seeds in groups.items()
        if len(seeds)
    }
    if seedless:
        sections[f"No whole seed: {len(seedless)} photos"] = list(map(_preview, seedless[:_MOST]))

    heights = [_HEADING_PX + -(-len(each) // _COLUMNS) * _CELL_PX for each in sections.values()]
    sheet = Image.new("RGB", (_COLUMNS * _CELL_PX, sum(heights)), "white")
    top = 0
    for (title, pictures), height in zip(sections.items(), heights, strict=True):
        ImageDraw.Draw(sheet).text((4, top + 5), title, "black", font_size=16)
        for at, picture in enumerate(pictures):
            row, column = divmod(at, _COLUMNS)
            place = (column * _CELL_PX, top + _HEADING_PX + row * _CELL_PX)
            sheet.paste(ImageOps.pad(picture, (_CELL_PX - 2, _CELL_PX - 2)), place)
        top += height
    sheet.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return jpeg.getvalue()


def _preview(path: Path) -> Image.Image:
    try:
        return ImageOps.contain(Image.fromarray(read_photo(path)), (_CELL_PX, _CELL_PX))
    except RefusedError:  # Moved since it was imported.
        return Image.new("RGB", (1, 1), "grey")
