"""Plain PNGs through libspng, which takes half of Pillow's time for a small one."""

import struct
import zlib

import imagecodecs
import numpy as np
from jaxtyping import UInt8

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_HEADER, _CHUNK = struct.Struct(">IIBB"), struct.Struct(">I4s")
_FIRST_CHUNK, _AROUND_CHUNK = 33, 12
_GRAY, _RGB = 0, 2
_MAX_PIXELS = 2**22
# With their lengths. Any other chunk may hold transparency, an orientation or more frames.
_HARMLESS = {b"pHYs": 9, b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"tIME": 7, b"iCCP": None}


def plain_png(data: bytes) -> UInt8[np.ndarray, "h w *c"] | None:
    """The pixels of a whole, opaque, 8-bit PNG. None for anything else, which Pillow judges."""
    if not data.startswith(_START) or len(data) < _FIRST_CHUNK:
        return None
    width, height, depth, colour = _HEADER.unpack_from(data, len(_START))
    if depth != 8 or colour not in (_GRAY, _RGB) or width * height > _MAX_PIXELS:
        return None
    position = _FIRST_CHUNK
    while position + _AROUND_CHUNK <= len(data):
        length, kind = _CHUNK.unpack_from(data, position)
        if kind == b"IEND":
            try:
                return imagecodecs.spng_decode(data)
            except imagecodecs.SpngError:
                return None
        start, position = position + 4, position + length + _AROUND_CHUNK
        if kind != b"IDAT" and not (
            _HARMLESS.get(kind, -1) in (length, None) and _is_whole(data[start:position])
        ):
            return None
    return None


def _is_whole(chunk: bytes) -> bool:
    return zlib.crc32(chunk[:-4]) == int.from_bytes(chunk[-4:])
