"""The members of a tar archive, listed faster than by `tarfile`.

`tarfile` also takes a missing or damaged header for the archive's end, which would hide a loss.
"""

import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

_BLOCK = 512
_ZEROS, _BLANK_CHECKSUM = bytes(_BLOCK), 8 * ord(" ")
_FILES, _WITHOUT_DATA = b"0\x007", b"123456"
_FOLDER, _LONG_NAME, _SPARSE = b"5LS"
_PAX, _OTHER_PREFIXES = b"xX", b"gK"
_MAX_PREFIX_BYTES = 2**24
CUT_SHORT = "it is cut short"
_DAMAGED = "a header is damaged"


class Header(NamedTuple):
    """`position` is where its headers begin, and `start` where its content does."""

    name: str
    position: int
    start: int
    size: int
    is_file: bool


def headers(stream: IO[bytes], position: int = 0, length: int = 0) -> Iterator[Header]:
    """All but folders, in ustar, GNU or pax form. `length` is that of the archive, if known.

    Zeros are passed over, so that archives that were joined with `cat` are read to the end.
    """
    first, follows_end, has_begun = position, False, position > 0
    extended: dict[bytes, bytes] = {}
    while True:
        stream.seek(position)
        block = stream.read(_BLOCK)
        position += _BLOCK
        if len(block) < _BLOCK:
            if block or not follows_end:
                raise ValueError(CUT_SHORT)
            if not has_begun:  # As a download that never came, in room that was set aside.
                raise ValueError("it holds only zeros")
            return
        if follows_end := block == _ZEROS:
            first = position
            continue
        _check(block)
        has_begun = True
        kind, size = block[156], _number(block[124:136])
        if kind == _LONG_NAME or kind in _PAX or kind in _OTHER_PREFIXES:
            if size > _MAX_PREFIX_BYTES:
                raise ValueError(_DAMAGED)
            if len(content := stream.read(size)) < size:
                raise ValueError(CUT_SHORT)
            if kind == _LONG_NAME:
                extended[b"path"] = content.partition(b"\0")[0]
            elif kind in _PAX:
                extended.update(_pax_records(content))
            position += size + -size % _BLOCK
            continue

        name, is_file = block[:100].partition(b"\0")[0], kind in _FILES
        if block[345] and block[257:263] == b"ustar\0":
            name = block[345:500].partition(b"\0")[0] + b"/" + name
        if extended:
            name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or name
            size = _number(extended[b"size"], 10) if b"size" in extended else size
            is_file &= not any(key.startswith(b"GNU.sparse") for key in extended)
            extended = {}
        has_more_holes = kind == _SPARSE and block[482]
        while has_more_holes:
            has_more_holes = stream.read(_BLOCK)[504:505].strip(b"\0")  # type: ignore[assignment]
            position += _BLOCK
        start, size = position, 0 if kind in _WITHOUT_DATA else size
        position += size + -size % _BLOCK
        if 0 < length < position:
            raise ValueError(CUT_SHORT)
        if kind != _FOLDER and not (kind == 0 and name.endswith(b"/")):  # The oldest form of one.
            yield Header(name.decode(errors="surrogateescape"), first, start, size, is_file)
        first = position


def _check(block: bytes) -> None:
    # Adler's checksum holds the sum of the bytes, modulo 65,521. Half a block stays under that.
    total = (zlib.adler32(block[:256], 0) & 0xFFFF) + (zlib.adler32(block[256:], 0) & 0xFFFF)
    field = block[148:156]
    total += _BLANK_CHECKSUM - sum(field)
    stated = _number(field)
    # Some old programs added the bytes as signed ones.
    if stated != total and stated != total - 256 * sum(byte > 127 for byte in block):
        raise ValueError(_DAMAGED)


def _number(field: bytes, base: int = 8) -> int:
    if field[:1] == b"\x80":  # GNU's form for 8 GiB and more.
        return int.from_bytes(field[1:])
    try:
        value = int(field.partition(b"\0")[0].strip() or b"0", base)
    except ValueError:
        value = -1
    if value < 0:
        raise ValueError(_DAMAGED)
    return value


def _pax_records(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each is `LENGTH KEY=VALUE` and a new line."""
    start = 0
    while start < len(content) and content[start]:
        space = content.find(b" ", start)
        end = start + _number(content[start:space], 10)
        if not start < space < end <= len(content):
            raise ValueError(_DAMAGED)
        key, _, value = content[space + 1 : end - 1].partition(b"=")
        yield key, value
        start = end
