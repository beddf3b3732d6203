"""Photo files as people save them, turned into upright 8-bit sRGB pixels or refused by name.

The content decides the format, never the extension. Transparency is laid over black.
"""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from herbx_base.errors import RefusedError, from_os_error
from herbx_base.threads import across_cores
from herbx_vision.arrays import Pixels
from herbx_vision.photo.files import HEIF_BRANDS, MAX_BYTES

MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_SRGB_RED_XYZ = (0.436, 0.222, 0.014)
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error)
"""What Pillow's readers raise."""
_STRIP_ROWS = 128
_UPLOAD_QUALITY = 90
_START_OF_SCAN = 0xDA
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")

# Whatever Pillow would warn of is past `MAX_PIXELS`, and gets a one-line refusal.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_photo(path: Path) -> Pixels:
    """Raises `RefusedError`, naming the file, if it cannot be read or is not a whole photo."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise RefusedError("photo-too-many-bytes", size=size, limit=MAX_BYTES, about=path)
        content = path.read_bytes()
    except OSError as error:
        if isinstance(known := from_os_error(error), RefusedError):
            raise known from error
        raise RefusedError("photo-unreadable", cause=error.strerror, about=path) from error
    return decode_photo(content, path)


def decode_photo(content: bytes, name: Path | str | None = None) -> Pixels:
    """Raises `RefusedError`, with the file's name if it has one, unless it is a whole photo."""
    try:
        return _decode(content)
    except RefusedError as error:
        if name is None:
            raise
        raise error.about(name) from error.__cause__


def _decode(content: bytes) -> Pixels:
    megapixels = MAX_PIXELS // 10**6
    try:
        image = Image.open(io.BytesIO(content), formats=_formats(content))
        if image.width * image.height > MAX_PIXELS:
            raise RefusedError(
                "photo-size-too-large",
                width=image.width,
                height=image.height,
                megapixels=megapixels,
            )
        if image.mode in ("F", "I"):
            raise RefusedError("photo-has-no-white")
        return _pixels(image, content)
    except Image.DecompressionBombError as error:
        raise RefusedError("photo-too-many-pixels", megapixels=megapixels) from error
    except UnidentifiedImageError as error:
        raise RefusedError("photo-format-unknown" if content else "photo-empty") from error
    except _DAMAGE as error:
        cause = " ".join(str(error).split())
        raise RefusedError("photo-damaged", cause=cause) from error


def _formats(content: bytes) -> tuple[str, ...]:
    if content[4:8] != b"ftyp" or content[8:12] not in HEIF_BRANDS:
        return _FORMATS
    try:
        import pillow_heif
    except ModuleNotFoundError as error:
        raise RefusedError("photo-needs-heic") from error
    pillow_heif.register_heif_opener()
    return ("HEIF",)


def _pixels(image: Image.Image, content: bytes) -> Pixels:
    profile = _foreign_profile(image)
    if image.format in ("JPEG", "MPO") and (image.mode == "RGB" or _is_plain(image)):
        frame = _jpeg_pixels(content)
    else:
        image.load()
        with suppress(*_DAMAGE):  # Broken EXIF data leaves the picture whole.
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            layer = image.convert("RGBA")
            image = Image.new("RGB", image.size)
            image.paste(layer, mask=layer)
        if image.mode not in ("RGB", "P") and (convert := _to_srgb(profile, image.mode)):
            return np.array(convert.apply(image))
        frame = np.array(image.convert("RGB"))
    if convert := _to_srgb(profile, "RGB"):

        def convert_strip(top: int) -> None:
            strip = frame[top : top + _STRIP_ROWS]
            strip[:] = np.asarray(convert.apply(Image.fromarray(strip)))

        across_cores(convert_strip, range(0, len(frame), _STRIP_ROWS))
    return frame


def _is_plain(jpeg: Image.Image) -> bool:
    return jpeg.mode != "CMYK" and not _foreign_profile(jpeg)


def _jpeg_pixels(content: bytes) -> Pixels:
    """OpenCV decodes straight into the array, where Pillow would copy it twice."""
    frame = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
    # Where the data runs out before an end marker, libjpeg only warns, and paints the rest grey.
    if frame is None or (
        (frame[[0, 0, -1, -1], [0, -1, 0, -1]] == 128).all(axis=1).any() and _wants_more(content)
    ):
        raise ValueError("the JPEG data ends early")
    return np.asarray(frame, np.uint8)


def _wants_more(jpeg: bytes) -> bool:
    """Whether more data before the end marker changes the picture, which a whole one ignores."""
    *segments, end = _picture_segments(jpeg)

    def sketch(more: bytes) -> bytes:
        # Through OpenCV, libjpeg would call the whole one corrupt on standard error.
        image = Image.open(io.BytesIO(b"".join([*segments, more, end])), formats=["JPEG"])
        image.draft(None, (1, 1))
        return image.tobytes()

    # One that ends between two restart intervals reads on only after the next one's marker.
    more = b"".join(bytes([*range(255), 0xFF, restart]) for restart in [*range(0xD0, 0xD8)] * 2)
    return sketch(b"") != sketch(more)


def _foreign_profile(image: Image.Image) -> ImageCms.ImageCmsProfile | None:
    """The colour profile, unless it is sRGB: a phone's Display P3, say, or a printer's CMYK."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
    except (KeyError, OSError, TypeError):  # Viewers, too, ignore a profile that is broken.
        return None
    red = profile.profile.red_colorant
    return None if red and np.allclose(red[0], _SRGB_RED_XYZ, atol=0.005) else profile


def _to_srgb(
    profile: ImageCms.ImageCmsProfile | None, mode: str
) -> ImageCms.ImageCmsTransform | None:
    with suppress(ImageCms.PyCMSError):  # The profile is for another kind of pixel.
        if profile:
            return ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def frame_for_upload(frame_rgb: Pixels, content: bytes | None = None) -> bytes:
    """An upright JPEG of the frame with no metadata, so no GPS position.

    Where `content`, the file that the frame came from, is such a JPEG but for its metadata, its
    compressed pixels are kept as they are.
    """
    if content and content.startswith(b"\xff\xd8"):
        image = Image.open(io.BytesIO(content), formats=["JPEG"])
        with suppress(*_DAMAGE):  # Broken EXIF data cannot say that the picture is upright.
            if _is_plain(image) and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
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
