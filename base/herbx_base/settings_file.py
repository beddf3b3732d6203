"""Settings from a TOML file and the environment. A misspelt or wrong one fails, by name."""

import os
import sys
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from herbx_base.errors import RefusedError
from herbx_base.validation import describe

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_Self = TypeVar("_Self", bound="Settings")


class Section(BaseModel):
    """One table of a settings file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Settings(BaseSettings):
    """Subclasses set `env_prefix`. `PREFIX_TABLE__KEY` overrides `key` under `[table]`."""

    model_config = SettingsConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        env_nested_delimiter="__",
        env_ignore_empty=True,
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @classmethod
    def read(cls: type[_Self], path: Path) -> _Self:
        """The file need not exist. Raises `RefusedError` naming every bad setting."""
        prefix = cls.model_config["env_prefix"]
        for name in os.environ:
            key = name.removeprefix(prefix).partition("__")[0].lower()
            if name.startswith(prefix) and key not in cls.model_fields:
                raise RefusedError("unknown-variable", name=name)
        table = read_toml(path) if path.exists() else {}
        if hidden := [key for key in table if key.startswith("_")]:  # Pydantic's own switches.
            raise RefusedError("unknown-setting", name=hidden[0], about=path)
        try:
            return cls(**table)
        except ValidationError as error:
            causes = describe(error.errors())
            raise RefusedError("bad-settings", path=path, prefix=prefix, causes=causes) from error
        except SettingsError as error:
            raise RefusedError("unreadable-variable", prefix=prefix, cause=error) from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise RefusedError("not-utf-8", path=path) from error
    except tomllib.TOMLDecodeError as error:
        raise RefusedError("not-toml", path=path, cause=error) from error
