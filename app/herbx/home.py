"""Where Herb-X keeps its state on this machine."""

import os
from pathlib import Path


def home() -> Path:
    """`cloud/`, `agent/` and `cache/` are beneath it."""
    return Path(os.environ.get("HERBX_HOME") or "~/.herbx").expanduser()
