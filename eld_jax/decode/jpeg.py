"""Plain JPEGs, by Pillow's decoder with nothing around it, which counts for a small one."""

import io

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from eld_jax.decode.metadata import orientation_of

_START = b"\xff\xd8\xff"
_MAX_PIXELS = 2**22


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
