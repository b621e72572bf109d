"""Encode an image anew, for a reader that would fail on its own bytes or misread them."""

import io
from dataclasses import replace
from typing import Any

from PIL import Image

from eld_jax.decode import jpeg, png
from eld_jax.decode.levels import changes_bytes
from eld_jax.decode.pictures import as_8_bits, decode, opened, pillow_settings
from eld_jax.decode.pixel_options import PixelOptions


def encoded(picture: Image.Image, format_name: str, **settings: Any) -> bytes:
    picture.save(stream := io.BytesIO(), format_name, **settings)
    return stream.getvalue()


def in_usual_mode(picture: Image.Image) -> Image.Image:
    """Gray or RGB, with its transparency as a band."""
    if picture.has_transparency_data:
        return picture if picture.mode in ("LA", "RGBA") else picture.convert("RGBA")
    if picture.mode in ("L", "RGB"):
        return picture
    converted = picture.convert("L" if picture.mode == "1" else "RGB")
    if picture.mode != "P":  # Its profile describes other bands.
        converted.info.pop("icc_profile", None)
    return converted


def for_pillow(content: bytes, suffix: str, options: PixelOptions) -> tuple[bytes, str]:
    """The same, unless Pillow needs a plug-in for it, or has no mode for its bands."""
    if suffix != "heic" and (suffix != "tiff" or _mode(content, "TIFF")):
        return content, suffix
    with opened(content) as stored:
        return encoded(in_usual_mode(as_8_bits(stored, options).image), "PNG"), "png"


def for_tfds(content: bytes, suffix: str, options: PixelOptions) -> bytes:
    """TFDS takes stored values for pixels, be they a palette's indices, CMYK or 16 bits deep."""
    is_plain = (
        (suffix == "jpg" and jpeg.is_gray_or_rgb(content))
        or (suffix == "png" and png.is_gray_or_rgb(content))
        or (suffix == "webp" and _mode(content, "WEBP") == "RGB")
    )
    if is_plain and not changes_bytes(options):
        return content
    return encoded(decode(content, replace(options, trim=False)).image, "PNG")


def _mode(content: bytes, format_name: str) -> str | None:
    """By its header."""
    try:
        with pillow_settings, Image.open(io.BytesIO(content), formats=[format_name]) as picture:
            return picture.mode
    except (OSError, SyntaxError, ValueError):
        return None
