"""The chain of a TIFF's pages, in a tenth of the time that tifffile takes to open the file."""

import struct
from collections.abc import Iterator
from typing import IO

_DESCRIPTION, _IMAGE_DEPTH = 270, 32997
_MOST_TAGS, _DESCRIPTION_BYTES = 4096, 512
# ImageJ and tifffile write one directory for a whole stack that is large.
_SHORTENED = (b"images=", b'"truncated"')
_CUT_SHORT = (struct.error, OSError, OverflowError)


def _directories(stream: IO[bytes]) -> Iterator[tuple[Iterator[tuple[int, ...]], int]]:
    """Each page's tags, and where the next page is."""
    stream.seek(0)
    head = stream.read(16)
    order, is_big = "<" if head.startswith(b"II") else ">", b"+" in head[2:4]
    count, offset = (struct.Struct(order + code) for code in ("QQ" if is_big else "HI"))
    entry = struct.Struct(order + ("HHQQ" if is_big else "HHII"))
    (place,) = offset.unpack_from(head, offset.size)
    while 0 < place < 2**63:
        stream.seek(place)
        tags = stream.read(min(count.unpack(stream.read(count.size))[0], _MOST_TAGS) * entry.size)
        (place,) = offset.unpack(stream.read(offset.size))
        yield entry.iter_unpack(tags), place


def may_be_stack(stream: IO[bytes]) -> bool:
    """False for a damaged file, which its decoder then reports."""
    try:
        tags, following = next(_directories(stream), (iter(()), 0))
        values = {tag: value for tag, _, _, value in tags}
        if following or _IMAGE_DEPTH in values or _DESCRIPTION not in values:
            return bool(following) or _IMAGE_DEPTH in values
        stream.seek(min(values[_DESCRIPTION], 2**62))
    except _CUT_SHORT:
        return False
    description = stream.read(_DESCRIPTION_BYTES)
    return any(mark in description for mark in _SHORTENED)


def has_last_page(stream: IO[bytes]) -> bool:
    """tifffile takes a broken chain for the file's end, and follows one that loops for ever."""
    seen = set()
    try:
        for _, following in _directories(stream):
            if following in seen:
                raise ValueError("its pages form a loop")
            seen.add(following)
    except _CUT_SHORT:
        return False
    return 0 in seen
