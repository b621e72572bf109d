"""Pictures of more than 8 bits, whose values Pillow would cut or rescale."""

import logging
from collections.abc import Callable

import imagecodecs
import numpy as np
from PIL import Image, ImageFile

from eld_jax.decode import png
from eld_jax.decode.metadata import orientation_of
from eld_jax.decode.pixels import ARRAY, Raster

# libpng remarks on sound files.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())

_FULL = 65535
_PNG_DEPTH = 24
_CODESTREAM, _JPEG2000_DEPTH = b"\xff\x4f\xff\x51", 42


def deep_raster(
    picture: ImageFile.ImageFile, head: bytes, read: Callable[[], bytes]
) -> Raster | None:
    """None for a picture that Pillow decodes as it is. `read` gives the whole file."""
    if picture.format == "PNG" and head[_PNG_DEPTH] == 16:
        data = read()
        values = imagecodecs.png_decode(png.without_metadata(data))
        return _raster(values, picture, _unscaled_white(data, values))
    if picture.format == "PPM" and head[:2] in (b"P5", b"P6"):
        _, _, offset, about = picture.tile[0]
        white = about[-1] if isinstance(about, tuple) else _FULL if picture.mode == "I" else 255
        if isinstance(white, int) and white > 255:
            shape = picture.height, picture.width, len(picture.getbands())
            return _raster(np.ndarray(shape, ">u2", read(), offset), picture, white)
    if picture.format == "JPEG2000":
        data = read()
        # Its high bit is the sign.
        if (bits := (data[data.index(_CODESTREAM) + _JPEG2000_DEPTH] & 0x7F) + 1) > 8:
            values = imagecodecs.jpeg2k_decode(data)
            return _raster(values, picture, 2**bits - 1 if values.dtype.kind == "u" else None)
    return None


def wide_raster(picture: Image.Image) -> Raster:
    """Of the modes I and F, which Pillow's `convert` would clip at 255."""
    values = np.asarray(picture)
    is_widened = picture.mode == "I" and picture.format in ("PPM", "PNG")
    return _raster(values.astype(np.uint16) if is_widened else values, picture, None)


def _raster(values: np.ndarray, picture: Image.Image, white: int | None) -> Raster:
    values = values[..., 0] if values.shape[2:] == (1,) else values
    return Raster(
        values,
        picture.format or ARRAY,
        None if white == _FULL else white,
        has_alpha=True,
        orientation=orientation_of(picture) if "exif" in picture.info else 1,
    )


def _unscaled_white(data: bytes, values: np.ndarray) -> int | None:
    """PNG asks that values fill their 16 bits whatever `sBIT` says. Many cameras leave them low."""
    stated = (data[start + 8] for kind, start, _ in png.chunks(data) if kind == b"sBIT")
    if not 0 < (bits := next(stated, 16)) < 16:
        return None
    colour = values[..., :-1] if values.shape[2:] in ((2,), (4,)) else values
    # Scaling leaves a dark value's lowest bits at 0 or 1.
    is_low = colour.max() < 2**bits and (colour % 2 ** (16 - bits) > 1).any()
    return 2**bits - 1 if is_low else None
