import pytest
from pydantic_settings import SettingsConfigDict

from herbx_base.errors import RefusedError
from herbx_base.settings_file import Settings


class Lamp(Settings):
    model_config = SettingsConfigDict(env_prefix="HERBX_LAMP_")
    watts: int = 5


@pytest.mark.parametrize("key", ["wats", "_env_prefix"])
def test_an_unknown_setting_fails_by_name(tmp_path, key):
    (tmp_path / "lamp.toml").write_text(f'{key} = "9"')
    with pytest.raises(RefusedError, match=f"{key}: unknown name"):
        Lamp.read(tmp_path / "lamp.toml")
