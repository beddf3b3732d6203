"""A study's design is data: which recipes, how many folds and random seeds, and which camera."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, ValidationError

from herbx_base.errors import RefusedError
from herbx_base.settings_file import Section, read_toml
from herbx_base.validation import describe
from herbx_store.snapshots import Example
from herbx_trainer.recipe import AnyRecipe, LibraryRecipe, Recipe, Share, find_toml, is_file_name
from herbx_vision.synthetic.camera import SimulatedCamera

PRESETS = Path(__file__).parent / "presets"

_REDUCED = PRESETS.with_name("reduced.toml")
_WINDOW_ROOM = 1.25
"""A reduced window over the longest seed: it still fits at 120% scale."""


class OtherCamera(Section):
    """The defaults are a cheap camera under a warm lamp."""

    white_balance: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1.08, 1.0, 0.88)
    """Gains on red, green and blue."""
    gamma: PositiveFloat = 1.2
    """Above 1 darkens the middle tones."""
    blur_px: float = Field(default=1.0, ge=0, le=20)
    """The Gaussian's sigma, in pixels of the photo."""
    noise: float = Field(default=4.0, ge=0, le=255)
    """The standard deviation, in levels of 255."""
    jpeg_quality: int = Field(default=70, ge=1, le=100)
    """Lower is blockier."""


class Preset(Section):
    description: str = ""
    """A note for whoever reads the file."""
    recipes: tuple[str, ...] = Field(min_length=1, max_length=100)
    """Built-in names, or `.toml` files relative to the preset's."""
    alphas: tuple[Share, ...] = Field(default=(), max_length=100)
    """If set, each recipe with focal loss runs once for every α."""
    folds: int = Field(default=1, ge=1, le=100)
    """1 holds out the fifth that `herbx train` would."""
    seeds: int = Field(default=1, ge=1, le=100)
    """How many random seeds each recipe runs with on each fold."""
    scales: tuple[Annotated[float, Field(ge=0.1, le=2)], ...] = Field(
        default=(0.6, 1.0, 1.2), max_length=20
    )
    """The simulated camera shoots at each of these. With none it is off."""
    camera: OtherCamera = OtherCamera()
    """The simulated camera."""

    @classmethod
    def load(cls, name_or_path: str, changes: dict[str, Any]) -> "Preset":
        """A built-in preset by name, or a TOML file, whose recipe files lie relative to it."""
        path = find_toml(name_or_path, PRESETS, "preset")
        try:
            preset = cls.model_validate(read_toml(path) | changes)
        except ValidationError as error:
            raise RefusedError(
                "study-preset-invalid", name=name_or_path, causes=describe(error.errors())
            ) from error
        if "recipes" in changes:
            return preset
        named = (str(path.parent / at) if is_file_name(at) else at for at in preset.recipes)
        return preset.model_copy(update={"recipes": tuple(named)})

    def load_recipes(self) -> list[AnyRecipe]:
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
            raise RefusedError("study-recipes-share-a-name", recipes=count, name=name)
        return recipes

    def cameras(self) -> list[SimulatedCamera]:
        return [
            SimulatedCamera(**dict(self.camera), scale=scale) for scale in sorted(set(self.scales))
        ]


def reduced(recipe: AnyRecipe, examples: Sequence[Example]) -> AnyRecipe:
    """A paper's recipe, cut down for a CPU. Any other is returned as it is.

    The black margin goes first, so that the few pixels left are spent on the seed.
    """
    if isinstance(recipe, LibraryRecipe):
        return recipe
    changes = read_toml(_REDUCED).get(recipe.network.backbone.partition(".")[0])
    if changes is None or recipe.input.crop == "own-extent":
        return recipe
    lengths = [max(each.box.width, each.box.height) for each in examples]
    if recipe.input.crop == "triple":  # In a window no larger than any seed, each fills the input.
        changes["input"] |= {"crop": "upsized", "window_px": min(lengths)}
    else:
        window_px = min(round(_WINDOW_ROOM * max(lengths)), recipe.input.window_px)
        changes["input"] |= {"window_px": window_px}
    return recipe.changed(changes)
