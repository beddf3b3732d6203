"""A recipe is data: everything that training needs to be one method or another.

One with an `[encoder]` table makes a library. Any other fine-tunes a whole network for one herb.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationError, model_validator

from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_base.settings_file import Section, read_toml
from herbx_base.validation import describe
from herbx_protocol.manifest import Channels
from herbx_protocol.message import Name

RECIPES = Path(__file__).parent / "recipes"

Share = Annotated[float, Field(ge=0, le=1)]
PoolName = Literal["mean", "grid", "max", "flatten"]
_Self = TypeVar("_Self", bound="Recipe")
_Width = Annotated[int, Field(ge=1, le=16_384)]
_Count = Annotated[int, Field(ge=1, le=10_000_000)]


class InputRecipe(Section):
    crop: Literal["own-extent", "window", "upsized", "downsized", "triple"] = "own-extent"
    """How a seed is framed. Only `window` lets the network see its size."""
    size_px: int = Field(ge=32, le=1024)
    """The side of the network's square input."""
    window_px: _Width = 512
    """Pixels of the photo that a `window`, `upsized` or `downsized` crop covers."""
    channels: Channels = "rgb"
    """`rgb-ge` adds grey and Canny edges to the colours."""
    min_area_px: int = Field(default=0, ge=0)
    """Seeds with a smaller box are not trained on."""


class NetworkRecipe(Section):
    backbone: str
    """`five-block`, `basic-cnn`, a timm model's name, or `local-dir:FOLDER` holding one."""
    width: float = Field(default=1, gt=0, le=4)
    """Scales the channels of `five-block` and `basic-cnn`."""
    strides: tuple[_Width, ...] = ()
    """If set, a timm backbone's maps at these strides are merged into one at the finest."""
    merged_channels: _Width = 256
    """The channels of that merged map."""
    standardise: bool = False
    """Bring every seed to one contrast, instead of scaling all pixels alike."""
    frozen: tuple[str, ...] = ()
    """Layers of a timm backbone that keep their pretrained weights."""
    pool: PoolName = "mean"
    """From the feature map to a vector. `grid` averages to 4 × 4 cells."""
    hidden: tuple[_Width, ...] = Field(default=(), max_length=8)
    """The width of each dense layer before the last."""
    dropout: tuple[Annotated[float, Field(ge=0, lt=1)], ...] = ()
    """One rate for each hidden layer."""

    @model_validator(mode="after")
    def _check_layers(self) -> "NetworkRecipe":
        if len(self.dropout) != len(self.hidden):
            raise ValueError(phrase("recipe-dropout-rates", count=len(self.hidden)))
        return self


class LossRecipe(Section):
    kind: Literal["cross-entropy", "focal", "class-balanced", "label-smoothing"]
    """Each reads only its own keys of this table."""
    gamma: NonNegativeFloat = 2
    """How strongly focal loss discounts easy seeds."""
    alpha: Share | dict[str, PositiveFloat] | None = None
    """Focal loss's weight on the counterfeit classes (the authentic has 1 − α), or one by class."""
    beta: float = Field(default=0.9999, ge=0, lt=1)
    """Class-balanced loss weighs a class of n seeds by (1 − β) / (1 − βⁿ)."""
    smoothing: float = Field(default=0.1, ge=0, lt=1)
    """The share of each label that label smoothing spreads over all classes."""

    @model_validator(mode="after")
    def _check_alpha(self) -> "LossRecipe":
        if self.alpha in (0, 1):
            raise ValueError(phrase("recipe-alpha-extreme", alpha=self.alpha))
        return self


class ScheduleRecipe(Section):
    optimiser: Literal["adam", "adamw"] = "adam"
    """`adamw` decays the weights apart from the gradient."""
    learning_rate: PositiveFloat
    """At its peak."""
    weight_decay: NonNegativeFloat = 0
    """As torch's optimiser of that name takes it."""
    decay: Literal["none", "cosine"] = "none"
    """How the learning rate falls after the warm-up."""
    warmup: float = Field(default=0, ge=0, lt=1)
    """The share of the steps over which the learning rate rises."""
    epochs: int = Field(ge=1, le=100_000)
    """Passes over the training seeds."""
    taper_above: _Count | None = None
    """With more seeds than this, the steps grow only as the root of their number."""
    min_steps: _Count = 1
    """A small set gets more epochs, to reach this many steps."""
    max_steps: _Count | None = None
    """Stop here, whatever `epochs` and `min_steps` say."""
    batch: int = Field(ge=2, le=4096)
    """Seeds in a step."""
    balanced: bool = False
    """Draw classes equally often, and lift small sites."""
    checkpoint: Literal["last", "best"] = "last"
    """`best` keeps the epoch with the highest accuracy on the calibration seeds."""
    settle_norms: bool = False
    """Measure the batch norms' statistics afresh at the end: a running mean lags the weights."""


class AugmentationRecipe(Section):
    half_turns: bool = False
    """Add a copy of every training seed, turned by 180°."""
    scale_jitter: float = Field(default=0, ge=0, lt=1)
    """Scale each seed at random, by up to this share either way."""
    field: bool = False
    """Show each seed at any angle, on any tray, through any camera and an imperfect mask."""


class NoveltyRecipe(Section):
    backbone: str
    """A pretrained timm model, kept frozen, in whose features strangers are told from seeds."""
    views: int = Field(default=2400, ge=100, le=100_000)
    """How many augmented training seeds describe what is familiar."""


class EncoderRecipe(Section):
    backbone: str
    """A pretrained MobileNetV3 or EfficientNet of timm's, which is kept frozen up to stride 16."""
    views: int = Field(default=4, ge=2, le=32)
    """How often a training piece is encoded: as it lay, turned, and through other cameras."""
    shrinkage: PositiveFloat = 0.5
    """How far the head distrusts the correlations between features that it sees."""


class Recipe(Section):
    name: Name
    """Always the file's name, without `.toml`."""
    description: str = ""
    """Shown in a study's report."""
    input: InputRecipe
    """What the network is shown."""
    loss: LossRecipe
    """What training minimises."""

    @classmethod
    def load(cls, name_or_path: str) -> "AnyRecipe":
        """A built-in recipe by name, or a TOML file, which may name a built-in as its `base`."""
        path = find_toml(name_or_path, RECIPES, "recipe")
        fields = _read(path) | {"name": path.stem}
        return (LibraryRecipe if "encoder" in fields else FineTuning)._validate(fields, str(path))

    def changed(self: _Self, changes: dict[str, Any]) -> _Self:
        """A copy with some keys replaced, as in `{"schedule": {"epochs": 5}}`."""
        return self._validate(_merge(self.model_dump(), changes), self.name)

    def parameters(self) -> dict[str, object]:
        """Every setting under a dotted name."""
        tables = {key: each for key, each in self.model_dump().items() if isinstance(each, dict)}
        return {f"{table}.{key}": each for table in tables for key, each in tables[table].items()}

    @classmethod
    def _validate(cls: type[_Self], fields: dict[str, Any], source: str) -> _Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            causes = describe(error.errors())
            raise RefusedError("recipe-invalid", recipe=source, causes=causes) from error


class FineTuning(Recipe):
    network: NetworkRecipe
    """A backbone, a pool and dense layers."""
    schedule: ScheduleRecipe
    """The optimiser, and for how long it runs."""
    augmentation: AugmentationRecipe = AugmentationRecipe()
    """How training seeds are varied."""
    novelty: NoveltyRecipe | None = None
    """Without this table no stranger is spotted, and the bundle says so."""

    @model_validator(mode="after")
    def _check_novelty(self) -> "FineTuning":
        if self.novelty and self.input.channels != "rgb":
            raise ValueError(
                phrase("recipe-needs-rgb", table="novelty", channels=self.input.channels)
            )
        return self


class LibraryRecipe(Recipe):
    encoder: EncoderRecipe
    """The frozen network whose features the head and the references are learned on."""

    @model_validator(mode="after")
    def _check_input(self) -> "LibraryRecipe":
        if self.input.channels != "rgb":
            raise ValueError(
                phrase("recipe-needs-rgb", table="encoder", channels=self.input.channels)
            )
        if self.input.size_px % 16:
            raise ValueError(phrase("recipe-size-uneven", size_px=self.input.size_px))
        return self


AnyRecipe = FineTuning | LibraryRecipe


def recipe_names() -> list[str]:
    return _names(RECIPES)


def is_file_name(name_or_path: str) -> bool:
    return name_or_path.lower().endswith(".toml")


def find_toml(name_or_path: str, built_in: Path, kind: Literal["recipe", "preset"]) -> Path:
    """A user's file, or the one of that name in the folder `built_in`."""
    if is_file_name(name_or_path):
        if not (path := Path(name_or_path)).is_file():
            raise RefusedError(
                "recipe-file-missing" if kind == "recipe" else "preset-file-missing",
                path=path.absolute(),
            )
        return path
    if name_or_path not in (names := _names(built_in)):
        raise RefusedError(
            "recipe-unknown" if kind == "recipe" else "preset-unknown",
            name=name_or_path,
            names=names,
        )
    return built_in / f"{name_or_path}.toml"


def _names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml"))


def _read(path: Path) -> dict[str, Any]:
    fields = read_toml(path)
    if (base := fields.pop("base", None)) is None:
        return fields
    if base not in (names := recipe_names()):
        raise RefusedError("recipe-base-unknown", recipe=path, base=base, names=names)
    inherited = _read(RECIPES / f"{base}.toml")
    common = Recipe.model_fields.keys()
    # Such tables mean nothing to a library, so they ask for the fine-tuned recipe of its kind.
    if "encoder" in inherited and fields.keys() & (FineTuning.model_fields.keys() - common):
        inherited = _read(RECIPES / "fine-tuned.toml") | {"loss": inherited["loss"]}
    return _merge(inherited, {"description": f"Based on {base}."} | fields)


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = base[key] | value if both_tables else value
    return merged
