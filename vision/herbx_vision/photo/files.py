"""Which files are meant as photos. It imports no image library, so commands start quickly."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

MAX_BYTES = 512 * 2**20
SUFFIXES = frozenset(
    {".bmp", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
LITTER_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def find_photos(paths: Iterable[Path]) -> list[Path]:
    """Each named file, and the photos beneath each named folder in sorted order, once each.

    A named file is kept even if it is missing or no photo, so that reading it says why.
    """
    found: dict[str, Path] = {}
    for path in paths:
        for photo in _photos_beneath(path, frozenset()) if path.is_dir() else [path]:
            found.setdefault(os.path.normpath(photo.absolute()), photo)
    return list(found.values())


def is_photo(path: Path) -> bool:
    """Whether a file met in a folder is meant as a photo, by its extension or else its content."""
    if path.name.startswith(".") or not path.is_file():
        return False
    if path.suffix.lower() in SUFFIXES:
        return True
    if path.suffix.lower() in (".crdownload", ".filepart", ".part", ".partial", ".tmp"):
        return False
    with path.open("rb") as file:
        head = file.read(12)
    return (
        head.startswith((b"\xff\xd8\xff", b"\x89PNG"))
        or head[8:] == b"WEBP"
        or head[8:] in HEIF_BRANDS
    )


def _photos_beneath(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:  # A link back up the tree.
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        # A broken link is kept, so that reading it says which photo is missing.
        if is_photo(path) or (path.suffix.lower() in SUFFIXES and not path.exists()):
            yield path
        elif path.is_dir() and path.name not in LITTER_FOLDERS:
            yield from _photos_beneath(path, ancestors | {real})
