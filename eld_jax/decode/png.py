"""Plain PNGs through libspng, which takes half of Pillow's time for a small one."""

import struct
import zlib
from collections.abc import Iterator

import imagecodecs
import numpy as np
from jaxtyping import UInt8

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_HEADER, _CHUNK = struct.Struct(">IIBB"), struct.Struct(">I4s")
_FIRST_CHUNK, _AROUND_CHUNK = 33, 12
_GRAY, _RGB = 0, 2
_MAX_PIXELS = 2**22
# These may hold transparency, an orientation or more frames.
_TELLING = (b"tRNS", b"eXIf", b"acTL", b"tEXt", b"zTXt", b"iTXt")
_PIXELS = (b"PLTE", b"tRNS", b"IDAT", b"IEND")


def is_gray_or_rgb(data: bytes) -> bool:
    """With 8 bits, by its header."""
    if not data.startswith(_START) or len(data) < _FIRST_CHUNK:
        return False
    _, _, depth, colour = _HEADER.unpack_from(data, len(_START))
    return depth == 8 and colour in (_GRAY, _RGB)


def plain_png(data: bytes) -> UInt8[np.ndarray, "h w *c"] | None:
    """The pixels of a whole, opaque, 8-bit PNG. None for anything else, which Pillow judges."""
    if not is_gray_or_rgb(data):
        return None
    width, height, _, _ = _HEADER.unpack_from(data, len(_START))
    if width * height > _MAX_PIXELS:
        return None
    for kind, _, _ in chunks(data):
        if kind in _TELLING:
            break
        if kind == b"IEND":
            try:
                return imagecodecs.spng_decode(data)
            except imagecodecs.SpngError:
                break
    return None


def chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The kind, start and end of each after the header."""
    start = _FIRST_CHUNK
    while start + _AROUND_CHUNK <= len(data):
        length, kind = _CHUNK.unpack_from(data, start)
        yield kind, start, (start := start + length + _AROUND_CHUNK)


def without_metadata(data: bytes) -> bytes:
    """It keeps EXIF that is whole, for its orientation."""
    parts = [data[:_FIRST_CHUNK]]
    for kind, start, end in chunks(data):
        chunk = data[start:end]
        is_whole_exif = kind == b"eXIf" and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if kind in _PIXELS or is_whole_exif:
            parts.append(chunk)
    return b"".join(parts)
