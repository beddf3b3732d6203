"""A recipe's crop, worked out for the seeds at hand."""

from collections.abc import Sequence

from herbx_protocol.manifest import Preprocessing
from herbx_store.snapshots import Example
from herbx_trainer.recipe import InputRecipe
from herbx_vision.photo.cutouts import WINDOW_SCALE, window


def preprocessing_for(recipe: InputRecipe, examples: Sequence[Example]) -> Preprocessing:
    """Upsizing and downsizing scale every seed to the largest or the smallest of `examples`."""
    fill, window_px = 1.0, None
    match recipe.crop:
        case "window":
            window_px = recipe.window_px
        case "triple":
            fill = WINDOW_SCALE / 3
        case "upsized" | "downsized":
            pick = max if recipe.crop == "upsized" else min
            fill = min(pick(window(each.box).width for each in examples) / recipe.window_px, 1)
    return Preprocessing(
        size_px=recipe.size_px,
        channels=recipe.channels,
        aligned=recipe.crop == "own-extent",
        fill=fill,
        window_px=window_px,
    )


def too_large(recipe: InputRecipe, example: Example) -> bool:
    """Whether the recipe's window cuts this seed's ends off."""
    return recipe.crop == "window" and max(example.box[2:]) > recipe.window_px


def too_small(recipe: InputRecipe, example: Example) -> bool:
    return example.box.width * example.box.height < recipe.min_area_px
