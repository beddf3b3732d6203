"""File writes that a power cut leaves either done or undone."""

import os
import uuid
from pathlib import Path


def fsync_dir(folder: Path) -> None:
    """Flush a folder's entries, without which a power cut can undo a rename."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replace `path` whole. The file never exists with wider permissions than `mode`."""
    pending = path.with_name(f".{uuid.uuid4().hex}.pending")
    try:
        with open(pending, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        pending.replace(path)
    finally:
        pending.unlink(missing_ok=True)
    fsync_dir(path.parent)
