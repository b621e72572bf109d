"""Shrink an image to a short side, and its masks with it."""

import io
from contextlib import suppress

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from eld_jax.curation.export.encoding import encoded, in_usual_mode
from eld_jax.curation.export.frames import UPRIGHT, Frame, exif_of
from eld_jax.curation.export.masks import shrunk_mask
from eld_jax.curation.export.records import Files
from eld_jax.decode.levels import changes_bytes
from eld_jax.decode.pictures import BYTES, Content, as_8_bits, fetch, opened, pillow_settings
from eld_jax.decode.pixel_options import PixelOptions
from eld_jax.decode.pixels import UnusableImage
from eld_jax.decode.signatures import HEIF, picture_format
from eld_jax.sources.names import is_mask

_QUALITY = 95
_PHOTOGRAPHS = ("JPEG", "MPO", "AVIF", HEIF)
# A JPEG is decoded at a fraction of its size, while that leaves this many pixels for each one kept.
_DRAFT_MARGIN = 2
_WEBP_HEADER_BYTES = 2**14


def shrunk(
    content: Content, files: Files, side: int, options: PixelOptions
) -> tuple[bytes, str, Files] | None:
    """The image, its suffix and its files. None if it is small, and the options change nothing."""
    masks = [suffix for suffix in files if is_mask(f".{suffix}")]
    content = fetch(content)
    draft = None if masks else _draft(content, side)  # It can move edges by part of a pixel.
    with opened(draft[0] if draft else content) as stored:
        frame = draft[1] if draft else Frame.of(stored)
        picture, format_name, dtype, _ = as_8_bits(stored, options)
        # The large images have the options applied, so the small ones must not need them either.
        needs_options = changes_bytes(options) or (options.scales and dtype != BYTES)
        if min(frame.size) <= side and not needs_options:
            return None
        scale = min(side / min(frame.size), 1)
        size = frame.scaled(scale).upright_size
        picture = in_usual_mode(picture).resize(size, Image.Resampling.LANCZOS)

    # A mask may be drawn on the stored image or on the upright one. If its shape cannot tell
    # which, nothing is turned, and the tags stay.
    is_turned = not masks or frame.shows_its_turn
    kept = {suffix: each for suffix, each in files.items() if suffix not in masks}
    for suffix in masks:
        try:
            name, mask = shrunk_mask(suffix, files[suffix], frame, scale, is_turned)
        except UnusableImage as error:
            raise UnusableImage(f"has a {suffix} that {error}") from None
        kept[suffix if name != suffix and name in files else name] = mask
    if not is_turned:
        picture = frame.turned_back(picture)
    is_lossless = isinstance(content, bytes) and b"VP8L" in content[:_WEBP_HEADER_BYTES]
    exif = exif_of(UPRIGHT if is_turned else frame.turn)
    return *_encoded_like(picture, format_name, is_lossless, exif), kept


def _draft(content: Content, side: int) -> tuple[Image.Image, Frame] | None:
    """With its full frame. Whatever goes wrong here, the usual way mends or reports."""
    if isinstance(content, bytes) and picture_format(content) == "JPEG":
        with suppress(OSError, SyntaxError, ValueError), pillow_settings:
            picture = JpegImageFile(io.BytesIO(content))
            if min(picture.size) >= 2 * _DRAFT_MARGIN * side:
                frame = Frame.of(picture)
                picture.draft(None, (_DRAFT_MARGIN * side,) * 2)
                picture.load()
                return picture, frame
    return None


def _encoded_like(
    picture: Image.Image, format_name: str, is_lossless: bool, exif: bytes
) -> tuple[bytes, str]:
    """Nothing but a lossy format is given one."""
    about = {"exif": exif, "icc_profile": picture.info.get("icc_profile")}
    picture.info = {}  # Its XMP could turn it a second time.
    if format_name in _PHOTOGRAPHS and picture.mode in ("L", "RGB"):
        return encoded(picture, "JPEG", quality=_QUALITY, subsampling="4:4:4", **about), "jpg"
    if format_name == "WEBP":
        return encoded(picture, "WEBP", quality=_QUALITY, lossless=is_lossless, **about), "webp"
    return encoded(picture, "PNG", **about), "png"
