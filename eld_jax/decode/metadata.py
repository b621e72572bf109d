"""What surrounds a picture's pixels. Damage to it does not make the picture unusable."""

from collections.abc import Iterator

from PIL import ExifTags, Image

from eld_jax.decode import png

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# JPEG's comment and application segments, but for JFIF's and Adobe's, which say how it is coloured.
_REMARKS = {*range(0xE1, 0xEE), 0xEF, 0xFE}
_COLOURING = (0xE0, 0xEE)
_START_OF_SCAN = 0xDA


def orientation_of(picture: Image.Image) -> int:
    try:
        return int(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except MemoryError:
        raise
    except Exception:  # Pillow raises many types on damaged EXIF.
        return 1


def upright(picture: Image.Image, orientation: int) -> Image.Image:
    return picture.transpose(_TURNS[orientation]) if orientation in _TURNS else picture


def without_metadata(data: bytes, format_name: str) -> bytes:
    if format_name == "PNG":
        return png.without_metadata(data)
    if format_name != "JPEG":
        return data
    parts, end = [data[:2]], 2
    for start, end in jpeg_segments(data):
        segment = data[start:end]
        is_remark = segment[1] in _REMARKS or (segment[1] in _COLOURING and len(segment) < 16)
        if not is_remark or _is_readable_exif(segment[4:]):
            parts.append(segment)
    return b"".join([*parts, data[end:]])


def jpeg_segments(data: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each that comes before the pixels."""
    start = 2
    while start + 4 <= len(data) and data[start] == 0xFF and data[start + 1] != _START_OF_SCAN:
        yield start, (start := start + 2 + int.from_bytes(data[start + 2 : start + 4]))


def _is_readable_exif(content: bytes) -> bool:
    holder = Image.Image()
    holder.info["exif"] = content
    return content.startswith(b"Exif\0\0") and orientation_of(holder) != 1
