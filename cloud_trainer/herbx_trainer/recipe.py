"""A recipe is data: everything that one training loop needs to be one method or another."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from herbx_protocol.errors import RefusedError
from herbx_protocol.manifest import Channels
from herbx_vision.settings_file import Section, describe, read_toml

RECIPES = Path(__file__).parent / "recipes"

Share = Annotated[float, Field(ge=0, le=1)]
PoolName = Literal["mean", "grid", "max", "flatten"]


class InputRecipe(Section):
    crop: Literal["own-extent", "window", "upsized", "downsized", "triple"] = "own-extent"
    size_px: int = Field(ge=32, le=1024)
    window_px: PositiveInt = 512
    """Pixels of the photo that a `window`, `upsized` or `downsized` crop covers."""
    channels: Channels = "rgb"
    min_area_px: int = Field(default=0, ge=0)
    """Seeds with a smaller box are not trained on."""


class NetworkRecipe(Section):
    backbone: str
    """`five-block`, `basic-cnn`, a timm model's name, or `local-dir:FOLDER` holding one."""
    width: PositiveFloat = 1
    """Scales the channels of `five-block` and `basic-cnn`."""
    strides: tuple[PositiveInt, ...] = ()
    """If set, the backbone's maps at these strides are merged into one at the finest."""
    standardise: bool = False
    """Bring every seed to one contrast, instead of scaling all pixels alike."""
    frozen: tuple[str, ...] = ()
    """Layers of a timm backbone that keep their pretrained weights."""
    merged_channels: PositiveInt = 256
    pool: PoolName = "mean"
    hidden: tuple[PositiveInt, ...] = ()
    dropout: tuple[Share, ...] = ()
    """One rate for each hidden layer."""

    @model_validator(mode="after")
    def _check_layers(self) -> "NetworkRecipe":
        if len(self.dropout) != len(self.hidden):
            raise ValueError(f"{len(self.hidden)} hidden layers need as many dropout rates")
        return self


class LossRecipe(Section):
    kind: Literal["cross-entropy", "focal", "class-balanced", "label-smoothing"]
    gamma: NonNegativeFloat = 2
    alpha: Share | dict[str, PositiveFloat] | None = None
    """Focal loss's weight on the counterfeit classes (the authentic has 1 − α), or one by class."""
    beta: float = Field(default=0.9999, ge=0, lt=1)
    smoothing: Share = 0.1


class ScheduleRecipe(Section):
    optimiser: Literal["adam", "adamw"] = "adam"
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0
    decay: Literal["none", "cosine"] = "none"
    warmup: float = Field(default=0, ge=0, lt=1)
    """The share of the steps over which the learning rate rises."""
    epochs: PositiveInt
    taper_above: PositiveInt | None = None
    """With more seeds than this, the steps grow only as the root of their number."""
    min_steps: PositiveInt = 1
    max_steps: PositiveInt | None = None
    batch: int = Field(ge=2)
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
    field: bool = False
    """Show each seed at any angle, on any tray, through any camera and an imperfect mask."""


class NoveltyRecipe(Section):
    backbone: str
    """A pretrained timm model, kept frozen, in whose features strangers are told from seeds."""
    views: int = Field(default=2400, ge=100)
    """How many augmented training seeds describe what is familiar."""


class Recipe(Section):
    name: str
    description: str = ""
    input: InputRecipe
    network: NetworkRecipe
    loss: LossRecipe
    schedule: ScheduleRecipe
    augmentation: AugmentationRecipe = AugmentationRecipe()
    novelty: NoveltyRecipe | None = None

    @model_validator(mode="after")
    def _check_novelty(self) -> "Recipe":
        if self.novelty and self.input.channels != "rgb":
            raise ValueError(f"[novelty] needs rgb input, not {self.input.channels}")
        return self

    @classmethod
    def load(cls, name_or_path: str) -> "Recipe":
        """A built-in recipe by name, or a TOML file, which may name a built-in as its `base`."""
        path = (
            Path(name_or_path)
            if name_or_path.lower().endswith(".toml")
            else _built_in(name_or_path)
        )
        return cls._validate(_read(path) | {"name": path.stem}, str(path))

    def changed(self, changes: dict[str, Any]) -> "Recipe":
        """A copy with some keys replaced, as in `{"schedule": {"epochs": 5}}`."""
        return self._validate(_merge(self.model_dump(), changes), self.name)

    def parameters(self) -> dict[str, object]:
        """Every setting under a dotted name."""
        tables = {key: each for key, each in self.model_dump().items() if isinstance(each, dict)}
        return {f"{table}.{key}": each for table in tables for key, each in tables[table].items()}

    @classmethod
    def _validate(cls, fields: dict[str, Any], source: str) -> "Recipe":
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise RefusedError(f"recipe {source}: {describe(error.errors())}") from error


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def _built_in(name: str) -> Path:
    if name not in recipe_names():
        raise RefusedError(f"no recipe {name!r}: give a .toml file or one of {recipe_names()}")
    return RECIPES / f"{name}.toml"


def _read(path: Path) -> dict[str, Any]:
    fields = read_toml(path)
    return _merge(_read(_built_in(fields.pop("base"))), fields) if "base" in fields else fields


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = base[key] | value if both_tables else value
    return merged
