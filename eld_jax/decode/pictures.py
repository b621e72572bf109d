"""One encoded file or array, as an upright, opaque, 8-bit picture, prepared for measures."""

import io
import stat
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import IO, NamedTuple, Protocol

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageFile, ImageOps

from eld_jax.decode.pixels import UnusableImage, channels_last, to_uint8
from eld_jax.decode.png import plain_png
from eld_jax.decode.preprocess import Preparation
from eld_jax.errors import InputError
from eld_jax.options import ValueRange

MAX_PIXELS = 300_000_000
_TOO_LARGE = f"is larger than the limit of {MAX_PIXELS // 10**6} megapixels"
_NO_FILE = "is a dead link, or not a regular file"

# Pillow picks a decoder by content, and some that are left out here start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "JPEG2000")
_MAX_BYTES_READ_WHOLE = 2**24

# Very large pictures take turns, so that memory does not grow with the number of threads.
_LARGE_PIXELS = 50_000_000
_large_picture_turn = threading.Lock()


class File(Protocol):
    def read_bytes(self) -> bytes: ...


Content = File | bytes | np.ndarray | Image.Image | UnusableImage | None


class Decoded(NamedTuple):
    """The pixels for each preparation, and what the image was before."""

    pixels: list[UInt8[np.ndarray, "h w c"]]
    width: int
    height: int
    format: str


class _PillowSettings:
    """Pillow's settings are global. Hold ours while any thread decodes, and no longer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._saved = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
                Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = MAX_PIXELS, False
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = self._saved


_pillow_settings = _PillowSettings()


def fetch(content: Content) -> Path | bytes | np.ndarray | Image.Image:
    """A file becomes its bytes, unless it is a large local one, which is decoded as it is read."""
    if isinstance(content, (bytes, np.ndarray, Image.Image)):
        return content
    if content is None:
        raise UnusableImage("has no image bytes")
    if isinstance(content, UnusableImage):
        raise UnusableImage(*content.args)
    if not isinstance(content, Path):
        return content.read_bytes()
    try:
        status = content.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UnusableImage(_NO_FILE)
        if status.st_size > _MAX_BYTES_READ_WHOLE:
            return content
        with open(content, "rb", buffering=0) as stream:
            data = stream.read(status.st_size + 1)
            return data if len(data) == status.st_size else data + stream.readall()
    except FileNotFoundError:
        raise UnusableImage(_NO_FILE) from None
    except OSError as error:
        raise UnusableImage(f"cannot be decoded: {error.strerror}") from error


def decode(
    content: Content, preparations: Sequence[Preparation], value_range: ValueRange | None = None
) -> Decoded:
    """Raises `UnusableImage` for a fault of this image, and `InputError` for one of its source."""
    image = fetch(content)
    if isinstance(image, np.ndarray):
        if image.size == 0:
            raise UnusableImage("is empty")
        picture = Image.fromarray(to_uint8(channels_last(image), value_range))
        return _prepare(picture, "array", preparations)
    if isinstance(image, bytes) and (pixels := plain_png(image)) is not None:
        return _prepare(Image.fromarray(pixels), "PNG", preparations)
    try:
        with _pillow_settings:
            if isinstance(image, Image.Image):
                return _prepare(_upright(image.copy()), image.format or "array", preparations)
            with io.BytesIO(image) if isinstance(image, bytes) else image.open("rb") as stream:
                return _decode_stream(stream, preparations)
    except (UnusableImage, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnusableImage(_TOO_LARGE) from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnusableImage(f"cannot be decoded: {cause}") from error


def _decode_stream(stream: IO[bytes], preparations: Sequence[Preparation]) -> Decoded:
    try:
        picture = Image.open(stream, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        stream.seek(0)
        raise UnusableImage(_why_unidentified(stream.read(4))) from None
    width, height = picture.size
    if width * height > MAX_PIXELS:
        raise UnusableImage(_TOO_LARGE)
    picture.decodermaxblock = _MAX_BYTES_READ_WHOLE if isinstance(stream, io.BytesIO) else 2**20
    with _large_picture_turn if width * height > _LARGE_PIXELS else nullcontext(), picture:
        return _prepare(_upright(picture), picture.format or "", preparations)


def _why_unidentified(start: bytes) -> str:
    if not start:
        return "is empty"
    if start[:2] in (b"II", b"MM"):
        return "is a damaged TIFF, or an unsupported kind such as float RGB or 16-bit CMYK"
    return f"is not an image in a supported format ({', '.join(_FORMATS)})"


def _upright(picture: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _prepare(
    picture: Image.Image, format_name: str, preparations: Sequence[Preparation]
) -> Decoded:
    if picture.mode[0] in "IF":
        picture = _to_8_bits(picture, format_name)
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    if picture.mode not in ("L", "RGB"):
        picture = picture.convert("RGB")
    return Decoded([prepare(picture) for prepare in preparations], *picture.size, format_name)


def _to_8_bits(picture: Image.Image, format_name: str) -> Image.Image:
    """Pillow's `convert` would clip these modes at 255."""
    values = np.asarray(picture)
    if picture.mode == "I":
        if format_name != "PPM":  # Pillow widens 16-bit PGM.
            raise UnusableImage(f"is a signed or 32-bit integer {format_name}, of unknown range")
        values = values.astype(np.uint16)
    try:
        pixels = to_uint8(values, None)
    except InputError:
        raise UnusableImage(f"is a float {format_name} with values outside [0, 1]") from None
    if "transparency" in picture.info:
        pixels[values == picture.info["transparency"]] = 255
    return Image.fromarray(pixels)
