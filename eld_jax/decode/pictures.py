"""One encoded file or array, as an upright, opaque, 8-bit picture, prepared for measures."""

import io
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple, Protocol

import numpy as np
from PIL import Image, ImageFile

from eld_jax.decode import signatures
from eld_jax.decode.bands import to_bytes
from eld_jax.decode.borders import trimmed
from eld_jax.decode.deep import deep_raster, wide_raster
from eld_jax.decode.doubts import Doubt
from eld_jax.decode.layouts import channels_last
from eld_jax.decode.levels import changes_bytes
from eld_jax.decode.metadata import orientation_of, upright, without_metadata
from eld_jax.decode.pixel_options import PixelOptions
from eld_jax.decode.pixels import ARRAY, MAX_PIXELS, TIFF, TOO_LARGE, Raster, UnusableImage
from eld_jax.decode.png import plain_png
from eld_jax.errors import InputError, cause_of

_NO_FILE = "is missing, a dead link, or not a regular file"
_MAX_BYTES_READ_WHOLE = 2**24
BYTES = "uint8"

# Very large pictures take turns, so that memory does not grow with the number of threads.
_LARGE_PIXELS = 50_000_000
_large_picture_turn = threading.Lock()


class File(Protocol):
    def read_bytes(self) -> bytes: ...


Stored = Image.Image | Raster
Content = File | bytes | np.ndarray | Stored | UnusableImage | None


class Picture(NamedTuple):
    """`image` is upright, with 8 bits. `dtype` is that of the stored values."""

    image: Image.Image
    format: str
    dtype: str = BYTES
    doubt: Doubt | None = None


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


pillow_settings = _PillowSettings()


@contextmanager
def decoding() -> Iterator[None]:
    """Whatever a decoder raises on a damaged file makes that image unusable."""
    try:
        with pillow_settings:
            yield
    except (UnusableImage, InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnusableImage(TOO_LARGE) from None
    except Exception as error:
        raise UnusableImage(f"cannot be decoded: {cause_of(error)}") from error


def fetch(content: Content) -> Path | bytes | np.ndarray | Stored:
    """A file becomes its bytes, unless it is a large local one, which is decoded as it is read."""
    if isinstance(content, (bytes, np.ndarray, Image.Image, Raster)):
        return content
    if content is None:
        raise UnusableImage("has no image bytes")
    if isinstance(content, UnusableImage):
        raise type(content)(*content.args)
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
    except (FileNotFoundError, ValueError):  # The second is for a name with a null in it.
        raise UnusableImage(_NO_FILE) from None
    except OSError as error:
        raise UnusableImage(f"cannot be decoded: {error.strerror}") from error


@contextmanager
def opened(content: Content) -> Iterator[Stored]:
    """The image as it is stored. Raises `UnusableImage`, and `InputError` for its source."""
    image = fetch(content)
    if isinstance(image, bytes) and (pixels := plain_png(image)) is not None:
        image = Raster(pixels, "PNG")
    with decoding(), ExitStack() as at_end:
        if isinstance(image, np.ndarray):
            yield Raster(channels_last(image))
        elif isinstance(image, (Raster, Image.Image)):
            yield image
        else:
            stream = io.BytesIO(image) if isinstance(image, bytes) else image.open("rb")
            yield _load(at_end.enter_context(stream), at_end)


def decode(content: Content, options: PixelOptions) -> Picture:
    with opened(content) as stored:
        return as_picture(stored, options)


def _load(stream: IO[bytes], at_end: ExitStack) -> Stored:
    def read() -> bytes:
        stream.seek(0)
        return stream.read()

    def admit(pixels: int) -> None:
        if pixels > MAX_PIXELS:
            raise UnusableImage(TOO_LARGE)
        if pixels > _LARGE_PIXELS:
            turn.enter_context(_large_picture_turn)

    def by_pillow(stream: IO[bytes]) -> Stored:
        # Pillow would pick a decoder itself, and some of its decoders start other programs.
        picture = Image.open(stream, formats=[format_name])
        admit(picture.width * picture.height)
        picture.decodermaxblock = _MAX_BYTES_READ_WHOLE if isinstance(stream, io.BytesIO) else 2**20
        if (raster := deep_raster(picture, head, read)) is not None:
            return raster
        picture.load()
        return picture

    turn = at_end.enter_context(ExitStack())
    format_name = _format_of(head := stream.read(signatures.HEAD_BYTES))
    stream.seek(0)
    if format_name == TIFF:
        from eld_jax.decode import tiff

        (series, *others), _ = at_end.enter_context(tiff.opened(stream))
        if count := sum(map(len, others)) + len(series) - 1:
            raise UnusableImage(f"is a TIFF of {count + 1} images, which is read only as a file")
        admit(min(series.image_bytes // 3, MAX_PIXELS))
        return series.read(0)
    if format_name == signatures.HEIF:
        import pi_heif

        heif = pi_heif.open_heif(stream)
        admit(heif.size[0] * heif.size[1])
        return Raster(
            np.array(heif), format_name, has_alpha=True
        )  # A view would outlive its memory.
    try:
        return by_pillow(stream)
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        turn.close()
        if len(bare := without_metadata(whole := read(), format_name)) < len(whole):
            return by_pillow(io.BytesIO(bare))
        if isinstance(error, Image.UnidentifiedImageError):
            raise UnusableImage(f"is a damaged {format_name}, or an unsupported kind") from None
        raise


def _format_of(head: bytes) -> str:
    if (name := signatures.picture_format(head)) in signatures.SUPPORTED:
        return str(name)
    if name:
        raise UnusableImage(f"is in the {name} format, which is not read; convert it to PNG")
    raise UnusableImage("is not an image in a supported format" if head else "is empty")


def as_picture(stored: Stored, options: PixelOptions) -> Picture:
    """Opaque, in the mode L or RGB."""
    picture = as_8_bits(stored, options)
    image = _opaque(picture.image)
    return Picture(trimmed(image) if options.trim else image, *picture[1:])


def as_8_bits(stored: Stored, options: PixelOptions) -> Picture:
    if isinstance(stored, Image.Image):
        image, format_name = stored, stored.format or ARRAY
        orientation = orientation_of(image)
        if image.mode[0] in "IF":
            return as_8_bits(wide_raster(image)._replace(orientation=orientation), options)
        if not changes_bytes(options):
            return Picture(upright(image, orientation), format_name)
        if image.mode not in ("L", "LA", "RGB", "RGBA") or "transparency" in image.info:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        stored = Raster(np.asarray(image), format_name, has_alpha=True, orientation=orientation)
    pixels, doubt = to_bytes(stored, options)
    image = upright(Image.fromarray(pixels), stored.orientation)
    return Picture(image, stored.format, stored.values.dtype.name, doubt)


def _opaque(picture: Image.Image) -> Image.Image:
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")
