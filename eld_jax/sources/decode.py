"""Encoded files and arrays, as upright, opaque, 8-bit pictures."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import xxhash
from jaxtyping import UInt8
from PIL import Image, ImageFile, ImageOps

from eld_jax.errors import InputError
from eld_jax.options import ValueRange
from eld_jax.sources.base import Content
from eld_jax.sources.pixels import UnusableImage, channels_last, to_uint8
from eld_jax.sources.preprocess import Preparation, Preprocessing
from eld_jax.sources.remote import RemotePath

MAX_PIXELS = 300_000_000
_TOO_LARGE = f"is larger than the limit of {MAX_PIXELS // 10**6} megapixels"

# Pillow picks a decoder by content, and some that are left out here start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "JPEG2000")

# Very large pictures take turns, so that memory does not grow with the number of threads.
_LARGE_PIXELS = 50_000_000
_large_picture_turn = threading.Lock()


class Decoded(NamedTuple):
    """The pixels to score, their 128-bit hash and contrast, and what the image was before."""

    pixels: UInt8[np.ndarray, "h w c"]
    hash: bytes
    contrast: float
    width: int
    height: int
    format: str


def describe(stack: UInt8[np.ndarray, "n h w c"]) -> Iterator[tuple[np.ndarray, bytes, float]]:
    """Each image, its hash and its contrast: the largest SD of a channel, in levels."""
    planes = np.moveaxis(stack.reshape(len(stack), -1, stack.shape[-1]), 2, 1).astype(
        "f4", order="C"
    )
    planes -= planes.mean(axis=2, keepdims=True)
    contrasts = np.sqrt(np.vecdot(planes, planes).max(axis=1) / planes.shape[2]).tolist()
    return zip(stack, map(xxhash.xxh3_128_digest, stack), contrasts, strict=True)


class _PillowSettings:
    """Pillow's limits are global. Hold ours while any thread decodes, then restore the caller's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._saved = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
                Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = MAX_PIXELS, False
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = self._saved


_pillow_settings = _PillowSettings()


def decode_many(
    contents: Sequence[Content], preprocessing: Preparation, value_range: ValueRange | None
) -> list[Decoded | Exception]:
    """Each image, or the `UnusableImage` or `InputError` that `decode` raises for it."""
    if value_range is None and (stack := _stack_if_ready(contents, preprocessing)) is not None:
        return [Decoded(*each, stack.shape[2], stack.shape[1], "array") for each in describe(stack)]
    results: list[Decoded | Exception] = []
    for content in contents:
        try:
            results.append(decode(content, preprocessing, value_range))
        except (UnusableImage, InputError) as error:
            results.append(error.with_traceback(None))
    return results


def _stack_if_ready(contents: Sequence[Content], preprocessing: Preparation) -> Any:
    """8-bit arrays of the right size need no resizing, so they pass as one tall picture."""
    if not isinstance(preprocessing, Preprocessing):
        return None
    height, width, channels = preprocessing.image_shape
    kinds = {(c.dtype, c.shape) if isinstance(c, np.ndarray) else None for c in contents}
    shapes = [(height, width), (height, width, 1), (height, width, 3)]
    if len(kinds) != 1 or kinds.pop() not in [(np.uint8, shape) for shape in shapes]:
        return None
    tall: np.ndarray = np.concatenate(contents)  # type: ignore[arg-type]
    picture = Image.fromarray(channels_last(tall)).convert("L" if channels == 1 else "RGB")
    return np.asarray(picture).reshape(-1, height, width, channels)


def decode(
    content: Content, preprocessing: Preparation, value_range: ValueRange | None = None
) -> Decoded:
    """Raises `UnusableImage` for a fault of this image, and `InputError` for one of its source."""
    if content is None:
        raise UnusableImage("has no image bytes")
    if isinstance(content, UnusableImage):
        raise UnusableImage(*content.args)
    if isinstance(content, RemotePath):
        content = content.read_bytes()
    if isinstance(content, np.ndarray):
        if content.size == 0:
            raise UnusableImage("is empty")
        picture = Image.fromarray(to_uint8(channels_last(content), value_range))
        return _prepare(picture, "array", preprocessing)
    try:
        with _pillow_settings.held():
            if isinstance(content, Image.Image):
                return _prepare(content.copy(), content.format or "array", preprocessing)
            with _open(content) as stream:
                return _decode_stream(stream, preprocessing)
    except (UnusableImage, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnusableImage(_TOO_LARGE) from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnusableImage(f"cannot be decoded: {cause}") from error


def _open(content: Path | bytes) -> IO[bytes]:
    if isinstance(content, bytes):
        return io.BytesIO(content)
    if not content.is_file():
        raise UnusableImage("is a dead link, or not a regular file")
    return content.open("rb")


def _decode_stream(stream: IO[bytes], preprocessing: Preparation) -> Decoded:
    try:
        picture = Image.open(stream, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        stream.seek(0)
        raise UnusableImage(_why_unidentified(stream.read(4))) from None
    area = picture.width * picture.height
    if area > MAX_PIXELS:
        raise UnusableImage(_TOO_LARGE)
    with _large_picture_turn if area > _LARGE_PIXELS else nullcontext(), picture:
        return _prepare(picture, picture.format or "", preprocessing)


def _why_unidentified(start: bytes) -> str:
    if not start:
        return "is empty"
    if start[:2] in (b"II", b"MM"):
        return "is a damaged TIFF, or an unsupported kind such as float RGB or 16-bit CMYK"
    return f"is not an image in a supported format ({', '.join(_FORMATS)})"


def _prepare(picture: Image.Image, format_name: str, preprocessing: Preparation) -> Decoded:
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode[0] in "IF":
        picture = _to_8_bits(picture, format_name)
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    if picture.mode not in ("L", "RGB"):
        picture = picture.convert("RGB")
    (described,) = describe(preprocessing(picture)[None])
    return Decoded(*described, *picture.size, format_name)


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
