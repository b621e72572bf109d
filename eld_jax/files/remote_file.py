"""An open remote file."""

import io
from typing import TYPE_CHECKING

from eld_jax.files.positions import Positioned
from eld_jax.files.ranges import Ranges
from eld_jax.files.read_ahead import read_ahead_of

if TYPE_CHECKING:
    from eld_jax.files.remote import RemotePath

_LEAST_BYTES, _MOST_BYTES = 2**13, 2**23


class RemoteFile(Positioned, io.BufferedIOBase):
    """Unless the file is expected, it fetches what is asked, and more the longer it reads on."""

    def __init__(self, path: "RemotePath"):
        self._path, self._ranges, self._ahead = path, Ranges(path), read_ahead_of(path)
        super().__init__(self._ranges.size)
        self._start, self._held = 0, b""

    def read(self, size: int | None = -1) -> bytes:
        end = self._size if size is None or size < 0 else min(self._size, self._position + size)
        parts = []
        while self._position < end:
            if not 0 <= self._position - self._start < len(self._held):
                self._start, self._held = self._fetch(end - self._position)
            parts.append(part := self._held[self._position - self._start : end - self._start])
            self._position += len(part)
        return b"".join(parts)

    read1 = read

    def _fetch(self, count: int) -> tuple[int, bytes]:
        if self._ahead:
            return self._ahead.around(self._path, self._position)
        reads_on = 0 <= self._position - self._start - len(self._held) <= len(self._held)
        guess = min(2 * len(self._held), _MOST_BYTES) if reads_on else 0
        return self._position, self._ranges.read(self._position, max(count, guess, _LEAST_BYTES))
