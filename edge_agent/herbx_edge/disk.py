"""A filling disk warns early, and stops new trays while those already taken can still be sent."""

import shutil
from pathlib import Path

from pydantic import NonNegativeInt

from herbx_protocol.errors import UnavailableError
from herbx_vision.settings_file import Section

_REMEDY = "connect the station so that it can upload, or free some space"


class DiskSettings(Section):
    warn_below_mb: NonNegativeInt = 2000
    refuse_below_mb: NonNegativeInt = 300


class Disk:
    def __init__(self, folder: Path, settings: DiskSettings) -> None:
        self._folder = folder
        self._settings = settings

    def free_mb(self) -> int:
        return shutil.disk_usage(self._folder).free // 1_000_000

    def warning(self) -> str | None:
        if (free_mb := self.free_mb()) < self._settings.warn_below_mb:
            return f"the disk is filling, with {free_mb} MB free: {_REMEDY}"
        return None

    def require_room(self) -> None:
        if (free_mb := self.free_mb()) < self._settings.refuse_below_mb:
            raise UnavailableError(f"no room for new trays, with {free_mb} MB free: {_REMEDY}")
