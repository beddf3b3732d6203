"""A study's design is data: which recipes, how many folds and random seeds, and which camera."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, ValidationError

from herbx_protocol.errors import RefusedError
from herbx_store.snapshots import Example
from herbx_trainer.recipe import Recipe, Share
from herbx_vision.settings_file import Section, describe, read_toml
from herbx_vision.synthetic.camera import Camera

_HERE = Path(__file__).parent
_WINDOW_ROOM = 1.25
"""A reduced window over the longest seed: it still fits at 120% scale."""


class OtherCamera(Section):
    """The fields of `Camera`. The defaults are a cheap camera under a warm lamp."""

    white_balance: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1.08, 1.0, 0.88)
    gamma: PositiveFloat = 1.2
    blur_px: float = Field(default=1.0, ge=0, le=20)
    noise: float = Field(default=4.0, ge=0)
    jpeg_quality: int = Field(default=70, ge=1, le=100)


class Preset(Section):
    description: str = ""
    recipes: tuple[str, ...] = Field(min_length=1)
    alphas: tuple[Share, ...] = ()
    """If set, each recipe with focal loss runs once for every α."""
    folds: int = Field(default=1, ge=1, le=100)
    """1 holds out the fifth that `herbx train` would."""
    seeds: int = Field(default=1, ge=1, le=100)
    scales: tuple[Annotated[float, Field(ge=0.1, le=2)], ...] = (0.6, 1.0, 1.2)
    camera: OtherCamera = OtherCamera()

    @classmethod
    def load(cls, name_or_path: str, changes: dict[str, Any]) -> "Preset":
        """A built-in preset by name, or a TOML file, whose recipe files lie relative to it."""
        built_in = {path.stem: path for path in sorted(_HERE.glob("presets/*.toml"))}
        path = (
            Path(name_or_path)
            if name_or_path.lower().endswith(".toml")
            else built_in.get(name_or_path)
        )
        if path is None:
            raise RefusedError(
                f"no preset {name_or_path!r}: give a .toml file or one of {list(built_in)}"
            )
        try:
            preset = cls.model_validate(read_toml(path) | changes)
        except ValidationError as error:
            raise RefusedError(f"preset {name_or_path}: {describe(error.errors())}") from error
        if "recipes" in changes:
            return preset
        named = (
            str(path.parent / at) if at.lower().endswith(".toml") else at for at in preset.recipes
        )
        return preset.model_copy(update={"recipes": tuple(named)})

    def load_recipes(self) -> list[Recipe]:
        recipes = []
        for recipe in map(Recipe.load, self.recipes):
            swept = [
                recipe.changed({"name": f"{recipe.name} α={alpha:g}", "loss": {"alpha": alpha}})
                for alpha in self.alphas
                if recipe.loss.kind == "focal"
            ]
            recipes += swept or [recipe]
        name, count = Counter(recipe.name for recipe in recipes).most_common(1)[0]
        if count > 1:
            raise RefusedError(f"{count} recipes are named {name!r}: drop or rename all but one")
        return recipes

    def cameras(self) -> list[Camera]:
        return [Camera(**dict(self.camera), scale=scale) for scale in sorted(set(self.scales))]


def reduced(recipe: Recipe, examples: Sequence[Example]) -> Recipe:
    """A paper's recipe, cut down for a CPU. Any other is returned as it is.

    The black margin goes first, so that the few pixels left are spent on the seed.
    """
    changes = read_toml(_HERE / "reduced.toml").get(recipe.network.backbone.partition(".")[0])
    if changes is None or recipe.input.crop == "own-extent":
        return recipe
    lengths = [max(each.box.width, each.box.height) for each in examples]
    if recipe.input.crop == "triple":  # In a window no larger than any seed, each fills the input.
        changes["input"] |= {"crop": "upsized", "window_px": min(lengths)}
    else:
        window_px = min(round(_WINDOW_ROOM * max(lengths)), recipe.input.window_px)
        changes["input"] |= {"window_px": window_px}
    return recipe.changed(changes)
