"""The position in a stream that has no file of its own to keep it."""

import io


class Positioned(io.IOBase):
    """A stream of `size` bytes. A subclass reads at `_position`, and moves it on."""

    def __init__(self, size: int):
        self._size, self._position = size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := (0, self._position, self._size)[whence] + offset) < 0:
            raise OSError("a position is before the start of the file")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position
