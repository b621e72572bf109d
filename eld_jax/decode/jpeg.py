"""Plain JPEGs, by Pillow's decoder with nothing around it, which counts for a small one."""

import io

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from eld_jax.decode.metadata import jpeg_segments, orientation_of

_START = b"\xff\xd8\xff"
_MAX_PIXELS = 2**22
# The headers of baseline, extended and progressive frames, and where two of their fields lie.
_FRAMES, _DEPTH, _COMPONENTS = (0xC0, 0xC1, 0xC2), 4, 9


def is_gray_or_rgb(data: bytes) -> bool:
    """With 8 bits, by its header."""
    for start, end in jpeg_segments(data):
        if data[start + 1] in _FRAMES and start + _COMPONENTS < min(end, len(data)):
            return data[start + _DEPTH] == 8 and data[start + _COMPONENTS] in (1, 3)
    return False


def plain_jpeg(data: bytes) -> Image.Image | None:
    """A whole, upright, single JPEG in gray or RGB. None for anything else.

    The caller holds `pillow_settings`, or a file that is cut short might pass.
    """
    if not data.startswith(_START):
        return None
    try:
        picture = JpegImageFile(io.BytesIO(data))
        is_plain = picture.mode in ("L", "RGB") and "mp" not in picture.info
        if not is_plain or picture.width * picture.height > _MAX_PIXELS:
            return None
        if ("exif" in picture.info or "xmp" in picture.info) and orientation_of(picture) != 1:
            return None
        picture.decodermaxblock = len(data)
        picture.load()
    except Exception:  # The usual way says what is wrong.
        return None
    return picture
