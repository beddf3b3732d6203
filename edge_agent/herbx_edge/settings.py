"""The agent's settings: `agent.toml` in its folder, overridden by `HERBX_AGENT_*`."""

from typing import Literal

from pydantic import Field, PositiveInt, SecretStr, model_validator
from pydantic_settings import SettingsConfigDict

from herbx_edge.camera import CameraSettings
from herbx_edge.guard import is_loopback
from herbx_edge.home import AgentHome
from herbx_edge.outbox import UploadSettings
from herbx_edge.updater import UpdateSettings
from herbx_edge.watched_folder import FolderSettings
from herbx_vision.backends import BackendName
from herbx_vision.settings_file import Section, Settings


class ApiSettings(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=8470, ge=0, le=65535)
    credential: SecretStr | None = None

    @model_validator(mode="after")
    def _check_credential(self) -> "ApiSettings":
        if self.credential is not None:
            text = self.credential.get_secret_value()
            if len(text) < 16 or not all("!" <= character <= "~" for character in text):
                raise ValueError("the credential needs 16 or more ASCII characters, and no spaces")
        elif not is_loopback(self.host):
            raise ValueError(f"set a credential to listen on {self.host!r}, which is not loopback")
        return self


class AgentSettings(Settings):
    model_config = SettingsConfigDict(env_prefix="HERBX_AGENT_")

    backend: Literal["auto", BackendName] = "auto"
    threads: PositiveInt | None = None
    api: ApiSettings = ApiSettings()
    camera: CameraSettings = CameraSettings()
    folder: FolderSettings = FolderSettings()
    upload: UploadSettings = UploadSettings()
    updates: UpdateSettings = UpdateSettings()

    @classmethod
    def of(cls, home: AgentHome) -> "AgentSettings":
        return cls.read(home / "agent.toml")
