"""Photo files as people save them, turned into upright 8-bit sRGB pixels or refused by name.

The content decides the format, never the extension. Transparency is laid over black.
"""

import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from herbx_protocol.errors import RefusedError
from herbx_vision.arrays import Pixels

MAX_PIXELS = 80_000_000
MAX_BYTES = 512 * 2**20
SUFFIXES = frozenset(
    {".bmp", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
LITTER_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_SRGB_RED_XYZ = (0.436, 0.222, 0.014)
_UPLOAD_QUALITY = 90
_START_OF_SCAN = 0xDA
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")

# Whatever Pillow would warn of is past `MAX_PIXELS`, and gets a one-line refusal.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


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
        or head[8:] in _HEIF_BRANDS
    )


def _photos_beneath(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:  # A link back up the tree.
        return
    for path in sorted(folder.iterdir()):
        if is_photo(path):
            yield path
        elif path.is_dir() and not path.name.startswith(".") and path.name not in LITTER_FOLDERS:
            yield from _photos_beneath(path, ancestors | {real})


def read_photo(path: Path) -> Pixels:
    """Raises `RefusedError`, naming the file, if it cannot be read or is not a whole photo."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise RefusedError(f"{path}: {size:,} bytes is past the limit of {MAX_BYTES:,}")
        content = path.read_bytes()
    except OSError as error:
        raise RefusedError(f"{path}: {error.strerror}") from error
    return decode_photo(content, str(path))


def decode_photo(content: bytes, name: str) -> Pixels:
    """Raises `RefusedError`, which starts with `name`, unless `content` is a whole photo."""
    too_large = f"past the limit of {MAX_PIXELS // 10**6} megapixels; save it smaller"
    try:
        image = Image.open(io.BytesIO(content), formats=_formats(content, name))
        if image.width * image.height > MAX_PIXELS:
            raise RefusedError(f"{name}: {image.width} × {image.height} is {too_large}")
        return _pixels(image, content)
    except Image.DecompressionBombError as error:
        raise RefusedError(f"{name}: {too_large}") from error
    except UnidentifiedImageError as error:
        cause = "not a JPEG, PNG, TIFF, BMP, WebP or HEIC photo" if content else "the file is empty"
        raise RefusedError(f"{name}: {cause}") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise RefusedError(f"{name}: truncated or damaged ({cause}); copy it again") from error


def _formats(content: bytes, name: str) -> tuple[str, ...]:
    if content[4:8] != b"ftyp" or content[8:12] not in _HEIF_BRANDS:
        return _FORMATS
    try:
        import pillow_heif
    except ModuleNotFoundError as error:
        raise RefusedError(
            f"{name}: HEIC needs the `heic` extra: in the Herb-X checkout, run"
            " pip install '.[heic]', or save the photo as JPEG"
        ) from error
    pillow_heif.register_heif_opener()
    return ("HEIF",)


def _pixels(image: Image.Image, content: bytes) -> Pixels:
    profile = _foreign_profile(image)
    if _is_plain_jpeg(image):
        # OpenCV decodes straight into the array, where Pillow would copy it twice.
        frame = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
        if frame is None:
            raise ValueError("the JPEG data ends early")
        return np.asarray(frame, np.uint8)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size)
        image.paste(layer, mask=layer)
    if profile:
        image = _to_srgb(image, profile)
    return np.array(image.convert("RGB"))


def _is_plain_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO") and image.mode != "CMYK" and not _foreign_profile(image)


def _foreign_profile(image: Image.Image) -> ImageCms.ImageCmsProfile | None:
    """The colour profile, unless it is sRGB: a phone's Display P3, say, or a printer's CMYK."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
    except (KeyError, OSError, TypeError):  # Viewers, too, ignore a profile that is broken.
        return None
    red = profile.profile.red_colorant
    return None if red and np.allclose(red[0], _SRGB_RED_XYZ, atol=0.005) else profile


def _to_srgb(image: Image.Image, profile: ImageCms.ImageCmsProfile) -> Image.Image:
    source = image.convert("RGB") if image.mode == "P" else image
    try:
        target = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(source, profile, target, outputMode="RGB") or image
    except ImageCms.PyCMSError:  # It is for another kind of pixel.
        return image


def frame_for_upload(frame_rgb: Pixels, content: bytes | None = None) -> bytes:
    """An upright JPEG of the frame with no metadata, so no GPS position.

    Where `content`, the file that the frame came from, is such a JPEG but for its metadata, its
    compressed pixels are kept as they are.
    """
    if content and content.startswith(b"\xff\xd8"):
        image = Image.open(io.BytesIO(content), formats=["JPEG"])
        if _is_plain_jpeg(image) and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            return b"".join(_picture_segments(content))
    frame_bgr = cv2.cvtColor(frame_rgb, cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", frame_bgr, [cv2.IMWRITE_JPEG_QUALITY, _UPLOAD_QUALITY])
    return jpeg.tobytes()


def _picture_segments(jpeg: bytes) -> Iterator[bytes]:
    """A JPEG without its notes, or the second picture or video that phones append to it."""
    yield b"\xff\xd8"
    marker = _JPEG_MARKER.search(jpeg, 2)
    while marker and (kind := marker[0][1]) != 0xD9:
        start = marker.start()
        end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4], "big")
        marker = _JPEG_MARKER.search(jpeg, end)
        if kind == _START_OF_SCAN:
            yield jpeg[start : marker.start() if marker else None]
        elif kind < 0xE0 or jpeg[start + 1 : start + 9] == b"\xee\x00\x0eAdobe":  # Colour layout.
            yield jpeg[start:end]
    yield b"\xff\xd9"
