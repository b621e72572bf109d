"""Whether a TIFF has more than one page, in a tenth of the time that tifffile takes to open it."""

import struct
from typing import IO

_DESCRIPTION, _IMAGE_DEPTH = 270, 32997
_MOST_TAGS, _DESCRIPTION_BYTES = 4096, 512
# ImageJ and tifffile write one directory for a whole stack that is large.
_SHORTENED = (b"images=", b'"truncated"')


def may_be_stack(stream: IO[bytes]) -> bool:
    """False for a damaged file, which its decoder then reports."""
    stream.seek(0)
    head = stream.read(16)
    order, is_big = "<" if head.startswith(b"II") else ">", b"+" in head[2:4]
    count, offset = (struct.Struct(order + code) for code in ("QQ" if is_big else "HI"))
    entry = struct.Struct(order + ("HHQQ" if is_big else "HHII"))
    try:
        stream.seek(offset.unpack_from(head, offset.size)[0])
        tags = min(count.unpack(stream.read(count.size))[0], _MOST_TAGS)
        values = {
            tag: value for tag, _, _, value in entry.iter_unpack(stream.read(tags * entry.size))
        }
        if offset.unpack(stream.read(offset.size))[0] or _IMAGE_DEPTH in values:
            return True
        stream.seek(values.get(_DESCRIPTION, 0))
    except (struct.error, OSError, ValueError, OverflowError):
        return False
    description = stream.read(_DESCRIPTION_BYTES) if _DESCRIPTION in values else b""
    return any(mark in description for mark in _SHORTENED)
